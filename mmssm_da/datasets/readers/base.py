"""What all readers share."""

import contextlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from ..record import ELSEWHERE, DataError, Problem, Record, bad_file

MAX_SET_BYTES = 4 << 30  # one file for a whole set
MAX_LABEL_BYTES = 16 << 20  # one file for each image


class Reader(ABC):
    """Reads one split. Constructing it touches no file.

    Args:
        root: The folder that holds the data.
        download: What to fetch when it is absent.
    """

    class_names: Sequence[str] = ()  # Those that the files declare, once read, whether or not they have boxes.

    def __init__(self, root: str, download: str = '') -> None:
        self.root, self.download = Path(root).expanduser(), download
        self.problems: list[Problem] = []

    @abstractmethod
    def records(self) -> Iterable[Record]:
        """Every image with its boxes."""

    def images(self) -> Iterable[str]:
        """Every image. A reader that can list them without opening an annotation overrides this."""
        return (record.path for record in self.records())

    def read(self, problems: list[Problem], labelled: bool = True) -> Iterator[Record]:
        """Yield what can be read, and add all that cannot to ``problems``."""
        self.problems = problems
        with self.reading(self.root):
            yield from self.records() if labelled else (Record(path, []) for path in self.images())

    @contextlib.contextmanager
    def reading(self, file: object) -> Iterator[None]:
        """Note a fault of ``file``, and go on after the block."""
        try:
            yield
        except DataError as error:
            self.problems += error.problems
        except UnicodeError:
            self.problems.append(Problem(str(file), 'is not UTF-8 text. Save it as UTF-8.'))
        except KeyError as error:
            self.problems.append(Problem(str(file), f'lacks the field {error}.'))
        except OSError as error:
            self.problems.append(Problem(str(error.filename or file), f'cannot be read: {error.strerror}.'))
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError, ParseError, RecursionError) as error:
            self.problems.append(Problem(str(file), f'is malformed: {error}.'))

    def locate(self, *names: str) -> Path:
        """The first of ``names`` that exists in the root, or one folder down, where unpacking often puts it."""
        for name in names:
            if (self.root / name).exists():
                return self.root / name
        nested = (folder / name for name in names for folder in sorted(self.root.glob('*/')))
        if found := next((path for path in nested if path.exists()), None):
            return found
        advice = (
            f' Download {self.download}, and unpack into {self.root.absolute()}. {ELSEWHERE}' if self.download else ''
        )
        raise bad_file(self.root / names[0], f'does not exist.{advice}')


def read_bytes(path: str | Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    with open(path, 'rb') as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise bad_file(path, f'is larger than the limit of {limit >> 20:,} MiB for such a file. Split it.')
        return file.read()


def read_json(path: str | Path) -> Any:
    return json.loads(read_bytes(path, MAX_SET_BYTES))


def read_lines(path: str | Path, limit: int = MAX_LABEL_BYTES) -> list[str]:
    """The stripped lines of a text file, blank ones included so that they can be numbered."""
    return [line.strip() for line in read_bytes(path, limit).decode('utf-8-sig').splitlines()]
