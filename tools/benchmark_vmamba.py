"""Time VMamba-T beside the same model with its scan deleted, and a refined training step beside a plain one."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from mmengine.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor

from mmssm_da.engine.memory import keep_freed_memory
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


def without_scan(model: Any) -> Any:
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, FourWayMixer):
            vars(module)['_scan'] = lambda u, delta, _, B, C: NoScan.apply(u, delta, B, C)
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


def compare(title: str, job: Callable[[], object], baseline: Callable[[], object], repeats: int) -> None:
    """The two take turns, so that a drift in the machine's speed affects both."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(repeats + 1):
        for each, record in zip((job, baseline), times, strict=True):
            start = time.perf_counter()
            each()
            record.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(record[1:]) for record in times)
    print(f'| {title} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f}× |', flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--batch', type=int, default=4)
    parser.add_argument('--size', type=int, default=224)
    parser.add_argument('--repeats', type=int, default=7)
    args = parser.parse_args()
    keep_freed_memory()  # As in training.
    images = torch.randn(args.batch, 3, args.size, args.size)
    print('| Model and job | With the scan, s | Without, s | Ratio |\n|---|---|---|---|')
    for arch, hss in (('s1l8_tiny', None), ('0220_tiny', None), ('0220_tiny', {'alpha': 0.25}), ('v0_tiny', None)):
        model = build(arch, hss)
        bare = without_scan(model)
        for job in (inference, training):
            compare(
                f'{arch}{" with HSS" * bool(hss)}, {job.__name__}', job(model, images), job(bare, images), args.repeats
            )
    print('\n| Refined at | Refined step, s | Plain step, s | Ratio |\n|---|---|---|---|')
    model = build('0220_tiny', {'alpha': 0.25})
    for layer in ('backbone.patch_embed', None):
        compare(layer or 'pixels', training(model, images, PatchRefiner(layer)), training(model, images), args.repeats)


if __name__ == '__main__':
    main()
