"""YOLO-World's text-guided feature pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmengine.registry import MODELS
from mmyolo.models import CSPLayerWithTwoConv, YOLOv8PAFPN
from torch import Tensor, nn

from ..layers.text import TEXT_DIM, TextEmbeddings

HEAD_WIDTH = 32


@MODELS.register_module()
class YOLOWorldPAFPN(YOLOv8PAFPN):
    """YOLOv8's neck with text attention in each CSP layer.

    Args:
        classes: The class names.
        blank: Add an empty text, with which the published models were trained and which their authors advise.
        centre_text: See ``TextEmbeddings``.
        options: Those of mmyolo's ``YOLOv8PAFPN``.
    """

    def __init__(self, classes: Sequence[str], blank: bool = True, centre_text: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.text = TextEmbeddings([*classes, ' '] if blank else classes, centre=centre_text)

    def build_top_down_layer(self, idx: int) -> nn.Module:
        return _TextCSPLayer(super().build_top_down_layer(idx), self.norm_cfg, self.act_cfg)

    def build_bottom_up_layer(self, idx: int) -> nn.Module:
        return _TextCSPLayer(super().build_bottom_up_layer(idx), self.norm_cfg, self.act_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        text = self.text()
        top_down = [inputs[-1]]
        for lateral, upsample, layer in zip(inputs[-2::-1], self.upsample_layers, self.top_down_layers, strict=True):
            top_down.append(layer(torch.cat([upsample(top_down[-1]), lateral], 1), text))
        outputs = [top_down.pop()]
        for downsample, layer in zip(self.downsample_layers, self.bottom_up_layers, strict=True):
            outputs.append(layer(torch.cat([downsample(outputs[-1]), top_down.pop()], 1), text))
        return tuple(outputs)


class _TextCSPLayer(nn.Module):
    """A CSP layer whose last branch also goes through attention."""

    def __init__(self, plain: CSPLayerWithTwoConv, norm_cfg: dict, act_cfg: dict) -> None:
        super().__init__()
        width, last = plain.mid_channels, plain.final_conv
        self.main_conv, self.blocks = plain.main_conv, plain.blocks
        self.attn_block = _MaxSigmoidAttention(width, norm_cfg)
        self.final_conv = ConvModule(last.in_channels + width, last.out_channels, 1, norm_cfg=norm_cfg, act_cfg=act_cfg)

    def forward(self, features: Tensor, text: Tensor) -> Tensor:
        branches = list(self.main_conv(features).chunk(2, dim=1))
        for block in self.blocks:
            branches.append(block(branches[-1]))
        return self.final_conv(torch.cat([*branches, self.attn_block(branches[-1], text)], 1))


class _MaxSigmoidAttention(nn.Module):
    """Gates each head of a convolution by how well its pixel matches the best-matching text."""

    def __init__(self, channels: int, norm_cfg: dict) -> None:
        super().__init__()
        self.heads = channels // HEAD_WIDTH if channels % HEAD_WIDTH == 0 else 1
        self.bias = nn.Parameter(torch.zeros(self.heads))
        self.guide_fc = nn.Linear(TEXT_DIM, channels)
        self.project_conv = ConvModule(channels, channels, 3, padding=1, norm_cfg=norm_cfg, act_cfg=None)

    def forward(self, features: Tensor, text: Tensor) -> Tensor:
        guide, pixels, values = (
            x.unflatten(-1, (self.heads, -1))
            for x in (
                self.guide_fc(text),
                features.permute(0, 2, 3, 1),
                self.project_conv(features).permute(0, 2, 3, 1),
            )
        )
        match = torch.einsum('byxhc,khc->hbyxk', pixels, guide).max(-1).values.movedim(0, -1)
        gate = (match * guide.shape[-1] ** -0.5 + self.bias).sigmoid().to(values.dtype)
        return (values * gate[..., None]).flatten(3).permute(0, 3, 1, 2)
