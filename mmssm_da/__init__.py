"""DA-Mamba and DGMamba for MMDetection and MMPretrain.

Importing this package makes every component available in mmengine's root registries. If mmengine is not
in use yet, that is put off until a registry is asked for a name it lacks, so that ``mmssm_da.ops`` and
the command line start without OpenMMLab.
"""

import importlib
import sys
from typing import Any

from mmssm_da_compat import when_imported

__version__ = '0.1.0'


def _register_on_first_miss(module: Any) -> None:
    get = module.Registry.get

    def get_after_registering(registry: Any, key: str) -> Any:
        found = get(registry, key)
        if found is None:
            module.Registry.get = get
            importlib.import_module('.registry', __name__)
            return get(registry, key)
        return found

    module.Registry.get = get_after_registering


if 'mmengine' in sys.modules:
    importlib.import_module('.registry', __name__)
else:
    when_imported('mmengine.registry.registry', _register_on_first_miss)
