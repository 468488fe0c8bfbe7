"""A cache for what is slow to derive from data files. It lives in the user's cache folder, never beside the data."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from platformdirs import user_cache_path
from tqdm.contrib.concurrent import thread_map

from .record import DataError, Problem


def cache_folder() -> Path:
    return Path(os.environ.get('MMSSM_DA_CACHE') or user_cache_path('mmssm_da'))


def cached_map(
    derive: Callable[[str], Any], files: Sequence[str], title: str, problems: list[Problem]
) -> dict[str, Any]:
    """Return ``derive(file)``, which must be JSON data, for each file; or add to ``problems`` why not.

    Files are derived in parallel, and again only once their size or time of change differs.
    """
    identity = f'{derive.__module__}.{derive.__qualname__} {title} {os.path.abspath(os.path.commonpath(files))}'
    path = cache_folder() / f'{hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]}.json'
    try:
        known = json.loads(path.read_bytes())
    except (OSError, ValueError):
        known = {}

    stamps = {}
    for file in files:
        try:
            status = os.stat(file)
            stamps[file] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        except OSError as error:
            problems.append(Problem(file, f'cannot be read: {error.strerror}.'))

    def refresh(file: str) -> None:
        known.pop(os.path.abspath(file), None)
        try:
            known[os.path.abspath(file)] = [stamps[file], derive(file)]
        except DataError as error:
            problems.extend(error.problems)

    if stale := [file for file in stamps if known.get(os.path.abspath(file), [None])[0] != stamps[file]]:
        thread_map(refresh, stale, desc=title, unit='file', disable=not is_main_process())
        with contextlib.suppress(OSError):  # With nowhere to write, the work is just done again next time.
            write_atomically(path, json.dumps(known).encode())
    return {file: entry[1] for file in stamps if (entry := known.get(os.path.abspath(file)))}


def write_atomically(path: Path, content: bytes) -> None:
    """Readers and rival writers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix='.') as staging:
        staged = Path(staging, path.name)
        staged.write_bytes(content)
        staged.replace(path)
