"""YOLO-World's head, which classifies by the dot product of a pixel's embedding with each class's text."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import build_norm_layer
from mmengine.registry import MODELS
from mmyolo.models import YOLOv8HeadModule
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..layers.text import TEXT_DIM, TextEmbeddings


@MODELS.register_module()
class YOLOWorldHeadModule(YOLOv8HeadModule):
    """The ``head_module`` of a ``YOLOv8Head``. No weight's shape depends on the number of classes.

    Args:
        classes: The class names.
        centre_text: See ``TextEmbeddings``.
        options: Those of mmyolo's ``YOLOv8HeadModule``.
    """

    def __init__(self, classes: Sequence[str], centre_text: bool = False, **options: Any) -> None:
        super().__init__(num_classes=1, **options)
        self.num_classes = len(classes)
        self.text = TextEmbeddings(classes, centre=centre_text)
        for branch in self.cls_preds:
            branch[-1] = nn.Conv2d(branch[-1].in_channels, TEXT_DIM, 1)
        self.cls_contrasts = nn.ModuleList(_Contrast(self.norm_cfg) for _ in self.cls_preds)

    def init_weights(self) -> None:
        super().init_weights()
        for branch, contrast, stride in zip(self.cls_preds, self.cls_contrasts, self.featmap_strides, strict=True):
            nn.init.zeros_(branch[-1].bias)
            # The prior is five objects in an image of 640 x 640.
            nn.init.constant_(contrast.bias, math.log(5 / self.num_classes / (640 / stride) ** 2))  # type: ignore[arg-type]

    def fold(self) -> None:
        """For inference: each last convolution gives the class logits itself, and no embedding is made."""
        contrast: Any
        for branch, contrast in zip(self.cls_preds, self.cls_contrasts, strict=False):
            conv, text = fuse_conv_bn_eval(branch[-1], contrast.norm), self.text() * contrast.logit_scale.exp()
            conv.weight = nn.Parameter((text @ conv.weight.flatten(1))[..., None, None])
            conv.bias = nn.Parameter(text @ conv.bias + contrast.bias)
            branch[-1], conv.out_channels = conv, len(text)
        self.cls_contrasts = nn.ModuleList()

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        embeddings, *boxes = super().forward(features)
        if not self.cls_contrasts:
            return embeddings, *boxes
        text = self.text()
        return [contrast(level, text) for contrast, level in zip(self.cls_contrasts, embeddings, strict=True)], *boxes


class _Contrast(nn.Module):
    def __init__(self, norm_cfg: dict) -> None:
        super().__init__()
        self.norm = build_norm_layer(norm_cfg, TEXT_DIM)[1]
        self.bias = nn.Parameter(torch.zeros(()))
        self.logit_scale = nn.Parameter(torch.full((), -1.0))

    def forward(self, embeddings: Tensor, text: Tensor) -> Tensor:
        products = F.linear(self.norm(embeddings).permute(0, 2, 3, 1), text * self.logit_scale.exp())
        return products.float().permute(0, 3, 1, 2) + self.bias
