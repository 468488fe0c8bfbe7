"""Finding image files, and reading their headers."""

import contextlib
import os
import unicodedata
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from .record import bad_file

IMAGE_SUFFIXES = (
    '.avif',
    '.bmp',
    '.gif',
    '.jfif',
    '.jp2',
    '.jpe',
    '.jpeg',
    '.jpg',
    '.pgm',
    '.png',
    '.ppm',
    '.tif',
    '.tiff',
    '.webp',
)
MAX_IMAGE_PIXELS = 150_000_000
UNDECODABLE = 'is damaged or cut short, and cannot be decoded.'


def find_files(folder: str | Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[str]:
    """All files below ``folder`` with these suffixes in any letter case, sorted. Hidden ones are left out."""
    return sorted(_walk(os.fspath(folder), tuple(suffixes), set()))


def subfolders(folder: str | Path) -> list[str]:
    """The names of the visible folders in ``folder``, sorted."""
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and not is_hidden(entry.name))


def fold(text: str) -> str:
    """One spelling for names that differ only in letter case or Unicode form."""
    return unicodedata.normalize('NFC', text).casefold()


def is_hidden(name: str) -> bool:
    """Also covers what macOS and Synology drives leave beside real images."""
    return name.startswith('.') or name in ('__MACOSX', '@eaDir')


def _walk(folder: str, suffixes: tuple[str, ...], visited: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    with os.scandir(folder) as entries:
        visible = sorted((entry for entry in entries if not is_hidden(entry.name)), key=lambda entry: entry.name)
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, suffixes, visited)
        elif entry.name.lower().endswith(suffixes):
            yield entry.path


class Header(NamedTuple):
    stored_size: tuple[int, int]  # (width, height)
    orientation: int  # EXIF's, from 1 to 8

    @property
    def size(self) -> tuple[int, int]:
        """The size as displayed, which is how OpenCV decodes it."""
        return self.stored_size[::-1] if self.orientation > 4 else self.stored_size

    def turn(self, boxes: np.ndarray) -> np.ndarray:
        """Move xyxy boxes from the stored pixels to the displayed ones, for an orientation from 5 to 8."""
        boxes, (width, height) = boxes[:, [1, 0, 3, 2]], self.size
        if self.orientation in (6, 7):
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        if self.orientation in (7, 8):
            boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
        return boxes


def read_header(path: str) -> Header:
    """Read an image's size without decoding it, and refuse one that is too large."""
    too_large = f'has more than the limit of {MAX_IMAGE_PIXELS:,} pixels. Cut it into tiles, or shrink it.'
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', Image.DecompressionBombWarning)
            with Image.open(path) as image:
                if image.format == 'TIFF':  # Pillow has already turned its size.
                    turned = image.getexif().get(ExifTags.Base.Orientation, 1)
                    header = Header(image.size[::-1] if turned > 4 else image.size, turned)
                else:  # The base class's method, because the one for PNG would decode the pixels.
                    header = Header(image.size, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Image.DecompressionBombError:
        raise bad_file(path, too_large) from None
    except (OSError, SyntaxError) as error:
        raise bad_file(
            path, f'cannot be read as an image ({getattr(error, "strerror", None) or "unknown or damaged format"}).'
        ) from None
    if header.size[0] * header.size[1] > MAX_IMAGE_PIXELS:
        raise bad_file(path, too_large)
    return header if header.orientation in range(1, 9) else header._replace(orientation=1)


@contextlib.contextmanager
def naming_damaged_images() -> Iterator[None]:
    """Turn the assertion of mmcv's ``LoadImageFromFile`` into a ``DataError``."""
    try:
        yield
    except AssertionError as error:
        if not str(error).startswith('failed to load image: '):
            raise
        raise bad_file(str(error).partition(': ')[2], UNDECODABLE) from None
