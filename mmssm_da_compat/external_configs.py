"""mmengine reads ``package::config.py`` only for a fixed list of packages, and cannot locate an editable one."""

import importlib.util
import os
import sys
from typing import Any

_PACKAGE = 'mmssm_da'


def repair(config: Any) -> None:
    sys.modules['mmengine.config.utils'].MODULE2PACKAGE.setdefault(_PACKAGE, _PACKAGE)
    locate = config.get_installed_path

    def get_installed_path(package: str) -> str:
        spec = importlib.util.find_spec(package) if package == _PACKAGE else None
        return os.path.dirname(spec.origin) if spec and spec.origin else locate(package)

    config.get_installed_path = get_installed_path
