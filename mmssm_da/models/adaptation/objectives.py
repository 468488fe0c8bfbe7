"""The terms that adapt a detector. Each takes one ``Step`` and returns losses and diagnostics.

mmengine adds every key that contains 'loss' to the objective, and only logs the others.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.logging import MessageHub
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..losses import DomainAdversarialLoss
from .heads import Heads, Losses, cells_in_boxes


class Layout(NamedTuple):
    """What an objective may need to know about the detector."""

    classes: Sequence[str]
    image_channels: Sequence[int]  # of the backbone's outputs
    instance_channels: Sequence[int]  # of the heads' inputs


class Step(NamedTuple):
    """One joint forward pass over both domains."""

    image_features: Sequence[Tensor]
    heads: Heads
    is_target: Tensor  # (B,)
    unlabelled: list[int]
    content: Tensor  # (B, 4): the box of each image that is not padding
    weak: Tensor  # (B, 3, H, W): the images before any strong view was made of them

    def real_cells(self, level: Tensor) -> Tensor:
        return cells_in_boxes(self.content[:, None].unbind(), level.shape[2:], self.heads.size)


class Objective(nn.Module):
    """A term that is off until ``start``, and then grows linearly to full strength over ``ramp`` steps."""

    def __init__(self, start: int = 0, ramp: int = 0) -> None:
        super().__init__()
        self.start, self.ramp = start, ramp

    @property
    def strength(self) -> float:
        # The message hub's count is restored on resume, and is the same in a copy of the model.
        step = MessageHub.get_current_instance().get_info('iter', 0)
        return min(max((step - self.start + 1) / (self.ramp + 1), 0.0), 1.0)


class _Alignment(Objective):
    """``reversal`` scales the gradient that reaches the features, and the schedule acts on that alone.

    The discriminators learn at full ``weight`` from the first step.
    """

    def __init__(
        self, channels: Sequence[int], levels: Sequence[int], weight: float, reversal: float = 1.0, **schedule: int
    ) -> None:
        super().__init__(**schedule)
        if not all(-len(channels) <= level < len(channels) for level in levels):
            raise ValueError(f'{type(self).__name__} has levels={tuple(levels)}, but there are {len(channels)} maps.')
        self.levels, self.reversal = levels, reversal
        self.adversary = DomainAdversarialLoss([channels[level] for level in levels], weight)


@MODELS.register_module()
class ImageAlignment(_Alignment):
    """DA-Mamba, Eq. 14, on the backbone's outputs at ``levels``: by default the last three, C3 to C5."""

    def __init__(
        self, layout: Layout, weight: float = 1.0, levels: Sequence[int] = (-3, -2, -1), **options: Any
    ) -> None:
        super().__init__(layout.image_channels, levels, weight, **options)

    def forward(self, step: Step) -> Losses:
        features = [step.image_features[level] for level in self.levels]
        masks = [step.real_cells(level) for level in features]
        loss, accuracy = self.adversary(features, step.is_target, masks, self.reversal * self.strength)
        return {'loss_image_adv': loss, 'image_domain_acc': accuracy}


@MODELS.register_module()
class InstanceAlignment(_Alignment):
    """DA-Mamba, Eq. 15, on the heads' inputs at ``levels``, where a class's probability exceeds ``threshold``."""

    def __init__(
        self,
        layout: Layout,
        weight: float = 0.5,
        levels: Sequence[int] = (0, 1, 2),
        threshold: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(layout.instance_channels, levels, weight, **options)
        self.threshold = threshold

    def forward(self, step: Step) -> Losses:
        features, foreground = (
            [step.heads.features[level] for level in self.levels],
            step.heads.foreground(self.threshold),
        )
        real = [step.real_cells(level) for level in features]
        masks = [cells & foreground[level] for cells, level in zip(real, self.levels, strict=True)]
        loss, accuracy = self.adversary(features, step.is_target, masks, self.reversal * self.strength)
        masked, total = (torch.cat([cells.flatten(1) for cells in each], 1).sum(1) for each in (masks, real))
        coverage = {
            f'{name}_mask_coverage': (masked * images).sum() / (total * images).sum().clamp(min=1)
            for name, images in (('source', ~step.is_target), ('target', step.is_target))
        }
        return {'loss_instance_adv': loss, 'instance_domain_acc': accuracy, **coverage}
