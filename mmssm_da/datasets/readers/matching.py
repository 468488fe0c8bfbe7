"""Finds the image that an annotation names, though the name was written on another machine."""

import functools
import itertools
import operator
import os
from collections import defaultdict
from pathlib import Path

from ..images import find_files, fold
from ..record import bad_file

_ROLES = ('images', 'jpegimages', 'labels', 'annotations')  # Folders that part images from their annotations.


class ImageIndex:
    """The images below a folder. It is listed only if a name is not found as written."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)

    def find(self, name: str, origin: str, beside: bool) -> str:
        """The image whose path best matches the end of ``name``, whatever its slashes, case or Unicode form.

        Args:
            origin: The annotation file. Its folders and the last word of its name, as in
                ``instances_val2017.json``, decide among images of the same name.
            beside: Look first in the folder of that file.
        """
        name = name.replace('\\', '/')
        for folder in [os.path.dirname(origin)] * beside + [self.folder]:
            if os.path.isfile(path := os.path.join(folder, name)):
                return path
        *folders, wanted = _parts(name)
        candidates = [path for path in self._by_stem.get(_stem(name), ()) if _parts(path)[-1] == wanted]
        if not candidates:
            raise bad_file(origin, f'lists the image {name!r}, which is nowhere below {self.folder}.')
        return _closest(candidates, origin, folders, [_stem(origin).rpartition('_')[2]], _parts(origin)[:-1])

    def beside(self, annotation: str) -> str | None:
        """The image with the same stem as an annotation file, preferring the same sub-folders."""
        candidates = self._by_stem.get(_stem(annotation))
        if not candidates:
            return None
        neighbours = [path for path in candidates if os.path.dirname(path) == os.path.dirname(annotation)]
        return _closest(neighbours or candidates, annotation, _parts(annotation)[:-1])

    @functools.cached_property
    def paths(self) -> list[str]:
        return find_files(self.folder)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        table = defaultdict(list)
        for path in self.paths:
            table[_stem(path)].append(path)
        return table


def _closest(candidates: list[str], origin: str, *hints: list[str]) -> str:
    """The one candidate whose folders end most like a hint. Later hints break the ties of earlier ones."""
    if len(candidates) == 1:
        return candidates[0]

    def likeness(path: str) -> list[int]:
        own, *wanted = ([name for name in names[::-1] if name not in _ROLES] for names in (_parts(path)[:-1], *hints))
        return [len(list(itertools.takewhile(bool, map(operator.eq, own, names)))) for names in wanted]

    second, best = sorted(candidates, key=likeness)[-2:]
    if likeness(second) == likeness(best):
        raise bad_file(origin, f'could mean {second} or {best}. Rename or remove one of them.')
    return best


def _parts(path: str) -> list[str]:
    return fold(path).replace(os.sep, '/').split('/')


def _stem(path: str) -> str:
    return fold(os.path.splitext(os.path.basename(path))[0])
