"""Draws the demos' pictures from real handwritten digits.

The digits are the UCI optical digits set (Alpaydin and Kaynak, 1998), as shipped with scikit-learn.
"""

import functools
import zlib
from pathlib import Path

import cv2
import numpy as np

from .cache import cache_folder, write_atomically

NAMES = ('zero', 'one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine')
Placed = tuple[int, int, int, int, int]  # the digit's index, x, y, width and height


def picture_folder() -> Path:
    """Named after the code that fills it, so that old pictures are never reused."""
    here = Path(__file__)
    code = b''.join(
        path.read_bytes() for path in (here, here.with_name('digit_domains.py'), here.parent / 'readers/digits.py')
    )
    return cache_folder() / f'digits-{zlib.crc32(code):08x}'


@functools.cache
def digits() -> tuple[list[np.ndarray], np.ndarray]:
    """The ink of each digit from 0 to 1, less its blank margins, and its label."""
    from sklearn.datasets import load_digits

    data = load_digits()
    return [image[:, 1:7].astype(np.float32) / 16 for image in data.images], data.target


def draw(side: int, placed: list[Placed], rng: np.random.RandomState) -> np.ndarray:
    """Bright digits on a dark, mottled ground, as BGR from 0 to 1."""
    scene = 0.25 * _smooth_noise(rng, side, 3, 3)
    for index, x, y, width, height in placed:
        cover = cv2.resize(digits()[0][index], (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)[..., None]
        patch = scene[y : y + height, x : x + width]
        patch += cover * rng.uniform(0.2, 0.75) * rng.uniform(0.7, 1, 3)
    return scene


def add_fog(scene: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Patchy fog by the atmospheric scattering model, with blur and sensor noise."""
    transmission = np.exp(-rng.uniform(0.05, 1.1) * (0.7 + 0.6 * _smooth_noise(rng, len(scene), 4, 1)))
    airlight = rng.uniform(0.7, 0.9) + 0.08 * (_smooth_noise(rng, len(scene), 6, 1) - 0.5)
    foggy = cv2.GaussianBlur(scene, (0, 0), 0.7) * transmission + airlight * (1 - transmission)
    return foggy + rng.normal(0, 0.01, foggy.shape)


def save(path: Path, scene: np.ndarray) -> None:
    write_atomically(path, cv2.imencode('.png', (scene.clip(0, 1) * 255).astype(np.uint8))[1].tobytes())


def _smooth_noise(rng: np.random.RandomState, side: int, cells: int, channels: int) -> np.ndarray:
    coarse = rng.rand(cells, cells, channels).astype(np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC).reshape(side, side, channels)
