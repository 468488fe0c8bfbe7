"""Looks inside a trained model."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import mmcv
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

from mmssm_da.models.generalization.grad_cam import grad_cam
from mmssm_da.models.generalization.refiner import PatchRefiner
from mmssm_da.models.generalization.tokens import feature_tokens

from .trained import TrainedModel

_STAGE = re.compile(r'layers\.\d\.blocks|(timm_model\.)?(layer|stage|stages\.)\d')


class View(NamedTuple):
    """One image as the model sees it."""

    inputs: Tensor  # (1, 3, H, W)
    picture: np.ndarray  # the same in RGB, padding included
    sample: Any

    def place(self, point: Sequence[float]) -> tuple[float, float]:
        """From the pixels of the file to those of the input, for a pipeline that resizes and pads."""
        (height, width), scale = self.sample.ori_shape, self.sample.get('scale_factor')
        if not (0 <= point[0] < width and 0 <= point[1] < height):
            raise ValueError(f'The point {tuple(point)} is outside an image of {width} x {height} pixels.')
        across, down = scale or (self.picture.shape[1] / width, self.picture.shape[0] / height)
        top, _, left, _ = self.sample.get('pad_param', (0, 0, 0, 0))
        return point[0] * across + left, point[1] * down + top


def view(trained: TrainedModel, image: np.ndarray) -> View:
    item = trained.prepare(image)
    picture, data = item['inputs'].permute(1, 2, 0).flip(2).numpy().astype(np.uint8), trained.inputs([item])
    return View(
        data['inputs'], mmcv.impad(picture, shape=data['inputs'].shape[2:], pad_val=255), data['data_samples'][0]
    )


@torch.no_grad()
def block_maps(trained: TrainedModel, seen: View) -> dict[str, tuple[Tensor, Tensor]]:
    """(h, w, C) maps before and after each IA-SSM and OA-SSM; or, in a model without them, each backbone stage."""
    model, maps = trained.model, {}
    blocks: dict[str, nn.Module] = {
        f'{title} {name.rpartition("_")[2]}': block
        for title, part in (('IA-SSM', 'ia_ssm'), ('OA-SSM level', 'oa_ssm'))
        for name, block in getattr(model, part, {}).items()
    }
    with contextlib.ExitStack() as hooks:
        for name, block in (blocks or _stages(model.backbone)).items():

            def note(_: nn.Module, inputs: Any, output: Any, name: str = name) -> None:
                tokens = (feature_tokens(each, seen.inputs.shape[2:]) for each in (inputs, output))
                maps[name] = tuple(each.values[0].unflatten(0, each.grid).clone().cpu() for each in tokens)

            hooks.enter_context(block.register_forward_hook(note))
        model.extract_feat(seen.inputs)
    if not maps:
        raise ValueError(f'{trained.path} has no IA-SSM or OA-SSM, and its backbone names no stages.')
    return maps


def _stages(backbone: nn.Module) -> dict[str, nn.Module]:
    stages = (module for name, module in backbone.named_modules() if _STAGE.fullmatch(name))
    return {f'Stage {number}': module for number, module in enumerate(stages, 1)}


def refiner_of(trained: TrainedModel) -> PatchRefiner:
    """With the options that the model was trained with, if any."""
    hooks = (hook for hook in trained.config.get('custom_hooks') or () if hook['type'] == 'PatchRefiningHook')
    return PatchRefiner(**{key: x for key, x in next(hooks, {}).items() if key not in ('type', 'start', 'priority')})


def explain(trained: TrainedModel, seen: View) -> tuple[str, Tensor]:
    """The highest score in words, and its Grad-CAM."""
    inputs = seen.inputs.clone().requires_grad_()
    scores, cam = (_explain_box if trained.detects else _explain_class)(trained, inputs, seen)
    return f'{trained.classes[scores.argmax()]} {scores.max().item():.2f}', cam.detach().cpu()


def _explain_class(trained: TrainedModel, inputs: Tensor, seen: View) -> tuple[Tensor, Tensor]:
    refiner = refiner_of(trained)
    with refiner.tapped(trained.model) as taps:
        logits = trained.model(inputs)
    return logits[0].softmax(0), grad_cam(refiner.activation(taps), logits, logits.argmax(1), inputs.shape[2:])[0]


def _explain_box(trained: TrainedModel, inputs: Tensor, seen: View) -> tuple[Tensor, Tensor]:
    """On the backbone's maps, with each position's own gradient: its mean over the image would not single out a box."""
    model, maps = trained.model, list[Tensor]()
    with model.backbone.register_forward_hook(lambda _, __, output: maps.extend(output)):
        features = model.extract_feat(inputs)
    if hasattr(model, 'roi_head'):
        regions = model.roi_head.forward(features, _proposals(model, features, seen), [seen.sample])[0]
        logits = (regions if isinstance(regions, Tensor) else regions[0]).log_softmax(1)[:, :-1].amax(0)
        scores = logits.exp()
    else:
        levels = (level[0].unflatten(0, (-1, len(trained.classes))) for level in model.bbox_head(features)[0])
        logits = torch.stack([level.amax((0, 2, 3)) for level in levels]).amax(0)
        scores = logits.sigmoid()
    gradients = torch.autograd.grad(logits.max(), maps, materialize_grads=True)
    cams = (
        (x - x.mean((2, 3), keepdim=True)).mul(g).sum(1, keepdim=True).relu()
        for x, g in zip(maps, gradients, strict=True)
    )
    return scores, torch.stack([F.interpolate(cam, maps[0].shape[2:], mode='bilinear')[0, 0] for cam in cams]).sum(0)


@torch.no_grad()
def _proposals(model: Any, features: Sequence[Tensor], seen: View) -> list:
    return model.rpn_head.predict(features, [seen.sample])


@torch.no_grad()
def embed(trained: TrainedModel, seen: View) -> tuple[Tensor, list[int]]:
    """A vector and a predicted class for the image; or for each detection, from the heads' inputs in its box."""
    model = trained.model
    features = model.extract_feat(seen.inputs)
    if not trained.detects:
        return features[-1].flatten(1).cpu(), model.head(features).argmax(1).tolist()
    found = model.predict(seen.inputs, [seen.sample], rescale=False)[0].pred_instances[:10]
    pooled = (
        roi_align(level, [found.bboxes], 1, level.shape[3] / seen.inputs.shape[3], aligned=True) for level in features
    )
    return torch.cat([each.flatten(1) for each in pooled], 1).cpu(), found.labels.tolist()
