"""Reading configs, and putting our data and recipe under someone else's model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

CONFIGS = Path(__file__).parent / '.mim' / 'configs'


def read_config(path: str | Path, options: Sequence[str] = ()) -> Config:
    """Read a file, or one of ours as in 'mmssm_da::damamba/c2f.py'. ``options`` are as for ``--cfg-options``."""
    name = str(path)
    config = Config.fromfile(CONFIGS / name.removeprefix('mmssm_da::') if name.startswith('mmssm_da::') else name)
    if strays := [option for option in options if '=' not in option]:
        raise ValueError(f'--cfg-options takes KEY=VALUE, not {strays[0]!r}.')
    pairs = (option.split('=', 1) for option in options)
    config.merge_from_dict({key: DictAction._parse_iterable(value) for key, value in pairs})
    return config


def borrow(base: dict[str, Any], config: str) -> None:
    """Replace all that a config file inherits, but for its model and scope, with the settings of ``config``.

    mmengine cannot inherit from two bases that both define, say, a dataloader. So a file inherits the stock
    one, and calls ``borrow(_base_, 'mmssm_da::damamba/c2f.py')``. A path works too.
    """
    for name in ('val_dataloader', 'val_evaluator', 'val_cfg', 'custom_hooks', 'auto_scale_lr'):
        base.pop(name, None)
    for name, value in read_config(config).items():
        if name not in ('model', 'default_scope'):
            base[name] = value
