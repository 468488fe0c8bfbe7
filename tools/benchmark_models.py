"""What DA-Mamba's modules cost, the fast mode beside stock YOLOv8-L, ONNX Runtime, and growth with the pixels.

Every model has random weights. The two sides of each ratio take turns in one run.
"""

import argparse
import copy
import functools
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import torch.nn.functional as F
from benchmark_steps import make_step
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from selection_study import ap50, detect, labels_of, load
from tabulate import tabulate
from torch import nn
from torch.overrides import TorchFunctionMode

from mmssm_da.apis.export import export
from mmssm_da.deployment.fast import accelerate
from mmssm_da.deployment.trained import TrainedModel, build_for_inference
from mmssm_da.engine.memory import keep_freed_memory
from mmssm_da.measuring import median_seconds, peak_bytes
from mmssm_da.mixing import read_config

SIDE, SECONDS = 640, 5.0
Rows = Iterator[dict[str, Any]]


def ours(name: str) -> Config:
    return read_config(f'mmssm_da::{name}.py')


@torch.no_grad()
def build(config: Config) -> Any:
    """With BatchNorm statistics that keep the activations from fading into denormal numbers."""
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = build_for_inference(config.model)
    if hasattr(model, 'bbox_head'):
        model.bbox_head.init_weights()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.rand(2, 3, 256, 256))
    return model.eval().requires_grad_(False)


class Products(TorchFunctionMode):
    """Notes each dense matrix product, so that they can be run again alone."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable, torch.Tensor, torch.Tensor]] = []

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear or (function is F.conv2d and args[1].shape[2:] == (1, 1)):
            self.calls.append((function, args[0].detach(), args[1].detach()))
        return function(*args, **kwargs or {})


def modules() -> Rows:
    model, plain = (build(ours(name)) for name in ('damamba/c2f', 'damamba/baselines/c2f_uda'))
    blocks = [*model.ia_ssm.values(), *model.oa_ssm.values()]
    for batch, training in ((1, False), (2, True)):
        maps = [torch.randn(batch, SIDE // s, SIDE // s, c).movedim(3, 1) for c, s in ((256, 8), (512, 16), (512, 32))]
        calls = [(block.train(training).requires_grad_(training), x) for block, x in zip(blocks, maps * 2, strict=True)]
        with Products() as products:
            for block, x in calls:
                block(x)

        def run(calls: list, training: bool = training) -> None:
            for function, *inputs in calls:
                output = function(*(x.detach().requires_grad_(training) for x in inputs))
                if training:
                    output.backward(output.detach())

        if training:
            whole = [make_step(ours(name), batch, SIDE, SIDE) for name in ('damamba/c2f', 'damamba/baselines/c2f_uda')]
        else:
            whole = [partial(each, torch.rand(1, 3, SIDE, SIDE)) for each in (model, plain)]
        jobs: list[Any] = [*whole, partial(run, calls), partial(run, products.calls)]
        with_them, without, alone, floor = median_seconds(jobs, SECONDS, least=5)
        yield {
            'Job': 'Training step, 1 + 1 images' if training else 'Inference',
            'Plain, ms': 1e3 * without,
            'DA-Mamba, ms': 1e3 * with_them,
            'Added': f'{with_them / without - 1:.1%}',
            'Modules alone, ms': 1e3 * alone,
            'Their products, ms': 1e3 * floor,
            'Products over plain': f'{floor / without:.1%}',
            'Modules over products': f'{alone / floor:.2f}×',
        }


@functools.cache
def noise(size: tuple[int, int]) -> torch.Tensor:
    return torch.randint(256, (3, *size), dtype=torch.uint8)


@functools.cache
def stock_yolov8() -> Any:
    MMLogger.get_current_instance().setLevel('WARNING')
    config = get_config('mmyolo::yolov8/yolov8_l_syncbn_fast_8xb16-500e_coco.py')
    config.model.bbox_head.head_module.num_classes = config.model.train_cfg.assigner.num_classes = 8
    return build(config)


@torch.no_grad()
def end_to_end(model: Any, size: tuple[int, int], bf16: bool = False) -> None:
    """From 8-bit pixels to boxes above `predict`'s threshold. With no model, it runs the stock one."""
    model = model or stock_yolov8()
    model.bbox_head.test_cfg.score_thr = 0.3
    image = noise(size)
    sample = DetDataSample(metainfo={'ori_shape': size, 'img_shape': size, 'scale_factor': (1, 1)})
    data = model.data_preprocessor({'inputs': [image], 'data_samples': [sample]})
    with torch.autocast('cpu', enabled=bf16):
        outputs = model(data['inputs'])
    floats = [[level.float() for level in output] for output in outputs]
    model.bbox_head.predict_by_feat(*floats, batch_img_metas=[sample.metainfo])


