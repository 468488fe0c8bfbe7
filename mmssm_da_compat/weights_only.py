"""``torch.load`` now defaults to ``weights_only``, and refuses the log history in mmengine's checkpoints.

The protection stays on. Only the few data types in that history are allowed.
"""

from typing import Any

import numpy as np
import torch


def repair(checkpoint: Any) -> None:
    from mmengine.logging import HistoryBuffer

    def statistic(owner: Any, name: str) -> Any:
        """Stands in for ``getattr``, through which the history refers to its own methods."""
        if owner is not HistoryBuffer or name not in ('min', 'max', 'current', 'mean'):
            raise ValueError(f'The checkpoint asks for the attribute {name!r} of {owner!r}, which is not plain data.')
        return getattr(owner, name)

    allowed: list[Any] = [HistoryBuffer, (statistic, 'builtins.getattr'), np.ndarray, np.dtype]
    allowed += [type(np.dtype(code)) for code in np.typecodes['AllInteger'] + np.typecodes['Float'] + '?']
    for rebuild in (np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]):
        allowed += [(rebuild, f'numpy.{core}.multiarray.{rebuild.__name__}') for core in ('core', '_core')]  # type: ignore[union-attr]
    torch.serialization.add_safe_globals(allowed)
