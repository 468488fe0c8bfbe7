"""mmengine deletes old checkpoints before it writes the new one, and writes in place.

A kill or a full disk at that moment leaves no whole checkpoint.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

_STAGING = '.incomplete'


def write_atomically(runner: Any) -> None:
    save = runner.save_checkpoint

    @functools.wraps(save)
    def save_checkpoint(checkpoint: dict, filename: str, *args: Any, **kwargs: Any) -> None:
        if '://' in filename:
            return save(checkpoint, filename, *args, **kwargs)
        staged = os.path.join(os.path.dirname(filename), _STAGING, 'checkpoint')
        try:
            save(checkpoint, staged, *args, **kwargs)
            _commit(staged, filename)
        except OSError as error:
            with contextlib.suppress(FileNotFoundError):
                os.remove(staged)
            raise OSError(error.errno, f'{error.strerror}; earlier checkpoints are intact', filename) from error

    runner.save_checkpoint = save_checkpoint


def delete_last(module: Any) -> None:
    hook = module.CheckpointHook
    save_step = hook._save_checkpoint_with_step

    def save_then_point(self: Any, runner: Any, *args: Any, **kwargs: Any) -> None:
        staging = os.path.join(runner.work_dir, _STAGING)
        os.makedirs(staging, exist_ok=True)
        save_step(self, _Override(runner, work_dir=staging), *args, **kwargs)
        if module.is_main_process():
            _commit(os.path.join(staging, 'last_checkpoint'), os.path.join(runner.work_dir, 'last_checkpoint'))

    hook._save_checkpoint_with_step = _deleting_afterwards(save_then_point)
    hook._save_best_checkpoint = _deleting_afterwards(hook._save_best_checkpoint)


def _deleting_afterwards(save: Callable[..., None]) -> Callable[..., None]:
    def wrapped(hook: Any, runner: Any, *args: Any, **kwargs: Any) -> None:
        if not hasattr(hook, 'file_backend'):  # Validation outside training saves nothing.
            return save(hook, runner, *args, **kwargs)
        backend = hook.file_backend
        obsolete: list[str] = []
        hook.file_backend = _Override(backend, remove=obsolete.append)
        try:
            save(hook, runner, *args, **kwargs)
        finally:
            hook.file_backend = backend
        # A resumed run may have just written one of these names again.
        current = {
            hook.last_ckpt,
            getattr(hook, 'best_ckpt_path', None),
            *getattr(hook, 'best_ckpt_path_dict', {}).values(),
        }
        for path in set(obsolete) - current:
            backend.remove(path)

    return wrapped


def _commit(staged: str, path: str) -> None:
    with open(staged, 'r+b') as file:
        os.fsync(file.fileno())
    os.replace(staged, path)


class _Override:
    """An object with some attributes replaced."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        self.__dict__.update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
