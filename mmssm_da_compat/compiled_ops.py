"""mmdet cannot be imported without mmcv's compiled ``_ext`` module, which has no wheels for today's PyTorch.

Where it is absent, NMS and RoIAlign come from torchvision, and the layers that have a PyTorch path keep to it.
"""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_NAME = 'mmcv._ext'


def supply_extension(ext_loader: Any) -> None:
    if importlib.util.find_spec(_NAME) is None:
        sys.modules[_NAME] = _Extension(_NAME)
        sys.modules[_NAME].__spec__ = ModuleSpec(_NAME, None)


def plain_deformable_attention(module: Any) -> None:
    if isinstance(sys.modules.get(_NAME), _Extension):
        module.IS_CUDA_AVAILABLE = False


def plain_focal_loss(module: Any) -> None:
    def focal_loss(pred: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        one_hot = target[:, None] == torch.arange(pred.shape[1], device=target.device)
        return module.py_sigmoid_focal_loss(pred, one_hot, *args, **kwargs)

    if isinstance(sys.modules.get(_NAME), _Extension):
        module.sigmoid_focal_loss = focal_loss


class _Extension(ModuleType):
    """The functions that mmcv calls, with its names for their arguments."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        boxes = boxes.float()
        return nms(boxes + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes, scores.float(), iou_threshold)

    @staticmethod
    def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_: Tensor, **options: Any) -> None:
        output.copy_(_roi_align(features, rois, **options))

    @staticmethod
    def roi_align_backward(
        d_output: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, d_features: Tensor, **options: Any
    ) -> None:
        # RoIAlign is linear, so its gradient at zero is its gradient everywhere.
        with torch.enable_grad():
            zeros = d_features.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(_roi_align(zeros, rois, **options), zeros, d_output)
        d_features.copy_(gradient)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith('__'):
            raise AttributeError(name)

        def unavailable(*args: Any, **kwargs: Any) -> None:
            raise _needs_compiled_mmcv(name)

        return unavailable


def _roi_align(
    features: Tensor, rois: Tensor, aligned_height: int, aligned_width: int, pool_mode: int, **options: Any
) -> Tensor:
    from torchvision.ops import roi_align

    if pool_mode == 0:
        raise _needs_compiled_mmcv("roi_align with pool_mode='max'")
    return roi_align(features.float(), rois.float(), (aligned_height, aligned_width), **options)


def _needs_compiled_mmcv(op: str) -> RuntimeError:
    return RuntimeError(
        f'The mmcv op {op} exists only in the compiled mmcv; mmssm_da supplies just NMS and average RoIAlign. '
        'To build it, run `pip uninstall mmcv-lite` and `mim install mmcv==2.0.1`.'
    )
