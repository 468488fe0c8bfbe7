"""The detection demo's data: handwritten digits in generated scenes, clear or in fog."""

import zlib
from collections.abc import Iterator

import numpy as np
from mmengine.registry import DATASETS

from ..digit_art import NAMES, add_fog, digits, draw, picture_folder, save
from ..record import Box, Record
from .base import Reader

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
        folder = picture_folder() / str(self)
        _, labels = digits()
        pool = range(_TRAINING_DIGITS) if self.split == 'train' else range(_TRAINING_DIGITS, len(labels))
        for number in range(self.count):
            rng = np.random.RandomState([zlib.crc32(str(self).encode()), number])
            placed = [(rng.choice(pool), *place) for place in _places(rng)]
            path = folder / f'{number:05}.png'
            if not path.exists():
                scene = draw(SIZE, placed, rng)
                save(path, add_fog(scene, rng) if self.fog else scene)
            boxes = [Box(NAMES[labels[digit]], x, y, x + width, y + height) for digit, x, y, width, height in placed]
            yield Record(str(path), boxes, str(self))


def _places(rng: np.random.RandomState) -> Iterator[tuple[int, int, int, int]]:
    """(x, y, width, height) of two to four digits, each in its own quarter."""
    half = SIZE // 2
    for quarter in rng.permutation(4)[: rng.randint(2, 5)].tolist():
        height = rng.randint(22, 42)
        width = round(height * rng.uniform(0.65, 0.9))
        yield (
            quarter % 2 * half + rng.randint(half - width),
            quarter // 2 * half + rng.randint(half - height),
            width,
            height,
        )
