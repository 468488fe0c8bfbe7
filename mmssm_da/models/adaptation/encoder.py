"""A frozen pretrained network that describes the target's objects during training."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .views import unit_scale


@dataclass
class FrozenEncoder:
    """One of timm's vision transformers. It is no module, so it is not trained, averaged or saved.

    Attributes:
        name: timm's name for it.
        weights: A file of its weights, in place of the download.
        zoom: It sees the images this many times as large as the detector does.
    """

    name: str = 'vit_small_patch14_dinov2.lvd142m'
    weights: str | None = None
    zoom: float = 1.0

    def __post_init__(self) -> None:
        import timm

        if not 0 < self.zoom <= 4:
            raise ValueError(f'teacher.encoder.zoom must be above 0 and at most 4, not {self.zoom}.')
        if timm.models.split_model_name_tag(self.name)[0] not in timm.list_models(module='vision_transformer'):
            raise ValueError(f"teacher.encoder.name must be one of timm's vision transformers, not {self.name!r}.")
        self.channels: int = self._create(pretrained=False).num_features
        self._model: Any = None

    def load(self, device: torch.device) -> None:
        """Fetch the weights, unless that is done. Testing never needs them."""
        if self._model is not None:
            return
        try:
            model = self._create(pretrained=True)
        except Exception as error:  # A download or a file that is no checkpoint fails in many ways.
            raise ValueError(
                f'The weights of {self.name} could not be read from {self.weights or "Hugging Face"}. '
                f'Set teacher.encoder.weights to a file of them. The cause: {str(error)[:300]}'
            ) from error
        self._model = model.requires_grad_(False).eval().to(device)

    def __call__(self, images: Tensor, preprocessor: nn.Module) -> Tensor:
        """The last map of ``images``, which ``preprocessor`` normalised. It spans their width exactly."""
        mean, std = unit_scale(preprocessor)
        pixels = images.float() * std + mean
        if not preprocessor._channel_conversion:  # Pipelines give BGR.
            pixels = pixels.flip(1)
        mean, std = (pixels.new_tensor(self._model.pretrained_cfg[key])[:, None, None] for key in ('mean', 'std'))
        (height, width), patch = images.shape[2:], self._model.patch_embed.patch_size[1]
        wide = max(round(width * self.zoom / patch), 1) * patch
        pixels = F.interpolate(pixels, (max(round(height * wide / width), 1), wide), mode='bilinear', antialias=True)
        return self._model.forward_intermediates((pixels - mean) / std, 1, norm=True, intermediates_only=True)[0]

    def _create(self, pretrained: bool) -> Any:
        import timm

        source = {'file': self.weights, 'custom_load': False} if self.weights else None
        with torch.random.fork_rng(devices=[]):  # The run's random numbers must not shift.
            return timm.create_model(
                self.name, pretrained, pretrained_cfg_overlay=source, dynamic_img_size=True, dynamic_img_pad=True
            )
