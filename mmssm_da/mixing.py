"""For use inside config files: our data and recipe under someone else's model."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

CONFIGS = Path(__file__).parent / '.mim' / 'configs'


def borrow(base: dict[str, Any], config: str) -> None:
    """Replace all that a config file inherits, but for its model and scope, with the settings of ``config``.

    mmengine cannot inherit from two bases that both define, say, a dataloader. So a file inherits the stock
    one, and calls ``borrow(_base_, 'mmssm_da::damamba/c2f.py')``. A path works too.
    """
    path = CONFIGS / config.removeprefix('mmssm_da::') if config.startswith('mmssm_da::') else config
    for name in ('val_dataloader', 'val_evaluator', 'val_cfg', 'custom_hooks', 'auto_scale_lr'):
        base.pop(name, None)
    for name, value in Config.fromfile(path).items():
        if name not in ('model', 'default_scope'):
            base[name] = value
