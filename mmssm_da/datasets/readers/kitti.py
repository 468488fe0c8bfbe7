"""KITTI's object benchmark."""

from collections.abc import Iterator
from pathlib import Path

from mmengine.registry import DATASETS

from ..images import find_files
from ..record import Box, Record
from .base import Reader, read_lines


@DATASETS.register_module()
class KITTIReader(Reader):
    """The labelled images, with KITTI's own class names, such as 'Car' and 'Van'."""

    def __init__(self, root: str) -> None:
        archives = 'data_object_image_2.zip and data_object_label_2.zip'
        super().__init__(root, f'{archives} from https://www.cvlibs.net/datasets/kitti/eval_object.php')

    def __str__(self) -> str:
        return 'KITTI training'

    def images(self) -> list[str]:
        return find_files(self.locate('training/image_2'))

    def records(self) -> Iterator[Record]:
        images, labels = self.images(), self.locate('training/label_2')
        for image in images:
            file = labels / f'{Path(image).stem}.txt'
            with self.reading(file):
                rows = [line.split() for line in read_lines(file) if line]
                boxes = [Box(row[0], float(row[4]), float(row[5]), float(row[6]), float(row[7])) for row in rows]
                yield Record(image, boxes, str(file))
