"""Cityscapes and Foggy Cityscapes, as their archives unpack."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from mmengine.registry import DATASETS
from scipy import ndimage

from ..cache import cached_map
from ..images import find_files, read_header
from ..record import Box, Kind, Record, bad_file
from .base import Reader

NAMES = {24: 'person', 25: 'rider', 26: 'car', 27: 'truck', 28: 'bus', 31: 'train', 32: 'motorcycle', 33: 'bicycle'}
_MASK = '_gtFine_instanceIds.png'


@DATASETS.register_module()
class CityscapesReader(Reader):
    """Each box bounds an instance's visible pixels, a group is a crowd, and every image is kept.

    Args:
        split: 'train' or 'val'.
        fog: The densities to read, from 0.005, 0.01 and 0.02. With none, the clear images are read.
    """

    class_names = tuple(NAMES.values())

    def __init__(self, root: str, split: str, fog: Sequence[float] | float = ()) -> None:
        self.split, self.fog = split, [fog] if isinstance(fog, float) else list(fog)
        archives = f'leftImg8bit_trainvaltest{"_foggy" if self.fog else ""}.zip and gtFine_trainvaltest.zip'
        super().__init__(root, f'{archives} from https://www.cityscapes-dataset.com/downloads/')

    def __str__(self) -> str:
        return f'Foggy Cityscapes {self.split} at densities {self.fog}' if self.fog else f'Cityscapes {self.split}'

    def images(self) -> list[str]:
        folder = self.locate(f'leftImg8bit_foggy/{self.split}' if self.fog else f'leftImg8bit/{self.split}')
        images = []
        for ending in [f'_leftimg8bit_foggy_beta_{density}.png' for density in self.fog] or ['_leftimg8bit.png']:
            if not (found := find_files(folder, [ending])):
                raise bad_file(folder, f'has no image named *{ending}. Download {self.download}.')
            images += found
        return sorted(images)

    def records(self) -> Iterator[Record]:
        images, folder = self.images(), self.locate(f'gtFine/{self.split}')
        masks = [
            str(folder / image.parent.name / image.name.split('_leftImg8bit')[0]) + _MASK for image in map(Path, images)
        ]
        derived = cached_map(_read_mask, sorted(set(masks)), f'Boxes of Cityscapes {self.split}', self.problems)
        for image, mask in zip(images, masks, strict=True):
            if mask in derived:
                (width, height), boxes = derived[mask]
                yield Record(image, [Box(*box) for box in boxes], mask, (width, height))


def _read_mask(path: str) -> tuple[tuple[int, int], list[Box]]:
    size = read_header(path).size
    mask = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if mask is None or mask.ndim != 2:
        raise bad_file(path, 'is damaged, or is not a mask of instance ids.')
    boxes = []
    for value, extent in enumerate(ndimage.find_objects(mask), 1):
        # Instance i of class c has the value 1000 c + i. A bare class id marks a group.
        if extent is not None and (name := NAMES.get(value // 1000 or value)):
            rows, columns = extent
            boxes.append(
                Box(
                    name,
                    columns.start,
                    rows.start,
                    columns.stop,
                    rows.stop,
                    Kind.CROWD if value < 1000 else Kind.ORDINARY,
                )
            )
    return size, boxes
