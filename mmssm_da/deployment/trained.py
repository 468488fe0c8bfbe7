"""A model and its preprocessing, rebuilt from a checkpoint alone, with no network and no data."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

from mmssm_da.datasets.pipelines import inference_steps
from mmssm_da.models.loading import naming

from .stored_config import read_stored_config

_SETTINGS = ('default_scope', 'model', 'test_dataloader', 'val_dataloader', 'custom_hooks')


class TrainedModel:
    """``model`` is in evaluation mode, with no discriminator or teacher. ``steps`` are its ``inference_steps``."""

    def __init__(self, checkpoint: str | Path, device: str | None = None) -> None:
        self.path = Path(checkpoint)
        stored = _read(self.path)
        with naming(self.path):
            self.config = read_stored_config(stored['meta']['cfg'], _SETTINGS)
            self.steps = inference_steps(self.config)
            with self.scope():
                self.pipeline = Compose(self.steps)
                self.model = build_for_inference(self.config.model)
                try:
                    self.model.load_state_dict(stored['state_dict'])
                except RuntimeError as error:
                    raise ValueError(f'Its weights do not fit its own config: {error}') from None
            named = getattr(self.model, 'classes', None) or stored['meta'].get('dataset_meta', {}).get('classes')
            if not named:
                raise ValueError('It does not name its classes.')
        self.classes = list(named)
        self.detects = hasattr(self.model, 'bbox_head') or hasattr(self.model, 'roi_head')
        try:
            self.device = torch.device(device or ('cuda' if torch.cuda.is_available() else 'cpu'))
            self.model.to(self.device)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f'The device {device!r} cannot be used: {error}') from None

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with DefaultScope.overwrite_default_scope(self.config.get('default_scope') or 'mmdet'):
            yield

    def prepare(self, image: np.ndarray) -> dict:
        """Take a BGR image, as OpenCV decodes it, through the test pipeline."""
        shape = image.shape[:2]
        return self.pipeline({'img': image, 'img_shape': shape, 'ori_shape': shape, 'img_path': None, 'img_id': 0})

    def inputs(self, items: Sequence[dict]) -> dict[str, Any]:
        """Normalised and padded ``inputs``, and their ``data_samples``."""
        return self.model.data_preprocessor(pseudo_collate(items), False)

    @torch.no_grad()
    def predict(self, items: Sequence[dict]) -> list[Any]:
        return self.model(**self.inputs(items), mode='predict')

    def set_score_threshold(self, threshold: float) -> None:
        """Dropping weak boxes before NMS gives the same result as after it, and sooner."""
        head = self.model.roi_head if hasattr(self.model, 'roi_head') else self.model.bbox_head
        head.test_cfg['score_thr'] = threshold


def build_for_inference(config: ConfigDict) -> Any:
    """Build a model with nothing that only training needs, and so with nothing to download."""
    config = _without_initialisation(config)
    if 'objectives' in config:
        config.update(objectives=None, strong_views=None)
    try:
        return revert_sync_batchnorm(MODELS.build(config)).eval()
    except KeyError as error:
        raise ValueError(f'{error.args[0]} In Python, import the module that registers it first.') from None


def _without_initialisation(config: Any) -> Any:
    if isinstance(config, dict):
        kept = {key: _without_initialisation(value) for key, value in config.items() if key != 'init_cfg'}
        if kept.get('pretrained'):
            kept['pretrained'] = False if kept['pretrained'] is True else None
        return ConfigDict(kept)
    return type(config)(map(_without_initialisation, config)) if isinstance(config, list | tuple) else config


def _read(path: Path) -> dict:
    with path.open('rb') as file:
        try:
            stored = torch.load(file, 'cpu', weights_only=True)
        except Exception as error:  # A file that is no checkpoint fails in many ways.
            raise ValueError(f'{path} is damaged, or holds more than weights and plain data.') from error
    if not isinstance(stored, dict) or 'state_dict' not in stored or not stored.get('meta', {}).get('cfg'):
        raise ValueError(f'{path} holds no config. Give a checkpoint that `mim train` wrote.')
    return stored
