"""YOLO text labels, in the layouts of Darknet, Ultralytics, Roboflow, CVAT and LabelImg."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from mmengine.registry import DATASETS

from ..images import is_hidden
from ..record import Box, DataError, Record, bad_file, class_name
from .base import MAX_LABEL_BYTES, read_bytes, read_lines
from .matching import ImageIndex
from .per_image import PerImageReader

_LABEL_ROW = re.compile(rb'(\xef\xbb\xbf)?\s*\d[\d.]*(\s+[-+.,\deE]+){4}')
_LEVELS_ABOVE_ROOT = 2  # `data.yaml` is that far above `images/train`.


class _Names(NamedTuple):
    file: Path
    by_number: dict[int, str]
    has_keypoints: bool = False


@DATASETS.register_module()
class YOLOReader(PerImageReader):
    """Boxes and polygons, named by the nearest ``*.yaml``, ``*.names``, ``*.labels`` or ``classes.txt``."""

    suffix = '.txt'

    def records(self) -> Iterator[Record]:
        self._names: dict[str, _Names | None] = {}
        self.class_names: list[str] = []
        return super().records()

    def parse(self, file: str, index: ImageIndex) -> Record | None:
        if (image := index.beside(file)) is None:
            return Record('', []) if looks_like_labels(file) else None
        rows = [(number, line) for number, line in enumerate(read_lines(file), 1) if line]
        if not rows:
            return Record(image, [], file)
        if (names := self._names_for(os.path.dirname(file))) is None:
            raise bad_file(
                self.root, 'has YOLO labels but no class names. Add a classes.txt with one name on each line.'
            )
        return Record(image, [_box(file, number, line, names) for number, line in rows], file, relative=True)

    def _names_for(self, folder: str) -> _Names | None:
        if folder not in self._names:
            path = Path(os.path.abspath(folder))
            depth = len(Path(folder).relative_to(self.root).parts) + _LEVELS_ABOVE_ROOT
            found = self._names[folder] = next(filter(None, map(self._names_in, [path, *path.parents[:depth]])), None)
            self.class_names += [
                name for name in (found.by_number.values() if found else ()) if name not in self.class_names
            ]
        return self._names[folder]

    def _names_in(self, folder: Path) -> _Names | None:
        patterns = ('*.yaml', '*.yml', '*.names', '*.labels', 'classes.txt')
        files = [file for pattern in patterns for file in sorted(folder.glob(pattern)) if not is_hidden(file.name)]
        found = [names for file in files if (names := _read_names(file))]
        for other in found[1:]:
            if other.by_number != found[0].by_number:
                raise bad_file(found[0].file, f'and {other.file} number the classes differently. Remove one.')
        return found[0] if found else None


def looks_like_labels(file: str) -> bool:
    with open(file, 'rb') as stream:
        return bool(_LABEL_ROW.match(stream.read(256)))


def _read_names(file: Path) -> _Names | None:
    try:
        if file.suffix not in ('.yaml', '.yml'):
            return _Names(file, dict(enumerate(map(class_name, filter(None, read_lines(file))))))
        # The base loader keeps every name as text, so that a class called "no" does not become False.
        content = yaml.load(read_bytes(file, MAX_LABEL_BYTES), yaml.BaseLoader)
    except (UnicodeError, yaml.YAMLError) as error:
        raise bad_file(file, f'cannot be read as UTF-8 text or YAML: {error}') from None
    names = content.get('names') if isinstance(content, dict) else None
    if not isinstance(names, dict | list):
        return None
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return _Names(file, {int(number): class_name(name) for number, name in numbered}, 'kpt_shape' in content)


def _box(file: str, number: int, line: str, names: _Names) -> Box:
    def fault(cause: str) -> DataError:
        return bad_file(file, f'line {number} ({line[:60]!r}) {cause}.')

    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise fault('should be numbers with decimal points, separated by spaces') from None
    if label not in names.by_number:
        raise fault(f'has a class number that {names.file} does not name')
    if len(values) in (4, 5) or (names.has_keypoints and len(values) > 4):  # A fifth value is a confidence.
        x, y, width, height = values[:4]
        edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        edges = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise fault('is neither a box (class x y width height) nor a polygon')
    if max(edges) > 2:
        raise fault('is in pixels, but YOLO coordinates are fractions of the image')
    return Box(names.by_number[int(label)], *edges)
