"""Turns on DGMamba's PFS and DCI."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor

from mmssm_da.models.generalization import PatchRefiner

from .training_guard import bare_model


@HOOKS.register_module()
class PatchRefiningHook(Hook):
    """Refines patches in the training of any mmpretrain image classifier. Evaluation is untouched.

    Args:
        start: The step from which to refine, since Grad-CAM means nothing before the model has learnt a little.
        options: See ``PatchRefiner``.
    """

    def __init__(self, start: int = 400, **options: Any) -> None:
        self.start, self.refiner = start, PatchRefiner(**options)

    def before_train(self, runner: Runner) -> None:
        model = bare_model(runner)
        plain_loss = model.loss

        # DDP bypasses the model's `train_step`, but every way of training goes through its `loss`.
        def loss(inputs: Tensor, data_samples: list) -> dict[str, Any]:
            if runner.iter in (0, self.start):
                self.refiner.check(model, data_samples)
            if runner.iter < self.start or not model.training:
                return plain_loss(inputs, data_samples)
            return self.refiner.loss(model, plain_loss, inputs, data_samples)

        model.loss = loss

    def after_train(self, runner: Runner) -> None:
        del bare_model(runner).loss
