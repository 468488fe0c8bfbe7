"""Repairs that let OpenMMLab run on today's PyTorch and NumPy, with nothing compiled.

``mim train`` runs OpenMMLab's own script, which fails before it reads ``custom_imports``. So
``mmssm_da_compat.pth`` imports this module whenever Python starts. It loads nothing itself: each repair is
imported and applied just after the module that it mends, and does nothing where the fault is absent.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would take longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The module that is mended -> 'repair file:function', which is called with that module.
REPAIRS = {
    'mim.click.customcommand': 'mim_commands:none_for_unset',
    'mim.commands.train': 'mim_commands:start_once',
    'mmcv': 'mmcv_install:check',
    'mmcv.utils.ext_loader': 'compiled_ops:supply_extension',
    'mmcv.ops.multi_scale_deform_attn': 'compiled_ops:plain_deformable_attention',
    'mmdet.models.losses.focal_loss': 'compiled_ops:plain_focal_loss',
    'mmcv.image.photometric': 'hue:repair',
    'mmengine.config.config': 'external_configs:repair',
    'mmengine.dist.utils': 'cpu_distributed:use_gloo',
    'mmengine.model.wrappers.distributed': 'cpu_distributed:wrap_on_cpu',
    'mmengine.optim.optimizer.amp_optimizer_wrapper': 'cpu_amp:repair',
    'mmengine.runner.checkpoint': 'weights_only:repair',
    'mmengine.runner.runner': 'safe_checkpoints:write_atomically',
    'mmengine.hooks.checkpoint_hook': 'safe_checkpoints:delete_last',
    'mmpretrain.utils.dependency': 'multimodal:repair',
    'mmyolo.engine.optimizers.yolov5_optim_constructor': 'yolo_optimizer:repair',
}
_waiting: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call ``callback(module)`` once the module ``name`` has been imported, which may be now."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(callback)


def _deferred(repair: str) -> Callable[[Any], None]:
    file, function = repair.split(':')
    return lambda module: getattr(__import__(f'{__name__}.{file}', fromlist=[function]), function)(module)


class _Finder:
    """Lets the other finders locate a watched module, and runs its callbacks after its code."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _waiting:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if spec := finder.find_spec(name, path, target):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        for callback in _waiting[module.__name__]:
            callback(module)


sys.meta_path.insert(0, _Finder())
for _name, _repair in REPAIRS.items():
    when_imported(_name, _deferred(_repair))
