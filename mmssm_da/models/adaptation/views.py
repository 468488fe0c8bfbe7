"""The strong view of a batch. It moves no pixel, so boxes hold for the weak and the strong view alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.transforms import v2


def unit_scale(preprocessor: nn.Module) -> tuple[Tensor | float, Tensor | float]:
    """The mean and the std by which ``preprocessor`` normalises, for pixels from 0 to 1."""
    return getattr(preprocessor, 'mean', 0.0) / 255, getattr(preprocessor, 'std', 1.0) / 255


@dataclass
class StrongViews:
    """Colour, blur and erasing, on the model's device.

    Both domains get the same, or the discriminators would tell them apart by it.

    Attributes:
        colour: The range of brightness, contrast and saturation; a quarter of it is that of the hue.
        grey, blur, erase: The probability of each.
    """

    colour: float = 0.4
    grey: float = 0.2
    blur: float = 0.2
    erase: float = 0.3

    def __post_init__(self) -> None:
        for name in ('colour', 'grey', 'blur', 'erase'):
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
    def __call__(self, images: Tensor, content: Sequence[Sequence[float]], preprocessor: nn.Module) -> Tensor:
        """``images`` are normalised by ``preprocessor``. Only each one's ``content`` box is changed."""
        mean, std = unit_scale(preprocessor)
        strong = images.clone()
        with torch.autocast(images.device.type, enabled=False):
            for image, box in enumerate(content):
                left, top, right, bottom = map(round, box)
                region = strong[image, :, top:bottom, left:right]
                if min(region.shape[1:]) < 3:  # Too thin to blur.
                    continue
                pixels = self._distort((region.float() * std + mean).clamp(0, 1))
                region.copy_((pixels - mean) / std)
        return strong
