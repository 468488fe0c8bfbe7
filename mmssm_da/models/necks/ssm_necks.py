"""IA-SSM and OA-SSM as necks, for detectors that are not wrapped in ``DomainAdaptiveDetector``."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

from mmengine.registry import MODELS
from torch import Tensor, nn

from ..layers import IASSM, OASSM
from ..sharing import share_state


class _AroundNeck(nn.Module):
    """One block for each chosen level, beside a stock neck whose state-dict keys stay as they were."""

    def __init__(self, name: str, blocks: dict[int, nn.Module], neck: dict | None) -> None:
        super().__init__()
        self.inner: tuple[Any] = (
            MODELS.build(neck) if neck else nn.Identity(),
        )  # In a tuple, so that it is not a child.
        share_state(self, self.inner[0])
        self.name = name
        self.add_module(name, nn.ModuleDict({str(level): block for level, block in blocks.items()}))

    def init_weights(self) -> None:
        (inner,) = self.inner
        if hasattr(inner, 'init_weights'):
            # Without the model's log of initialisations, it would start and then delete one of its own.
            log = {name: value for name, value in vars(self).items() if name == '_params_init_info'}
            with patch.dict(vars(inner), log):
                inner.init_weights()
        for block in self.get_submodule(self.name).children():
            block.init_weights()  # type: ignore[operator]

    def train(self, mode: bool = True) -> '_AroundNeck':
        self.training = mode
        self.inner[0].train(mode)
        return self

    def apply_blocks(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        blocks = dict(self.get_submodule(self.name).named_children())
        return tuple(blocks[str(level)](x) if str(level) in blocks else x for level, x in enumerate(features))


@MODELS.register_module()
class IASSMNeck(_AroundNeck):
    """IA-SSM on the backbone's outputs, followed by ``neck`` if there is one.

    Args:
        in_channels: The width of each of the backbone's outputs.
        levels: Those that get a module; all by default.
        options: Passed to ``IASSM``.
    """

    def __init__(
        self, in_channels: Sequence[int], levels: Sequence[int] | None = None, neck: dict | None = None, **options: Any
    ) -> None:
        super().__init__('ia_ssm', {i: IASSM(width, **options) for i, width in _chosen(in_channels, levels)}, neck)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.inner[0](self.apply_blocks(features))


@MODELS.register_module()
class OASSMNeck(_AroundNeck):
    """``neck``, if there is one, followed by OA-SSM on its outputs.

    Args:
        in_channels: The width of each of those outputs.
        levels: Those that get a module; all by default.
        options: Passed to ``OASSM``, which needs ``classes``.
    """

    def __init__(
        self, in_channels: Sequence[int], levels: Sequence[int] | None = None, neck: dict | None = None, **options: Any
    ) -> None:
        super().__init__('oa_ssm', {i: OASSM(width, **options) for i, width in _chosen(in_channels, levels)}, neck)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.apply_blocks(self.inner[0](features))


def _chosen(widths: Sequence[int], levels: Sequence[int] | None) -> list[tuple[int, int]]:
    if levels is not None and not set(levels) <= set(range(len(widths))):
        raise ValueError(f'levels={tuple(levels)} must be among 0 to {len(widths) - 1}, the indices of in_channels.')
    return [(level, width) for level, width in enumerate(widths) if levels is None or level in levels]
