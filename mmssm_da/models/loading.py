"""Finding published checkpoints by name, and refusing weights that do not fit."""

import contextlib
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from mmengine.runner import CheckpointLoader
from torch import Tensor


def register_published(locations: Mapping[str, str]) -> None:
    """Let each name stand for its location wherever mmengine takes a checkpoint."""

    def load(name: str, map_location: Any) -> dict:
        try:
            if locations[name].startswith('https://'):  # mmengine would turn `weights_only` off.
                return torch.hub.load_state_dict_from_url(locations[name], map_location=map_location, weights_only=True)
            return CheckpointLoader.load_checkpoint(locations[name], map_location)
        except OSError as error:
            raise OSError(
                f'{name} could not be downloaded from {locations[name]}. Fetch that file on another machine, '
                'and set `pretrained` in the config to its path.'
            ) from error

    CheckpointLoader.register_scheme([re.escape(name) + '$' for name in locations], load)


@CheckpointLoader.register_scheme('hf://')
def _load_from_hugging_face(location: str, map_location: Any) -> dict:
    """Load ``hf://owner/repository/file``."""
    from huggingface_hub import hf_hub_download

    owner, repository, file = location.removeprefix('hf://').split('/', 2)
    return CheckpointLoader.load_checkpoint(hf_hub_download(f'{owner}/{repository}', file), map_location)


def read_weights(location: str) -> dict[str, Tensor]:
    """The state dict of a checkpoint, given by name, path or URL."""
    try:
        checkpoint = CheckpointLoader.load_checkpoint(str(location), 'cpu')
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f'{location} is damaged, or holds more than weights and plain data: {error}') from error
    weights = checkpoint.get('state_dict', checkpoint.get('model', checkpoint))
    return {key.removeprefix('module.'): value for key, value in weights.items()}


@contextlib.contextmanager
def naming(location: object) -> Iterator[None]:
    """Put the checkpoint's location in front of any complaint about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f'{location}: {error}') from None


def expect_same_weights(
    model: Mapping[str, Tensor], checkpoint: Mapping[str, Tensor], hint: str = '', optional: Collection[str] = ()
) -> None:
    """Raise unless ``checkpoint`` has the keys and shapes of ``model``. It may lack the ``optional`` keys."""
    # Counters and text embeddings are not learnt.
    missing = [
        key
        for key in model
        if key not in checkpoint and key not in optional and not key.endswith(('num_batches_tracked', '.vectors'))
    ]
    unexpected = [key for key in checkpoint if key not in model]
    reshaped = [
        f'{key} is {tuple(value.shape)}, not {tuple(model[key].shape)}'
        for key, value in checkpoint.items()
        if key in model and value.shape != model[key].shape
    ]
    problems = {'missing': missing, 'unexpected': unexpected, 'of another shape': reshaped}
    if summary := '; '.join(f'{len(keys)} {kind} (first: {keys[0]})' for kind, keys in problems.items() if keys):
        raise ValueError(f'The checkpoint does not fit the model. {hint} Tensors: {summary}.'.replace('  ', ' '))
