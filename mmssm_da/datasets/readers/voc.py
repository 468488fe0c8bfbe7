"""Pascal VOC XML, from labelling tools and in the layout of VOC, Clipart1k, Comic2k and Sim10k."""

import os
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from mmengine.registry import DATASETS

from ..record import Box, Kind, Record, class_name
from .base import MAX_SET_BYTES, Reader, read_bytes, read_lines
from .matching import ImageIndex
from .per_image import PerImageReader


@DATASETS.register_module()
class VOCReader(PerImageReader):
    """Every VOC annotation below a folder."""

    suffix = '.xml'

    def parse(self, file: str, index: ImageIndex) -> Record | None:
        tree = ElementTree.fromstring(read_bytes(file))
        if tree.tag != 'annotation':
            return None
        # The name inside is tried last, since it is stale wherever files have been renamed.
        stated = (tree.findtext('filename') or '').strip().replace('\\', '/').rpartition('/')[2]
        renamed = os.path.join(os.path.dirname(file), stated)
        path = index.beside(file) or (index.beside(renamed) if stated else None)
        return _record(path or '', file, tree)


@DATASETS.register_module()
class VOCSplitReader(Reader):
    """The images that ``ImageSets/Main/<split>.txt`` lists, and no others."""

    def __init__(self, root: str, splits: Sequence[str], download: str = '') -> None:
        super().__init__(root, download)
        self.splits = [splits] if isinstance(splits, str) else list(splits)

    def __str__(self) -> str:
        return f'{self.root.name} {"+".join(self.splits)}'

    def images(self) -> list[str]:
        return [image for image, _ in self._files()]

    def records(self) -> Iterator[Record]:
        for image, file in self._files():
            with self.reading(file):
                yield _record(image, file, ElementTree.fromstring(read_bytes(file)))

    def _files(self) -> Iterator[tuple[str, str]]:
        for split in self.splits:
            listing = self.locate(f'ImageSets/Main/{split}.txt')
            folder = listing.parents[2]
            for name in filter(None, read_lines(listing, MAX_SET_BYTES)):
                yield f'{folder}/JPEGImages/{name}.jpg', f'{folder}/Annotations/{name}.xml'


def _record(image: str, file: str, tree: ElementTree.Element) -> Record:
    boxes = []
    for element in tree.findall('object'):  # Not its parts, such as hands.
        left, top, right, bottom = (
            float(_text(element, f'bndbox/{edge}')) for edge in ('xmin', 'ymin', 'xmax', 'ymax')
        )
        difficult = (element.findtext('difficult') or '').strip().lower() in ('1', 'true')
        # VOC numbers pixels from 1, and includes the last.
        boxes.append(
            Box(
                class_name(_text(element, 'name')),
                left - 1,
                top - 1,
                right,
                bottom,
                Kind.DIFFICULT if difficult else Kind.ORDINARY,
            )
        )
    width, height = (round(float((tree.findtext(f'size/{side}') or '').strip() or 0)) for side in ('width', 'height'))
    return Record(image, boxes, file, (width, height) if width and height else None)


def _text(element: ElementTree.Element, path: str) -> str:
    if text := (element.findtext(path) or '').strip():
        return text
    raise KeyError(f'object/{path}')
