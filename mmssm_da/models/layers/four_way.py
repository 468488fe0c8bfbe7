"""VMamba's mixer, with DGMamba's Hidden State Suppressing."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmssm_da.ops import four_way_scan, scan_routes

from .mamba import init_ssm
from .pixel_linear import PixelLinear, pixel_linear


class HSS(NamedTuple):
    """Which hidden states to suppress (DGMamba, Eq. 3).

    Attributes:
        rule: 'paper' scores each token, channel and state by its decay exp(step A), inside the scan.
            'released' is the authors' code: one score for each token, summed over the channels.
        alpha: A state is read out multiplied by its score where that is below this.
        hard: Multiply by 0 instead, which the paper calls Hidden State Masking.
    """

    rule: str = 'paper'
    alpha: float = 0.25
    hard: bool = False


class FourWayMixer(nn.Module):
    """SS2D on (B, H, W, C), with the official state-dict keys. ``suppressed`` is the last pass's fraction."""

    undecayed = ('A_logs', 'Ds', 'dt_projs_bias')

    def __init__(self, channels: int, d_state: int, ratio: float, gate: bool, conv_bias: bool, hss: HSS | None) -> None:
        super().__init__()
        if hss and (hss.rule not in ('paper', 'released') or (hss.rule == 'paper' and not 0 <= hss.alpha < 1)):
            raise ValueError(f"HSS needs rule='paper' with 0 <= alpha < 1, or rule='released', not {hss}.")
        inner, rank = int(ratio * channels), math.ceil(channels / 16)
        self.split, self.gate, self.hss = [rank, d_state, d_state], gate, hss
        self.suppressed = torch.zeros(())
        self.in_proj = nn.Linear(channels, 2 * inner if gate else inner, bias=False)
        self.conv2d = nn.Conv2d(inner, inner, 3, padding=1, groups=inner, bias=conv_bias)
        self.x_proj_weight = nn.Parameter(torch.empty(4, sum(self.split), inner))
        self.dt_projs_weight = nn.Parameter(torch.empty(4, inner, rank))
        self.dt_projs_bias = nn.Parameter(torch.empty(4, inner))
        self.A_logs = nn.Parameter(torch.empty(4 * inner, d_state))
        self.Ds = nn.Parameter(torch.empty(4 * inner))
        self.out_norm = nn.LayerNorm(inner)
        self.out_proj = PixelLinear(inner, channels, bias=False)
        self.score = _ReleasedScore() if hss and hss.rule == 'released' else None
        nn.init.uniform_(self.x_proj_weight, -(inner**-0.5), inner**-0.5)
        init_ssm(self.dt_projs_weight, self.dt_projs_bias, self.A_logs, self.Ds)

    def forward(self, pixels: Tensor) -> Tensor:
        # Two products rather than one, so that neither half has to be copied to be contiguous.
        signal, *gate = (pixel_linear(pixels, weight) for weight in self.in_proj.weight.chunk(2 if self.gate else 1))
        u = F.silu(self.conv2d(signal.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        low_rank_step, B, C = (
            pixel_linear(u, self.x_proj_weight.flatten(0, 1)).unflatten(-1, (4, -1)).split(self.split, -1)
        )
        y = self.out_norm(self._scan(u, low_rank_step, B, C))
        return self.out_proj(y * F.silu(gate[0]) if gate else y)

    def _scan(self, u: Tensor, low_rank_step: Tensor, B: Tensor, C: Tensor) -> Tensor:
        A, bias = -self.A_logs.float().exp(), self.dt_projs_bias.flatten()

        def scan(C: Tensor, alpha: float = 0.0, hard: bool = False) -> tuple[Tensor, Tensor]:
            weight = self.dt_projs_weight
            return four_way_scan(u, low_rank_step, A, B, C, self.Ds, bias, step_weight=weight, alpha=alpha, hard=hard)

        _, alpha, hard = self.hss or HSS(alpha=0.0)
        if self.score is None:
            y, self.suppressed = scan(C, alpha, hard)
            return y
        routes = scan_routes(u.shape[1], u.shape[2], 4, u.device)
        scores = self.score(low_rank_step, self.dt_projs_weight, A, routes)
        self.suppressed = (scores < alpha).float().mean()
        # The multiplier of step t goes to the pixel that each route visits at step t.
        multipliers = torch.where(scores < alpha, scores * (not hard), 1.0)[:, routes.argsort(1).T]
        return scan(C * multipliers.view_as(C))[0]


class _ReleasedScore(nn.Module):
    """(B, steps, state): the raw step size times A, summed over the channels of all four routes at each step."""

    def forward(self, low_rank_step: Tensor, step_weight: Tensor, A: Tensor, routes: Tensor) -> Tensor:
        with torch.autocast(A.device.type, enabled=False):
            weights = step_weight.float().mT @ A.unflatten(0, (4, -1))  # Sums over channels first, which is cheaper.
            by_pixel = torch.einsum('blkr,krn->blkn', low_rank_step.flatten(1, 2).float(), weights)
        return by_pixel.take_along_dim(routes.T[None, :, :, None], dim=1).sum(2)
