"""Time VMamba-T beside the same model with its scan deleted, and a refined training step beside a plain one."""

import argparse
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor

from mmssm_da.engine.memory import keep_freed_memory
from mmssm_da.measuring import median_seconds
from mmssm_da.models.generalization import PatchRefiner
from mmssm_da.models.layers import FourWayMixer


class NoScan(torch.autograd.Function):
    """Returns ``u``, and hands the projections a ready gradient, so that all but the scan is still computed."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, *projections: Tensor) -> Tensor:
        ctx.save_for_backward(*projections)
        return u.view_as(u)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient, *ctx.saved_tensors


def build(arch: str, hss: dict | None) -> Any:
    head = {'type': 'LinearClsHead', 'in_channels': 768, 'num_classes': 7}
    parts = {
        'backbone': {'type': 'VMamba', 'arch': arch, 'hss': hss},
        'neck': {'type': 'GlobalAveragePooling'},
        'head': head,
    }
    return MODELS.build({'_scope_': 'mmpretrain', 'type': 'ImageClassifier', **parts})


def skip_scan(step_weight: Tensor | None, u: Tensor, step: Tensor, B: Tensor, C: Tensor) -> Tensor:
    if step_weight is not None:
        step = torch.bmm(step.flatten(0, 2).transpose(0, 1), step_weight.mT)
    return NoScan.apply(u, step, B, C)


def without_scan(model: Any, keep_step: bool) -> Any:
    """Our kernel also does the step size's projection, which is a layer of its own in the official model."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, FourWayMixer):
            vars(module)['_scan'] = functools.partial(skip_scan, module.dt_projs_weight if keep_step else None)
    return model


def inference(model: Any, images: Tensor) -> Callable[[], object]:
    return torch.no_grad()(lambda: model.eval()(images))


def training(model: Any, images: Tensor, refiner: PatchRefiner | None = None) -> Callable[[], object]:
    samples = [DataSample(metainfo={'domain': index % 3}).set_gt_label(index % 7) for index in range(len(images))]
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

    def step() -> None:
        model.train()
        losses = refiner.loss(model, model.loss, images, samples) if refiner else model.loss(images, samples)
        losses['loss'].backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def compare(title: str, jobs: Sequence[Callable[[], object]], repeats: int) -> None:
    """Time the first job against the others."""
    ours, *others = median_seconds(jobs, 0, repeats)
    print(f'| {title} | {ours:.3f} |', *(f'{other:.3f} | {ours / other:.2f}× |' for other in others), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--batch', type=int, default=4)
    parser.add_argument('--size', type=int, default=224)
    parser.add_argument('--repeats', type=int, default=7)
    args = parser.parse_args()
    keep_freed_memory()  # As in training.
    images = torch.randn(args.batch, 3, args.size, args.size)
    print(
        '| Model and job | Ours, s | No scan, s | Ratio | No step projection either, s | Ratio |\n' + '|---' * 6 + '|'
    )
    for arch, hss in (('s1l8_tiny', None), ('0220_tiny', None), ('0220_tiny', {'alpha': 0.25}), ('v0_tiny', None)):
        model = build(arch, hss)
        models = model, without_scan(model, keep_step=True), without_scan(model, keep_step=False)
        for job in (inference, training):
            title = f'{arch}{" with HSS" * bool(hss)}, {job.__name__}'
            compare(title, [job(each, images) for each in models], args.repeats)
    print('\n| Refined at | Refined step, s | Plain step, s | Ratio |\n|---|---|---|---|')
    model = build('0220_tiny', {'alpha': 0.25})
    for layer in ('backbone.patch_embed', None):
        jobs = [training(model, images, PatchRefiner(layer)), training(model, images)]
        compare(layer or 'pixels', jobs, args.repeats)


if __name__ == '__main__':
    main()
