"""Per-pixel domain discriminators behind gradient reversal."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..layers import reverse_gradient


@MODELS.register_module()
class DomainAdversarialLoss(nn.Module):
    """DA-Mamba, Eqs. 14, 15 and 17: the squared error of a domain guess at each pixel, summed over levels.

    It is averaged over each image's pixels and then over each domain's images, so that its scale does not
    depend on the batch or on the number of processes.

    Args:
        in_channels: The width of each level.
        loss_weight: The paper's lambda.
    """

    def __init__(self, in_channels: Sequence[int], loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.discriminators = nn.ModuleList(_discriminator(channels) for channels in in_channels)

    def forward(
        self, features: Sequence[Tensor], is_target: Tensor, masks: Sequence[Tensor], reversal: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the discriminators' accuracy with both domains weighted equally.

        Args:
            features: (B, C, H, W) for each level.
            is_target: (B,) booleans.
            masks: (B, H, W) booleans for each level. Only these pixels are read.
            reversal: The gradient that reaches ``features`` is multiplied by minus this.
        """
        domains = torch.stack([~is_target, is_target]).float()
        loss, right, seen = domains.new_zeros(()), domains.new_zeros(2), domains.new_zeros(2)
        image_weights = 1 / domains.sum(1)[is_target.long()]
        for discriminator, level, mask in zip(self.discriminators, features, masks, strict=True):
            (places,) = mask.flatten().nonzero(as_tuple=True)
            pixels = level.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places)
            image = places // mask[0].numel()
            error = discriminator(reverse_gradient(pixels, reversal))[:, 0].float() - domains[1, image]
            loss = loss + (error.square() * (image_weights / mask.sum((1, 2)).clamp(min=1))[image]).sum()
            right = right + (domains[:, image] * (error * (1 - 2 * domains[1, image]) < 0.5)).sum(1)
            seen = seen + domains[:, image].sum(1)
        # A domain with no pixels counts as chance.
        accuracy = torch.where(seen > 0, right / seen.clamp(min=1), 0.5).mean()
        return self.loss_weight * loss, accuracy


def _discriminator(channels: int) -> nn.Module:
    """Three 1x1 convolutions, as linear layers on the masked pixels alone.

    A final sigmoid would saturate under the squared error, and a discriminator that is confidently wrong would
    stop learning. The norm bounds the output instead, so that features cannot win by growing.
    """
    hidden = max(channels // 2, 2)
    guess = nn.Linear(hidden, 1)
    nn.init.normal_(guess.weight, std=0.01)
    nn.init.constant_(guess.bias, 0.5)
    return nn.Sequential(
        nn.Linear(channels, channels),
        nn.LeakyReLU(0.1, inplace=True),
        nn.Linear(channels, hidden),
        nn.LayerNorm(hidden),
        nn.LeakyReLU(0.1, inplace=True),
        guess,
    )
