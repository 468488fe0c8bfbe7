"""Wrapping a module without renaming its state."""

from torch import nn


def share_state(wrapper: nn.Module, inner: nn.Module) -> None:
    """Make both modules own the same children, parameters and buffers, now and later.

    ``inner`` must not be a child of ``wrapper``. A checkpoint of ``inner`` then loads into ``wrapper``.
    """
    for table in ('_modules', '_parameters', '_buffers', '_non_persistent_buffers_set'):
        vars(wrapper)[table] = vars(inner)[table]
