"""Stops a run that has gone wrong."""

import math
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmssm_da.datasets.samplers import DomainSampler
from mmssm_da.models.layers import FourWayMixer, Mamba
from mmssm_da.ops import choose_backend


def bare_model(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


@HOOKS.register_module()
class TrainingGuardHook(Hook):
    """Checks classes, batch shares and the optimiser before step one, and then that numbers stay finite."""

    priority = 'HIGHEST'

    def before_run(self, runner: Runner) -> None:
        layers = [module for module in runner.model.modules() if isinstance(module, Mamba | FourWayMixer)]
        if layers:
            name, reason = choose_backend(next(layers[0].parameters()).device.type)
            runner.logger.info(f"The scan's back end is {name}{reason and ', '}{reason}.")

    def before_train(self, runner: Runner) -> None:
        loader, model = runner.train_dataloader, bare_model(runner)
        if getattr(model, 'classes', ()) is None:
            model.name_classes(loader.dataset.metainfo['classes'])
        _check_classes(model, loader.dataset, 'training')
        if runner.val_loop is not None:
            _check_classes(model, runner.val_dataloader.dataset, 'validation')
        shares = loader.sampler.shares if isinstance(loader.sampler, DomainSampler) else [1]
        if (loader.batch_size or 0) % sum(shares):
            raise ValueError(
                f'train_dataloader.batch_size={loader.batch_size} cannot be shared among the domains as '
                f'{":".join(map(str, shares))}. Use a multiple of {sum(shares)}.'
            )
        optimised = {parameter for group in runner.optim_wrapper.param_groups for parameter in group['params']}
        if left_out := [
            name for name, each in model.named_parameters() if each.requires_grad and each not in optimised
        ]:
            raise ValueError(f"The optimiser lacks {', '.join(left_out)}. Use constructor='NoDecayConstructor'.")

    def before_test(self, runner: Runner) -> None:
        _check_classes(bare_model(runner), runner.test_dataloader.dataset, 'test')

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not math.isfinite(outputs['loss'].item()):
            terms = [name for name, value in outputs.items() if name != 'loss' and not math.isfinite(value.item())]
            raise _diverged(runner, ', '.join(terms) or 'loss')

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        for name, tensor in checkpoint['state_dict'].items():
            if isinstance(tensor, torch.Tensor) and not tensor.isfinite().all():
                raise _diverged(runner, name)


def _check_classes(model: Any, dataset: Any, purpose: str) -> None:
    ours, theirs = getattr(model, 'classes', None), dataset.metainfo.get('classes')
    if ours is not None and theirs is not None and list(ours) != list(theirs):
        raise ValueError(
            f'The model has the classes {list(ours)}, but the {purpose} data has {list(theirs)}. Give both one list.'
        )


def _diverged(runner: Runner, what: str) -> FloatingPointError:
    return FloatingPointError(
        f'{what} is not finite at step {runner.iter + 1}. The checkpoints in {runner.work_dir} are from before this. '
        'Lower the learning rate or clip gradients, then continue with --resume.'
    )
