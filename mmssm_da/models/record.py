"""What a model's weights mean, kept inside its state dict so that every way of loading can check it."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 1
RECORD_KEY = '_extra_state'  # torch's name for what `get_extra_state` returns


def encode_record(**fields: Any) -> Tensor:
    """JSON as a tensor of bytes, since mmengine expects nothing but tensors in a state dict."""
    text = json.dumps({'format_version': FORMAT_VERSION, **fields})
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def decode_record(stored: Tensor) -> dict[str, Any]:
    record = json.loads(bytes(stored.tolist()))
    if record['format_version'] > FORMAT_VERSION:
        raise ValueError(
            f'The checkpoint has format version {record["format_version"]}, but this mmssm_da reads up to '
            f'{FORMAT_VERSION}. Upgrade mmssm_da.'
        )
    return record


def expect_same_record(model: Mapping[str, Any], checkpoint: Mapping[str, Any], way_out: str) -> None:
    """Raise if a label would mean one thing to the weights and another to the config."""
    for field in ('classes', 'prompts'):
        if field in model and checkpoint.get(field) != model[field]:
            raise ValueError(
                f'The checkpoint was trained with the {field} {checkpoint.get(field)}, but the config has '
                f'{model[field]}. Use the same {field} in the same order. {way_out}'
            )
