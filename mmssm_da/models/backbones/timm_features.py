"""A timm backbone that needs no network at inference."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class TimmFeatures(nn.Module):
    """Like mmpretrain's ``TIMMBackbone``, but it fetches its weights when training starts, not when it is built."""

    def __init__(self, model_name: str, out_indices: Sequence[int], pretrained: bool = True) -> None:
        super().__init__()
        self.model_name, self.out_indices, self.pretrained = model_name, out_indices, pretrained
        self.timm_model = self._create(pretrained=False)

    def init_weights(self) -> None:
        if self.pretrained:
            with torch.random.fork_rng(devices=[]):
                self.timm_model.load_state_dict(self._create(pretrained=True).state_dict())

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.timm_model(images))

    def _create(self, pretrained: bool) -> nn.Module:
        import timm

        return timm.create_model(self.model_name, pretrained, features_only=True, out_indices=self.out_indices)
