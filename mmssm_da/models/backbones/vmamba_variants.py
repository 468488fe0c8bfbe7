"""The ten published VMamba models, and the names in their checkpoints."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor


class Arch(NamedTuple):
    """The defaults are those of the model that DGMamba uses."""

    width: int = 96
    depths: Sequence[int] = (2, 2, 4, 2)
    d_state: int = 1
    ssm_ratio: float = 2.0
    gate: bool = True
    drop_path_rate: float = 0.2
    v0: bool = False  # a 4x4 stem, patch merging, a bias in the depthwise convolution, and no MLP


_RELEASE = 'https://github.com/MzeroMiko/VMamba/releases/download/%23{}/{}.pth'.format
_TABLE = {
    'v0_tiny': (Arch(96, (2, 2, 9, 2), 16, 2, True, 0.2, True), 'v0cls', 'vssmtiny_dp01_ckpt_epoch_292'),
    'v0_small': (Arch(96, (2, 2, 27, 2), 16, 2, True, 0.3, True), 'v0cls', 'vssmsmall_dp03_ckpt_epoch_238'),
    'v0_base': (Arch(128, (2, 2, 27, 2), 16, 2, True, 0.6, True), 'v0cls', 'vssmbase_dp06_ckpt_epoch_241'),
    '0220_tiny': (Arch(96, (2, 2, 4, 2), 1, 2, True, 0.2), '20240220', 'vssmtiny_dp02_ckpt_epoch_258'),
    's2l5_tiny': (Arch(96, (2, 2, 5, 2), 1, 2, False, 0.2), 'v2cls', 'vssm_tiny_0230_ckpt_epoch_262'),
    's2l15_small': (Arch(96, (2, 2, 15, 2), 1, 2, False, 0.3), 'v2cls', 'vssm_small_0229_ckpt_epoch_222'),
    's2l15_base': (Arch(128, (2, 2, 15, 2), 1, 2, False, 0.6), 'v2cls', 'vssm_base_0229_ckpt_epoch_237'),
    's1l8_tiny': (Arch(96, (2, 2, 8, 2), 1, 1, False, 0.2), 'v2cls', 'vssm1_tiny_0230s_ckpt_epoch_264'),
    's1l20_small': (Arch(96, (2, 2, 20, 2), 1, 1, False, 0.3), 'v2cls', 'vssm1_small_0229s_ckpt_epoch_240'),
    's1l20_base': (Arch(128, (2, 2, 20, 2), 1, 1, False, 0.5), 'v2cls', 'vssm1_base_0229s_ckpt_epoch_225'),
}
VARIANTS = {name: arch for name, (arch, _, _) in _TABLE.items()}
PUBLISHED = {f'vmamba_{name}': _RELEASE(tag, file) for name, (_, tag, file) in _TABLE.items()}

_RENAMES = {
    r'^patch_embed\.proj\.': 'patch_embed.0.',
    r'^patch_embed\.norm\.': 'patch_embed.2.',
    r'\.ln_1\.': '.norm.',
    r'\.self_attention\.': '.op.',
    r'^(classifier\.)?norm\.': 'outnorm3.',
    r'^(classifier\.)?head\.(?=weight|bias)': 'head.fc.',
}


def convert(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give the tensors of an official checkpoint the names of ``VMamba``, and of a classifier's ``head.fc``."""
    converted = {}
    for key, value in weights.items():
        for pattern, name in _RENAMES.items():
            key = re.sub(pattern, name, key)
        # The official channels-first layers store a linear weight as a 1x1 convolution.
        converted[key] = value.flatten(1) if value.shape[2:] == (1, 1) else value
    return converted


def identify(weights: Mapping[str, Tensor]) -> str | None:
    """The name of the published variant that has these converted weights."""
    mixer = 'layers.0.blocks.0.op.'
    if f'{mixer}in_proj.weight' not in weights or f'{mixer}A_logs' not in weights:
        return None
    (projected, width), (rows, d_state) = weights[f'{mixer}in_proj.weight'].shape, weights[f'{mixer}A_logs'].shape
    depths = tuple(
        sum(key.startswith(f'layers.{stage}.') and key.endswith('.A_logs') for key in weights) for stage in range(4)
    )
    found = (width, depths, d_state, rows / 4 / width, 2 * projected == rows)
    return next((name for name, arch in VARIANTS.items() if arch[:5] == found), None)
