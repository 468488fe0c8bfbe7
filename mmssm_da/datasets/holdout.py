"""Divides a user's labelled images into a training and a validation part."""

import math
import os
import re
import zlib
from pathlib import Path

from .record import Record

_SPLIT_NAME = re.compile(
    r'(?:obj_|instances_)?(train|val|test)(?:id|idation|ing)?(?:\d{4})?(?:_data)?(?:\.json)?', re.I
)


def select(records: list[Record], root: Path, part: str) -> list[Record]:
    """The records of the 'train' or 'val' part.

    An export's own train, val and test folders or files are followed, and its test images are in neither
    part. Where it has no validation images, a tenth of the rest is set aside, by a hash of the file name.
    """
    if part not in ('train', 'val'):
        raise ValueError(f"part must be 'train', 'val' or None, not {part!r}.")
    splits = [_split_of(record, root) for record in records]
    if 'train' not in splits:
        splits = ['train'] * len(records)
    if 'val' not in splits:
        pool = [index for index, split in enumerate(splits) if split != 'test']
        pool.sort(key=lambda index: zlib.crc32(os.fsencode(os.path.basename(records[index].path))))
        for index in pool[: math.ceil(len(pool) / 10)]:
            splits[index] = 'val'
    return [record for record, split in zip(records, splits, strict=True) if (split or 'train') == part]


def _split_of(record: Record, root: Path) -> str | None:
    prefix = os.path.join(root, '')
    names = (name for path in (record.origin, record.path) for name in path.removeprefix(prefix).split(os.sep))
    return next((found[1].lower() for name in names if (found := _SPLIT_NAME.fullmatch(name))), None)
