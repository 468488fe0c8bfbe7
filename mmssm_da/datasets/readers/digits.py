"""The demo's data: real handwritten digits, placed in generated scenes, clear or in fog.

The digits are the UCI optical digits set (Alpaydin and Kaynak, 1998), as shipped with scikit-learn.
"""

import functools
import zlib
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from mmengine.registry import DATASETS

from ..cache import cache_folder, write_atomically
from ..record import Box, Record
from .base import Reader

NAMES = ('zero', 'one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine')
SIZE = 96
_TRAINING_DIGITS = 1400  # The rest appear only in test scenes.


@DATASETS.register_module()
class DigitScenesReader(Reader):
    """Draws its scenes into the cache folder. No two splits share a scene, nor training and test a digit."""

    class_names = NAMES

    def __init__(self, split: str, fog: bool, count: int) -> None:
        super().__init__('')
        self.split, self.fog, self.count = split, fog, count

    def __str__(self) -> str:
        return f'{"foggy" if self.fog else "clear"} digits {self.split}'

    def records(self) -> Iterator[Record]:
        folder = cache_folder() / f'digits-{zlib.crc32(Path(__file__).read_bytes()):08x}' / str(self)
        images, labels = _digits()
        pool = range(_TRAINING_DIGITS) if self.split == 'train' else range(_TRAINING_DIGITS, len(images))
        for number in range(self.count):
            rng = np.random.RandomState([zlib.crc32(str(self).encode()), number])
            placed = [(rng.choice(pool), *place) for place in _places(rng)]
            path = folder / f'{number:05}.png'
            if not path.exists():
                scene = _draw([(images[digit], *place) for digit, *place in placed], rng)
                scene = _add_fog(scene, rng) if self.fog else scene
                write_atomically(path, cv2.imencode('.png', (scene.clip(0, 1) * 255).astype(np.uint8))[1].tobytes())
            boxes = [Box(NAMES[labels[digit]], x, y, x + width, y + height) for digit, x, y, width, height in placed]
            yield Record(str(path), boxes, str(self))


@functools.cache
def _digits() -> tuple[list[np.ndarray], np.ndarray]:
    """The ink of each digit from 0 to 1, less its blank margins, and its label."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return [image[:, 1:7].astype(np.float32) / 16 for image in digits.images], digits.target


def _places(rng: np.random.RandomState) -> Iterator[tuple[int, int, int, int]]:
    """(x, y, width, height) of two to four digits, each in its own quarter."""
    half = SIZE // 2
    for quarter in rng.permutation(4)[: rng.randint(2, 5)].tolist():
        height = rng.randint(22, 42)
        width = round(height * rng.uniform(0.65, 0.9))
        yield quarter % 2 * half + rng.randint(half - width), quarter // 2 * half + rng.randint(half - height), width, height


def _smooth_noise(rng: np.random.RandomState, cells: int, channels: int) -> np.ndarray:
    coarse = rng.rand(cells, cells, channels).astype(np.float32)
    return cv2.resize(coarse, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC).reshape(SIZE, SIZE, channels)


def _draw(digits: list[tuple], rng: np.random.RandomState) -> np.ndarray:
    scene = 0.4 * _smooth_noise(rng, 3, 3)
    for ink, x, y, width, height in digits:
        cover = cv2.resize(ink, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)[..., None]
        patch = scene[y : y + height, x : x + width]
        patch += cover * (rng.uniform(0.6, 1, 3) - patch)
    return scene


def _add_fog(scene: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Patchy fog by the atmospheric scattering model, with blur and sensor noise."""
    transmission = np.exp(-rng.uniform(0.4, 1.6) * (0.5 + _smooth_noise(rng, 4, 1)))
    airlight = rng.uniform(0.7, 0.9) + 0.08 * (_smooth_noise(rng, 6, 1) - 0.5)
    foggy = cv2.GaussianBlur(scene, (0, 0), 1.0) * transmission + airlight * (1 - transmission)
    return foggy + rng.normal(0, 0.01, foggy.shape)
