"""The images and videos that a user names."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import mmcv
import numpy as np

from mmssm_da.datasets.images import IMAGE_SUFFIXES, MAX_IMAGE_PIXELS, UNDECODABLE, find_files, read_header
from mmssm_da.datasets.record import bad_file

VIDEO_SUFFIXES = ('.avi', '.m4v', '.mkv', '.mov', '.mp4', '.mpeg', '.mpg', '.webm', '.wmv')


class Source(NamedTuple):
    path: str
    name: str  # the path from the deepest folder that holds every input, so that no two are equal

    @property
    def is_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)


def find_sources(inputs: Sequence[str | Path], skip: Path | None = None) -> tuple[list[Source], list[str]]:
    """The files outside the folder ``skip``, each once, and a complaint about each input that has none."""
    paths, folders, complaints = [], [], []
    skipped = os.path.join(os.path.realpath(skip), '') if skip else '\0'
    for given in inputs:
        place = os.path.abspath(os.path.expanduser(given))
        if not os.path.exists(place):
            complaints.append(f'{given} does not exist.')
            continue
        folders.append(place if os.path.isdir(place) else os.path.dirname(place))
        found = find_files(place, IMAGE_SUFFIXES + VIDEO_SUFFIXES) if os.path.isdir(place) else [place]
        if os.path.join(os.path.realpath(place), '').startswith(skipped):
            raise bad_file(given, f'lies in {skip}, where it would be overwritten. Choose another output folder.')
        if not (found := [path for path in found if not os.path.realpath(path).startswith(skipped)]):
            complaints.append(f'{given} holds no image or video.')
        paths += found
    root = os.path.commonpath(folders) if folders else ''
    return [Source(path, Path(path).relative_to(root).as_posix()) for path in dict.fromkeys(paths)], complaints


def read_image(path: str) -> np.ndarray:
    """BGR, decoded as in training."""
    read_header(path)  # Refuses an image that is too large to decode.
    if (image := mmcv.imfrombytes(Path(path).read_bytes(), backend='cv2')) is None:
        raise bad_file(path, UNDECODABLE)
    return image


class Video:
    """Iterates over BGR frames."""

    def __init__(self, path: str) -> None:
        if path.encode(errors='replace').decode() != path:  # OpenCV would crash.
            raise bad_file(ascii(path), 'has a name that is not valid UTF-8. Rename it.')
        self.path, self.capture = path, cv2.VideoCapture(path)
        self.rate = self.capture.get(cv2.CAP_PROP_FPS) or 25.0
        self.length = max(int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        if self.capture.get(cv2.CAP_PROP_FRAME_WIDTH) * self.capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_IMAGE_PIXELS:
            raise bad_file(path, f'has frames of more than the limit of {MAX_IMAGE_PIXELS:,} pixels.')

    def __iter__(self) -> Iterator[np.ndarray]:
        count = 0
        while (frame := self.capture.read()[1]) is not None:
            count += 1
            yield frame
        self.capture.release()
        if not count:
            raise bad_file(self.path, 'cannot be read as a video.')
        if count < 0.9 * self.length:  # Some containers only estimate their length.
            raise bad_file(self.path, f'is damaged or cut short: it ends after {count} of {self.length} frames.')
