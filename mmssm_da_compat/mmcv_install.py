"""``mmcv`` and ``mmcv-lite`` own the same files, so pip installs one over the other and leaves a mix."""

import sys
from importlib.metadata import distributions
from typing import Any


def check(mmcv: Any) -> None:
    versions = {name: found.version for name in ('mmcv', 'mmcv-lite') for found in distributions(name=name)}
    if len(set(versions.values())) > 1:
        raise ImportError(
            f'mmcv {versions["mmcv"]} and mmcv-lite {versions["mmcv-lite"]} are both installed, and have overwritten '
            f"each other's files. Remove both with `{sys.executable} -m pip uninstall -y mmcv mmcv-lite`. Then install "
            f'one: `mim install mmcv=={versions["mmcv"]}` for the compiled ops, or `pip install mmcv-lite==2.0.1`.'
        )
