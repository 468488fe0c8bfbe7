"""A running average of a detector's weights: what is validated and saved, and what teaches."""

from typing import Any

import torch
from mmengine.dist import all_reduce_params
from mmengine.hooks import EMAHook
from mmengine.registry import HOOKS
from mmengine.runner import BaseLoop, Runner
from torch.nn.modules.batchnorm import _BatchNorm

from mmssm_da.models.adaptation import Teacher

from .precision import training_precision
from .training_guard import bare_model


@HOOKS.register_module()
class AveragingHook(EMAHook):
    """mmengine's ``EMAHook``, with a horizon that follows the run, and with the average's own BatchNorm statistics.

    It measures those on weak views, since the student's come from strong ones and do not fit plain images.
    A checkpoint's ``state_dict`` is the average, so testing needs no hook.

    Args:
        always: Average even if the model has no ``Teacher``, as a fair baseline must.
        horizon: The fraction of the steps so far that the average spans.
        statistics_interval: The steps between the extra forward passes that measure the statistics.
    """

    def __init__(self, always: bool = False, horizon: float = 0.1, statistics_interval: int = 5) -> None:
        super().__init__(update_buffers=True)
        if not 0 < horizon <= 1 or statistics_interval < 1:
            raise ValueError('AveragingHook needs 0 < horizon <= 1, and a statistics_interval of at least 1.')
        self.statistics_interval = statistics_interval
        self.always, self.horizon, self.active = always, horizon, False

    @property
    def average(self) -> Any:
        return self.ema_model.module

    def before_run(self, runner: Runner) -> None:
        teachers = [module for module in bare_model(runner).modules() if isinstance(module, Teacher)]
        if self.active or not (isinstance(runner._train_loop, BaseLoop) and (teachers or self.always)):
            return
        if any(isinstance(hook, EMAHook) and hook is not self for hook in runner.hooks):
            raise ValueError('AveragingHook already averages the weights. Remove the EMAHook from custom_hooks.')
        super().before_run(runner)
        self.active = True
        for teacher in teachers:
            teacher.follow(self.average)

    def before_train(self, runner: Runner) -> None:
        if not self.active:
            return
        if not runner.iter:  # The copy was made before the weights were initialised.
            self.average.load_state_dict(self.src_model.state_dict())
        # Frozen statistics, and those of region heads, which that pass does not reach, are averaged like weights.
        names = [
            name
            for name, module in self.src_model.train().named_modules()
            if hasattr(self.average, 'run_heads')
            and isinstance(module, _BatchNorm)
            and module.training
            and not name.startswith('roi_head.')
        ]
        self.norms = [self.average.get_submodule(name) for name in names]
        for name in names:
            for statistic in ('running_mean', 'running_var', 'num_batches_tracked'):
                self.ema_model.avg_parameters.pop(f'{name}.{statistic}', None)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not self.active:
            return
        self.ema_model.momentum = momentum = 1 / (1 + self.horizon * runner.iter)
        self.ema_model.update_parameters(self.src_model)
        if self.norms and runner.iter % self.statistics_interval == 0:
            self.average.eval()
            for norm in self.norms:
                norm.train().momentum = max(1 - (1 - momentum) ** self.statistics_interval, 0.1)
            data = self.average.data_preprocessor(data_batch, False)
            with torch.no_grad(), training_precision(runner.optim_wrapper, data['inputs'].device):
                self.average.run_heads(data['inputs'], data['data_samples'])

    def after_train_epoch(self, runner: Runner) -> None:
        if self.active:
            all_reduce_params([buffer for buffer in self.average.buffers() if buffer.is_floating_point()], op='mean')

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self.active:
            super().before_save_checkpoint(runner, checkpoint)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self.active:
            super().after_load_checkpoint(runner, checkpoint)

    def _swap_ema_parameters(self) -> None:
        if self.active:
            super()._swap_ema_parameters()
