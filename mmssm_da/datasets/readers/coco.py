"""COCO JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from mmengine.registry import DATASETS

from ..record import Box, Kind, Record, bad_file
from .base import Reader, read_json
from .matching import ImageIndex


@DATASETS.register_module()
class CocoReader(Reader):
    """The images of ``root / annotations``, which are looked for below ``root / images``."""

    def __init__(self, root: str, annotations: str, images: str = '', download: str = '') -> None:
        super().__init__(root, download)
        self.annotations, self.image_folder = annotations, images

    def __str__(self) -> str:
        return str(self.root / self.annotations)

    def records(self) -> Iterator[Record]:
        file, index = str(self.locate(self.annotations)), ImageIndex(self.locate(self.image_folder))
        with self.reading(file):
            content = read_json(file)
            names = {key: str(entry['name']).strip() for key, entry in _by_id(file, content, 'categories').items()}
            images = _by_id(file, content, 'images')
            self.class_names = list(names.values())
            boxes: dict[str, list[Box]] = {key: [] for key in images}
            for number, entry in enumerate(content.pop('annotations', None) or ()):
                try:
                    x, y, width, height = map(float, entry['bbox'])
                    kind = Kind.CROWD if int(entry.get('iscrowd') or 0) else Kind.ORDINARY
                    boxes[_key(entry['image_id'])].append(Box(names[_key(entry['category_id'])], x, y, x + width, y + height, kind))
                except (KeyError, TypeError, ValueError):
                    self.problems += bad_file(file, f'annotation {number + 1} {_fault(entry, names, images)}.').problems
            for key, image in images.items():
                with self.reading(file):
                    size = round(float(image.get('width') or 0)), round(float(image.get('height') or 0))
                    yield Record(index.find(image['file_name'], file), boxes.pop(key), file, size if all(size) else None)


def _key(identifier: Any) -> str:
    """The same for 7, 7.0 and '7'."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def _by_id(file: str, content: dict, section: str) -> dict[str, dict]:
    entries = {_key(entry['id']): entry for entry in content[section]}
    if len(entries) < len(content[section]):
        ((repeated, _),) = Counter(_key(entry['id']) for entry in content[section]).most_common(1)
        raise bad_file(file, f'gives the id {repeated} to several {section}, so their boxes cannot be told apart.')
    return entries


def _fault(entry: dict, names: dict, images: dict) -> str:
    for field, known in (('image_id', images), ('category_id', names)):
        if _key(entry.get(field)) not in known:
            return f'has the {field} {entry.get(field)!r}, which the file does not define'
    return f'needs a bbox of four numbers and an iscrowd of 0 or 1, not {entry.get("bbox")!r} and {entry.get("iscrowd")!r}'
