"""``mmssm-da profile``: what a config's model costs at inference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import DefaultScope
from torch.utils.flop_counter import FlopCounterMode

from mmssm_da.datasets.pipelines import inference_steps, nominal_size
from mmssm_da.deployment.fast import accelerate
from mmssm_da.deployment.trained import build_for_inference
from mmssm_da.engine.memory import keep_freed_memory
from mmssm_da.experiments.tables import Table, render
from mmssm_da.measuring import median_seconds, peak_bytes
from mmssm_da.mixing import read_config
from mmssm_da.models.layers import TextEmbeddings

_HEADER = ['Config', 'Input', 'Parameters, M', 'Multiply-adds, G', 'Of them in scans', 'Latency, ms', 'Peak memory, MB']


def profile(
    configs: Sequence[Path],
    size: Sequence[int] | None = None,
    batch: int = 1,
    fast: bool = False,
    cfg_options: Sequence[str] = (),
    form: str = 'markdown',
) -> str:
    """A table with a row for each config, from random weights. It needs no data and no network.

    Args:
        size: Width and height; by default those of the test pipeline.
        fast: Time the mode that ``predict`` uses. Parameters and multiply-adds are still the plain model's.
    """
    if batch < 1 or (size and min(size) < 32):
        raise ValueError('The batch must be at least 1, and each side at least 32 pixels.')
    keep_freed_memory()
    device = torch.device('cuda' if torch.cuda.is_available() else 'cpu')
    rows = [_row(Path(path), read_config(path, cfg_options), size, batch, fast, device) for path in configs]
    hardware = torch.cuda.get_device_name() if device.type == 'cuda' else f'{torch.get_num_threads()} CPU threads'
    mode = "predict's mode" if fast else 'fp32'
    return render(Table(f'One forward pass in {mode} on {hardware}, without NMS', _HEADER, rows), form)


@torch.no_grad()
def _row(
    path: Path, config: Any, size: Sequence[int] | None, batch: int, fast: bool, device: torch.device
) -> list[str]:
    with DefaultScope.overwrite_default_scope(config.get('default_scope') or 'mmdet'):
        model = build_for_inference(config.model)
    for text in (module for module in model.modules() if isinstance(module, TextEmbeddings)):
        text.fill(torch.randn_like(text.vectors))
    model.requires_grad_(False).to(device)
    divisor = getattr(model.data_preprocessor, 'pad_size_divisor', 1)
    width, height = (side + -side % divisor for side in size or nominal_size(inference_steps(config)))
    images, samples = torch.rand(batch, 3, height, width, device=device), None
    if hasattr(model, 'roi_head'):
        from mmdet.structures import DetDataSample

        samples = [DetDataSample(metainfo={'img_shape': (height, width)}) for _ in images]

    def job() -> object:
        return model(images, samples)

    parameters = sum(parameter.numel() for parameter in model.parameters())
    with FlopCounterMode(display=False) as counter:
        job()
    flops = counter.get_flop_counts()['Global']
    in_scans = sum(count for op, count in flops.items() if str(op).startswith('mmssm_da.'))
    if fast:
        accelerate(model)
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    (seconds,) = median_seconds([job], 1.0)
    memory = weights + images.nbytes + peak_bytes(job, device.type == 'cuda')
    counts = (f'{count:.2f}' for count in (parameters / 1e6, sum(flops.values()) / 2e9, in_scans / 2e9))
    return [path.stem, f'{batch} × {height} × {width}', *counts, f'{seconds * 1e3:.1f}', f'{memory / 1e6:.0f}']
