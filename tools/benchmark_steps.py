"""Time a training step of the full-size c2f and pacs models in each precision, from random weights and images.

Each row is JSON. With no GPU it rehearses on tiny images, in fp32 and bf16.
"""

import json
import math
from collections.abc import Callable
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData
from mmpretrain.structures import DataSample

import mmssm_da.registry  # noqa: F401
from mmssm_da.measuring import median_seconds, peak_bytes
from mmssm_da.mixing import read_config
from mmssm_da.models.generalization import PatchRefiner

GPU = torch.cuda.is_available()


def make_step(config: Config, batch: int, height: int, width: int, dtype: str = 'float32') -> Callable[[], float]:
    """A whole step, with the optimiser and with patch refining. It returns the loss."""
    device = 'cuda' if GPU else 'cpu'
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = MODELS.build(config.model).to(device).train()
        if hasattr(model, 'bbox_head'):
            model.bbox_head.init_weights()  # Its bias keeps an untrained head from seeing objects everywhere.
        amp = {'type': 'OptimWrapper'} if dtype == 'float32' else {'type': 'AmpOptimWrapper', 'dtype': dtype}
        optimiser = build_optim_wrapper(model, config.optim_wrapper | amp)
    images, loss = torch.rand(batch, 3, height, width, device=device), model.loss
    if 'refining' in config:
        refiner = PatchRefiner(config.refining.layer, config.refining.cam_layer)
        samples: list[Any] = [DataSample(metainfo={'domain': i % 3}).set_gt_label(i % 7) for i in range(batch)]

        def loss(images: torch.Tensor, samples: list) -> dict:
            return refiner.loss(model, model.loss, images, samples)
    else:
        boxes = InstanceData(bboxes=torch.tensor([[0.1, 0.2, 0.6, 0.7]]) * height, labels=torch.tensor([0]))
        shapes = {'img_shape': (height, width), 'batch_input_shape': (height, width)}
        metas = (shapes | {'domain': i % 2, 'labelled': not i % 2} for i in range(batch))
        samples = [DetDataSample(metainfo=meta, gt_instances=boxes) for meta in metas]
    samples = [sample.to(device) for sample in samples]

    def step() -> float:
        with optimiser.optim_context(model):
            total = model.parse_losses(loss(images, samples))[0]
        optimiser.update_params(total)
        return total.item()

    return step


def main() -> None:
    for name, shape in (('damamba/c2f', (4, 640, 1280)), ('dgmamba/pacs', (48, 224, 224))):
        for dtype in ('float32', 'bfloat16', 'float16')[: 2 + GPU]:
            step = make_step(read_config(f'mmssm_da::{name}.py'), *(shape if GPU else (2, 64, 64)), dtype)
            (seconds,) = median_seconds([step], GPU, least=1 + 4 * GPU)
            held = torch.cuda.memory_allocated() if GPU else 0
            row = {'config': name, 'precision': dtype, 'step ms': round(seconds * 1e3)}
            print(json.dumps(row | {'peak MB': round((held + peak_bytes(step, GPU)) / 1e6)}), flush=True)
            if not math.isfinite(step()):
                raise FloatingPointError(f'The loss of {name} is not finite in {dtype}.')
            del step


if __name__ == '__main__':
    main()
