"""The strong view of a batch. It moves no pixel, so boxes hold for the weak and the strong view alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2


@dataclass
class StrongViews:
    """Colour, blur and erasing for every image, and masking for unlabelled ones, on the model's device.

    Attributes:
        colour: The range of brightness, contrast and saturation; a quarter of it is that of the hue.
        grey, blur, erase: The probability of each.
        mask: The fraction of an unlabelled image's patches that is blanked.
        patches: How many patches span the longer side.
    """

    colour: float = 0.4
    grey: float = 0.2
    blur: float = 0.3
    erase: float = 0.5
    mask: float = 0.25
    patches: int = 16

    def __post_init__(self) -> None:
        for name in ('colour', 'grey', 'blur', 'erase', 'mask'):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f'strong_views.{name} must be from 0 to 1, not {getattr(self, name)}.')
        jitter = v2.ColorJitter(self.colour, self.colour, self.colour, self.colour / 4)
        self._distort = v2.Compose(
            [
                v2.RandomApply([jitter], 0.8),
                v2.RandomGrayscale(self.grey),
                v2.RandomApply([v2.GaussianBlur(5, (0.1, 1.5))], self.blur),
                v2.RandomErasing(self.erase, scale=(0.02, 0.15), value=0.5),
            ]
        )

    @torch.no_grad()
    def __call__(
        self, images: Tensor, content: Sequence[Sequence[float]], unlabelled: Sequence[int], preprocessor: nn.Module
    ) -> Tensor:
        """``images`` are normalised by ``preprocessor``. Only each one's ``content`` box is changed."""
        mean, std = getattr(preprocessor, 'mean', 0.0) / 255, getattr(preprocessor, 'std', 1.0) / 255
        strong = images.clone()
        with torch.autocast(images.device.type, enabled=False):
            for image, box in enumerate(content):
                left, top, right, bottom = map(round, box)
                region = strong[image, :, top:bottom, left:right]
                if min(region.shape[1:]) < 3:  # Too thin to blur.
                    continue
                pixels = self._distort((region.float() * std + mean).clamp(0, 1))
                if image in unlabelled:
                    pixels = pixels.masked_fill(self._mask(*pixels.shape[1:]).to(pixels.device), 0.5)
                region.copy_((pixels - mean) / std)
        return strong

    def _mask(self, height: int, width: int) -> Tensor:
        side = math.ceil(max(height, width) / self.patches)
        coarse = torch.rand(1, 1, math.ceil(height / side), math.ceil(width / side))
        return F.interpolate(coarse, scale_factor=side)[0, :, :height, :width] < self.mask
