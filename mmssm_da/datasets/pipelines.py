"""What a config says about its test pipeline."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import ConfigDict


def nominal_size(steps: Sequence[ConfigDict]) -> tuple[int, int]:
    """The width and height that a test pipeline aims at."""
    sizes = (step[key] for step in reversed(steps) for key in ('crop_size', 'scale') if step.get(key))
    size = next(sizes, 640)
    return (size, size) if isinstance(size, int) else tuple(size)


def inference_steps(config: Any) -> list[ConfigDict]:
    """The test pipeline, without the transforms that read files."""
    dataset = (config.get('test_dataloader') or config.get('val_dataloader') or {}).get('dataset', {})
    while dataset and 'pipeline' not in dataset:
        dataset = dataset.get('dataset') or dataset.get('datasets', [{}])[0]
    if not dataset or 'model' not in config:
        raise ValueError('The config has no model or no test pipeline.')
    return [step for step in dataset['pipeline'] if not step['type'].rpartition('.')[2].startswith('Load')]