def fast_mode() -> Rows:
    model = build(ours('damamba/c2f'))
    for contrast in model.bbox_head.head_module.cls_contrasts:
        contrast.logit_scale.fill_(-5)  # Like the stock model's, its random scores then give NMS nothing to do.
    folded, fast = copy.deepcopy(model), copy.deepcopy(model)
    accelerate(folded, bf16=False)
    accelerate(fast)
    # `keep_freed_memory` is ours and cannot be undone, so the default needs a process of its own.
    with multiprocessing.get_context('spawn').Pool(1) as untouched:
        for size in ((SIDE, SIDE), (SIDE, 2 * SIDE)):
            jobs: dict[str, Any] = {
                'Stock YOLOv8-L, as it runs by default': partial(untouched.apply, end_to_end, (None, size)),
                'Stock, with our allocator setting': partial(end_to_end, None, size),
                'Stock, with that and bf16 autocast': partial(end_to_end, None, size, True),
                'DA-Mamba-L, fast mode in fp32': partial(end_to_end, folded, size),
                'DA-Mamba-L, fast mode': partial(end_to_end, fast, size),
            }
            seconds = median_seconds(list(jobs.values()), SECONDS / 2, least=7)
            for name, time in zip(jobs, seconds, strict=True):
                speed = f'{seconds[0] / time:.2f}×'
                yield {'Input': '{} × {}'.format(*size), 'Model': name, 'ms': 1e3 * time, 'Speed': speed}


def onnx() -> Rows:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry('session.force_spinning_stop', '1')  # Its threads would spin in torch's turn.
    for name, side, batches in (
        ('damamba/c2f', SIDE, [1]),
        ('damamba/photo2art', 128, [1, 16]),
        ('dgmamba/pacs', 224, [1, 8]),
    ):
        config = ours(name)
        model = build(config)
        if 'classes' in config:
            config.test_dataloader.dataset.pipeline[1].scale = (128, 128)  # It only shortens the check.
        with tempfile.TemporaryDirectory() as folder:
            meta = {'cfg': config.pretty_text, 'dataset_meta': {'classes': list('abcdefg')}}
            torch.save({'meta': meta, 'state_dict': model.state_dict()}, file := Path(folder, 'model.pth'))
            export(file, file.with_suffix('.onnx'))
            session = onnxruntime.InferenceSession(file.with_suffix('.onnx'), options)
        for batch in batches:
            images = torch.rand(batch, 3, side, side)
            jobs = [partial(model, images), partial(session.run, ['scores'], {'images': images.numpy()})]
            torch_time, onnx_time = median_seconds(jobs, SECONDS / 2, least=5)
            row = {'Config': name, 'Input': f'{batch} × {side} × {side}', 'PyTorch, ms': 1e3 * torch_time}
            yield row | {'ONNX Runtime, ms': 1e3 * onnx_time, 'Ratio': f'{onnx_time / torch_time:.2f}×'}


def pixels() -> Rows:
    for name in ('damamba/c2f', 'dgmamba/pacs'):
        accelerate(model := build(ours(name)))
        for height in (256, 512, 1024):
            job, megapixels = partial(model, torch.rand(1, 3, height, 2 * height)), 2 * height**2 / 1e6
            costs = {'ms a megapixel': 1e3 * median_seconds([job], 1)[0], 'MB a megapixel': peak_bytes(job) / 1e6}
            yield {'Config': name, 'Input': f'{height} × {2 * height}'} | {k: x / megapixels for k, x in costs.items()}


def accuracy(checkpoint: Path) -> Rows:
    trained, images = TrainedModel(checkpoint, 'cpu'), load('art_test')
    accelerate(fast := copy.deepcopy(trained.model))
    for mode, model in (('fp32', trained.model), ('fast', fast)):
        yield {'Mode': mode, 'AP50': ap50(detect(trained, model, images), labels_of(images), len(trained.classes))}


def main() -> None:
    parts = {part.__name__: part for part in (modules, fast_mode, onnx, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', nargs='+', choices=parts, default=parts)
    parser.add_argument(
        '--accuracy', type=Path, metavar='CHECKPOINT', help='instead, score a Photo-Art model in both modes'
    )
    keep_freed_memory()
    MMLogger.get_current_instance().setLevel('WARNING')
    args = parser.parse_args()
    for rows in [accuracy(args.accuracy)] if args.accuracy else (parts[name]() for name in args.only):
        print(tabulate(rows, 'keys', 'github', floatfmt='.2f' if args.accuracy else '.0f'), end='\n\n', flush=True)


if __name__ == '__main__':
    main()
