"""The one kind of record that every reader gives, and the problems found on the way."""

import enum
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

ELSEWHERE = 'If you keep your data sets in another folder, name it in MMSSM_DA_DATA.'


class Kind(enum.IntEnum):
    """Training teaches only ordinary boxes, and a detection of another kind is neither right nor wrong."""

    ORDINARY = 0
    CROWD = 1  # a region of many objects
    DIFFICULT = 2  # one object, by VOC's rule


class Box(NamedTuple):
    """Edges are continuous coordinates from 0, so a box over a whole image is (0, 0, width, height)."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    kind: int = Kind.ORDINARY


class Record(NamedTuple):
    path: str
    boxes: list[Box]
    origin: str = ''  # the annotation file
    size: tuple[int, int] | None = None  # (width, height), where the annotation states it
    relative: bool = False  # whether the boxes are in fractions of the image's size


class Problem(NamedTuple):
    file: str
    cause: str
    fatal: bool = True

    def __str__(self) -> str:
        return f'{self.file}: {self.cause}'


class DataError(ValueError):
    """Something is wrong with a user's file."""

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)

    @property
    def problems(self) -> list[Problem]:
        return [each if isinstance(each, Problem) else Problem('', each) for each in self.args]

    def __str__(self) -> str:
        more = f'\n... and {len(self.args) - 10} more. `mmssm-da check-data CONFIG` lists them all.'
        return '\n'.join(map(str, self.args[:10])) + (more if len(self.args) > 10 else '')


def bad_file(file: object, cause: str) -> DataError:
    return DataError(Problem(str(file), cause))


def class_name(text: object) -> str:
    """One spelling for names that look the same: composed Unicode, and single spaces."""
    name = '' if text is None else ' '.join(unicodedata.normalize('NFC', str(text)).split())
    if not name:
        raise ValueError('a class has no name')
    return name


def class_map_advice(name: str) -> str:
    return f"Rename it with class_map={{{name!r}: '...'}}, or drop it with class_map={{{name!r}: None}}."


def raise_if_fatal(problems: Iterable[Problem]) -> None:
    if fatal := [problem for problem in problems if problem.fatal]:
        raise DataError(*fatal)
