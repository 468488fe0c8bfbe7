"""mmyolo's optimiser constructor takes only parameters named ``weight`` or ``bias``; the rest never train."""

from typing import Any


def repair(module: Any) -> None:
    constructor = module.YOLOv5OptimizerConstructor
    build = constructor.__call__

    def __call__(self: Any, model: Any) -> Any:
        wrapper = build(self, model)
        groups = wrapper.optimizer.param_groups
        taken = {parameter for group in groups for parameter in group['params']}
        # Group 1 holds the norms' weights, and has no weight decay.
        groups[1]['params'] += [each for each in model.parameters() if each.requires_grad and each not in taken]
        return wrapper

    constructor.__call__ = __call__
