"""Finds the image that an annotation names, though the name was written on another machine."""

import functools
import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from ..images import find_files
from ..record import bad_file


class ImageIndex:
    """The images below a folder. It is listed only if a name is not found as written."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)

    def find(self, name: str, origin: str) -> str:
        """The image whose path best matches the end of ``name``, whatever its slashes, case or Unicode form."""
        name = name.replace('\\', '/')
        if os.path.isfile(path := os.path.join(self.folder, name)):
            return path
        wanted = _parts(name)
        candidates = [path for path in self._by_stem.get(_stem(name), ()) if _parts(path)[-1] == wanted[-1]]
        if not candidates:
            raise bad_file(origin, f'lists the image {name!r}, which is nowhere below {self.folder}.')
        return _closest(candidates, wanted[:-1], origin)

    def beside(self, annotation: str, relative_to: Path) -> str | None:
        """The image with the same stem as an annotation file, preferring the same sub-folders."""
        candidates = self._by_stem.get(_stem(annotation))
        if not candidates:
            return None
        neighbours = [path for path in candidates if os.path.dirname(path) == os.path.dirname(annotation)]
        return _closest(neighbours or candidates, _parts(os.path.relpath(annotation, relative_to))[:-1], annotation)

    def with_stem(self, stem: str) -> list[str]:
        return self._by_stem.get(_fold(stem), [])

    @functools.cached_property
    def paths(self) -> list[str]:
        return find_files(self.folder)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        table = defaultdict(list)
        for path in self.paths:
            table[_stem(path)].append(path)
        return table


def _closest(candidates: list[str], folders: list[str], origin: str) -> str:
    """The one candidate whose folders end most like ``folders``."""
    if len(candidates) == 1:
        return candidates[0]
    shared = [len(os.path.commonprefix([_parts(path)[-2::-1], folders[::-1]])) for path in candidates]
    best = [path for path, count in zip(candidates, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise bad_file(origin, f'could mean {best[0]} or {best[1]}. Rename or remove one of them.')
    return best[0]


def _fold(text: str) -> str:
    return unicodedata.normalize('NFC', text).casefold()


def _parts(path: str) -> list[str]:
    return _fold(path).replace(os.sep, '/').split('/')


def _stem(path: str) -> str:
    return _fold(os.path.splitext(os.path.basename(path))[0])
