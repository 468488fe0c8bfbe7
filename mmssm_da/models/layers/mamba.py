"""The Mamba layer, on sequences and on images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmssm_da.ops import scan_routes, selective_scan

from .pixel_linear import PixelLinear, pixel_linear


@torch.no_grad()
def init_ssm(step_weight: Tensor, step_bias: Tensor, A_log: Tensor, D: Tensor) -> None:
    """Mamba's initial values: steps log-uniform in [0.001, 0.1], A = -(1, ..., state) and D = 1."""
    bound = step_weight.shape[-1] ** -0.5
    step_weight.uniform_(-bound, bound)
    step = step_bias.uniform_(math.log(0.001), math.log(0.1)).exp()
    step_bias.copy_(step.expm1().log())  # The inverse of softplus.
    A_log.copy_(torch.arange(1, A_log.shape[-1] + 1).log())
    D.fill_(1)


class Mamba(nn.Module):
    """DA-Mamba, Eqs. 5-7, on (batch, length, d_model). Arguments and state-dict keys are mamba-ssm's."""

    undecayed = ('A_log', 'D', 'dt_proj.bias')

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: int = 2,
        dt_rank: int | None = None,
        conv_bias: bool = True,
        bias: bool = False,
    ) -> None:
        super().__init__()
        inner, rank = expand * d_model, dt_rank or math.ceil(d_model / 16)
        self.split = [rank, d_state, d_state]
        self.in_proj = PixelLinear(d_model, 2 * inner, bias=bias)
        self.conv1d = nn.Conv1d(inner, inner, d_conv, groups=inner, bias=conv_bias)
        self.x_proj = PixelLinear(inner, sum(self.split), bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        self.A_log = nn.Parameter(torch.empty(inner, d_state))
        self.D = nn.Parameter(torch.empty(inner))
        self.out_proj = PixelLinear(inner, d_model, bias=bias)
        self.init_weights()

    def init_weights(self) -> None:
        init_ssm(self.dt_proj.weight, self.dt_proj.bias, self.A_log, self.D)

    def forward(self, tokens: Tensor) -> Tensor:
        # Two products rather than one, so that neither half has to be copied to be contiguous.
        biases = (None, None) if self.in_proj.bias is None else self.in_proj.bias.chunk(2)
        signal, gate = map(pixel_linear, (tokens, tokens), self.in_proj.weight.chunk(2), biases)
        signal = F.silu(self._causal_conv(signal))
        low_rank_step, B, C = self.x_proj(signal).split(self.split, dim=-1)
        delta = F.linear(low_rank_step, self.dt_proj.weight)
        A = -self.A_log.float().exp()
        scanned = selective_scan(signal.mT, delta.mT, A, B.mT, C.mT, self.D, gate.mT, self.dt_proj.bias, True)
        return self.out_proj(scanned.mT)

    def _causal_conv(self, signal: Tensor) -> Tensor:
        """Convolve as an image one pixel wide, since only 2-D convolutions can stay channels-last."""
        conv = self.conv1d
        image, padding = signal[:, None].permute(0, 3, 1, 2), (0, conv.kernel_size[0] - 1)
        both_sides = F.conv2d(image, conv.weight[:, :, None], conv.bias, padding=padding, groups=conv.groups)
        return both_sides.squeeze(2).mT[:, : signal.shape[1]]


class ImageMamba(nn.Module):
    """A normalised Mamba layer on (batch, height, width, channels), averaged over 1, 2 or 4 directions."""

    def __init__(self, channels: int, directions: int = 1, d_state: int = 16, expand: int = 2) -> None:
        super().__init__()
        scan_routes(1, 1, directions)  # Refuses other numbers now, not at the first step.
        self.directions = directions
        self.norm = nn.LayerNorm(channels)
        self.mamba = Mamba(channels, d_state=d_state, expand=expand)

    def init_weights(self) -> None:
        self.mamba.init_weights()

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = self.norm(pixels).flatten(1, 2)
        if self.directions == 1:
            return self.mamba(tokens).unflatten(1, pixels.shape[1:3])
        # The causal convolution follows the route too, so each direction needs its own sequence.
        routes = scan_routes(pixels.shape[1], pixels.shape[2], self.directions, pixels.device)
        outputs = self.mamba(tokens[:, routes].flatten(0, 1)).unflatten(0, (-1, self.directions))
        in_pixel_order = outputs.take_along_dim(routes.argsort(1)[None, :, :, None], dim=2)
        return in_pixel_order.mean(1).unflatten(1, pixels.shape[1:3])
