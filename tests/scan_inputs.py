"""Random arguments for the scans, and their comparison with the reference."""

import torch
from helpers import relative_error

from mmssm_da.ops import selective_scan_reference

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


def assert_close(scan, reference, inputs, device='cpu', gradient_error=1e-4, **options):
    ours = {name: x.detach().to(device).requires_grad_() for name, x in inputs.items()}
    exact = {name: x.detach().double().requires_grad_() for name, x in inputs.items()}
    y, expected = scan(**ours, **options), reference(**exact, **options)
    assert relative_error(y, expected) <= 1e-5
    d_y = torch.randn_like(y)
    y.backward(d_y)
    expected.backward(d_y.cpu().double())
    for name in inputs:
        assert relative_error(ours[name].grad, exact[name].grad) <= gradient_error, name


def four_way_reference(u, delta, A, B, C, D, delta_bias, **options):
    """Reorder, scan and restore each route on its own."""
    total, dim = 0, u.shape[3]
    by_rows = torch.arange(u.shape[1] * u.shape[2])
    by_columns = by_rows.view(u.shape[1:3]).T.flatten()
    for k, order in enumerate([by_rows, by_columns, by_rows.flip(0), by_columns.flip(0)]):
        u_k, delta_k, B_k, C_k = (
            x.flatten(1, 2)[:, order].mT for x in (u, delta[..., k, :], B[..., k, :], C[..., k, :])
        )
        rows = slice(k * dim, (k + 1) * dim)
        y = selective_scan_reference(u_k, delta_k, A[rows], B_k, C_k, D[rows], None, delta_bias[rows], True, **options)
        total = total + y.mT[:, order.argsort()]
    return total.view(u.shape)


def four_way_inputs(batch, height, width, dim, state):
    shapes = dict(u=[dim], delta=[4, dim], B=[4, state], C=[4, state])
    inputs = {name: torch.randn(batch, height, width, *shape) for name, shape in shapes.items()}
    return inputs | dict(A=-4 * torch.rand(4 * dim, state), D=torch.randn(4 * dim), delta_bias=torch.randn(4 * dim))
