"""COCO JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.registry import DATASETS

from ..record import Box, Kind, Problem, Record, bad_file, class_name
from .base import Reader, read_json
from .matching import ImageIndex


@DATASETS.register_module()
class CocoReader(Reader):
    """The images of one or more files in ``root``, found below ``root / images`` or else beside each file."""

    def __init__(self, root: str, annotations: str | Sequence[str], images: str = '', download: str = '') -> None:
        super().__init__(root, download)
        self.annotations = [annotations] if isinstance(annotations, str) else list(annotations)
        self.image_folder = images

    def __str__(self) -> str:
        return str(self.root / ', '.join(self.annotations))

    def records(self) -> Iterator[Record]:
        files, index = [str(self.locate(name)) for name in self.annotations], ImageIndex(self.locate(self.image_folder))
        self.class_names: list[str] = []
        for file in files:
            with self.reading(file):
                yield from self._read(file, index)

    def _read(self, file: str, index: ImageIndex) -> Iterator[Record]:
        content = read_json(file)
        names = {key: class_name(entry['name']) for key, entry in _by_id(file, content, 'categories').items()}
        images = _by_id(file, content, 'images')
        self.class_names += names.values()
        boxes: dict[str, list[Box]] = {key: [] for key in images}
        for number, entry in enumerate(content.pop('annotations', None) or (), 1):
            try:
                x, y, width, height = map(float, entry['bbox'])
                kind = Kind.CROWD if int(entry.get('iscrowd') or 0) else Kind.ORDINARY
                boxes[_key(entry['image_id'])].append(
                    Box(names[_key(entry['category_id'])], x, y, x + width, y + height, kind)
                )
            except (KeyError, TypeError, ValueError, OverflowError):
                self.problems.append(Problem(file, f'annotation {number} {_fault(entry, names, images)}.'))
        for key, image in images.items():
            with self.reading(file):
                size = round(float(image.get('width') or 0)), round(float(image.get('height') or 0))
                path = index.find(image['file_name'], file, beside=not self.image_folder)
                yield Record(path, boxes.pop(key), file, size if all(size) else None)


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
    return (
        f'needs a bbox of four numbers and an iscrowd of 0 or 1, not {entry.get("bbox")!r} and {entry.get("iscrowd")!r}'
    )
