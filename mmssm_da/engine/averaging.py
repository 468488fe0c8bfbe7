"""A running average of a detector's weights: what is validated and saved, and what teaches."""

from typing import Any

from mmengine.dist import all_reduce_params
from mmengine.hooks import EMAHook
from mmengine.registry import HOOKS
from mmengine.runner import BaseLoop, Runner

from mmssm_da.models.adaptation import Teacher

from .training_guard import bare_model


@HOOKS.register_module()
class AveragingHook(EMAHook):
    """mmengine's ``EMAHook``, with BatchNorm statistics, and with a horizon that follows the length of the run.

    A checkpoint's ``state_dict`` is the average, so testing needs no hook.

    Args:
        always: Average even if the model has no ``Teacher``, as a fair baseline must.
        horizon: The fraction of the steps so far that the average spans.
    """

    def __init__(self, always: bool = False, horizon: float = 0.1) -> None:
        super().__init__(update_buffers=True)
        if not 0 < horizon <= 1:
            raise ValueError(f'horizon must be above 0 and at most 1, not {horizon}.')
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
        if self.active and not runner.iter:  # The copy was made before the weights were initialised.
            self.average.load_state_dict(self.src_model.state_dict())

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self.active:
            self.ema_model.momentum = 1 / (1 + self.horizon * runner.iter)
            self.ema_model.update_parameters(self.src_model)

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
