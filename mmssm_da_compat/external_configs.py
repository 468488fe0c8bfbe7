"""mmengine reads ``package::config.py`` only for a fixed list of packages, and cannot locate an editable one."""

import importlib.util
import os
import sys
import warnings
from typing import Any

_PACKAGE = 'mmssm_da'


def repair(config: Any) -> None:
    sys.modules['mmengine.config.utils'].MODULE2PACKAGE.setdefault(_PACKAGE, _PACKAGE)
    # mmengine finds packages through pkg_resources, which warns each time. Our setuptools bound keeps it alive.
    warnings.filterwarnings('ignore', 'pkg_resources is deprecated')
    locate, resolve = config.get_installed_path, config.Config._get_cfg_path

    def get_installed_path(package: str) -> str:
        spec = importlib.util.find_spec(package) if package == _PACKAGE else None
        return os.path.dirname(spec.origin) if spec and spec.origin else locate(package)

    def without_scope(base: str, filename: str) -> tuple[str, str | None]:
        """Our configs name their own scope. mmengine would have them built in one called mmssm_da."""
        path, scope = resolve(base, filename)
        return path, None if scope == _PACKAGE else scope

    config.get_installed_path = get_installed_path
    config.Config._get_cfg_path = staticmethod(without_scope)
