"""Random arguments for ``selective_scan``."""

import torch

LAYOUTS = {
    'channels_first': lambda x: x,
    'channels_last': lambda x: x.movedim(-1, 1).contiguous().movedim(1, -1),
    'strided': lambda x: x.repeat_interleave(2, -1).repeat_interleave(2, -2)[..., ::2, ::2],
}


def make_inputs(batch=2, dim=20, length=37, state=5, groups=None, layout='channels_first'):
    lay, matrix = LAYOUTS[layout], (batch, state, length) if groups is None else (batch, groups, state, length)
    u, delta, z = (lay(torch.randn(batch, dim, length)) for _ in range(3))
    A = -torch.rand(dim, state).mul(4).sub(2).exp()
    return dict(
        u=u,
        delta=delta,
        A=A,
        B=lay(torch.randn(matrix)),
        C=lay(torch.randn(matrix)),
        D=torch.randn(dim),
        z=z,
        delta_bias=torch.randn(dim) - 3,
    )
