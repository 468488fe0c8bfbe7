"""Optimiser set-up."""

from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS
from torch import nn
from torch.optim import Optimizer


@OPTIMIZERS.register_module(name='TimmMuon')
def timm_muon(params: Any, **options: Any) -> Optimizer:
    """timm's Muon. Unlike torch's it takes a whole model, and gives AdamW whatever is not a matrix."""
    from timm.optim import Muon

    return Muon(params, **options)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class NoDecayConstructor(DefaultOptimWrapperConstructor):
    """mmengine's constructor, with no weight decay on biases, norms, ``A_log``, ``D`` and prompts.

    That is every parameter with fewer than two axes, and those that a module lists as ``undecayed``.
    ``paramwise_cfg`` works as usual. Parameters with equal settings share a group, which makes steps faster.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        # With no `paramwise_cfg` at all, mmengine would not call `add_params`.
        super().__init__(optim_wrapper_cfg, {'bypass_duplicate': True, **(paramwise_cfg or {})})

    def add_params(self, params: list[dict], module: nn.Module, prefix: str = '', **options: Any) -> None:
        if prefix:
            return super().add_params(params, module, prefix, **options)
        singles: list[dict] = []
        super().add_params(singles, module, prefix, **options)
        names = ((owner, name) for owner in module.modules() for name in getattr(owner, 'undecayed', ()))
        undecayed = {dict(owner.named_parameters()).get(name) for owner, name in names}
        groups: dict[str, dict] = {}
        for single in singles:
            (parameter,) = single.pop('params')
            if parameter.ndim < 2 or parameter in undecayed:
                single['weight_decay'] = 0.0
            if parameter.requires_grad:
                groups.setdefault(repr(sorted(single.items())), {**single, 'params': []})['params'].append(parameter)
        params += groups.values()
