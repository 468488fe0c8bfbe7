"""Every back end against the float64 reference."""

import math

import pytest
import torch
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st
from scan_inputs import LAYOUTS, assert_close, four_way_inputs, four_way_reference, make_inputs

from mmssm_da.ops import chunked, four_way_scan, scan_routes, selective_scan, selective_scan_reference


@pytest.fixture(params=['numba', 'chunked'])
def backend(request, monkeypatch):
    if request.param == 'chunked':
        monkeypatch.setenv('MMSSM_DA_SCAN', 'pytorch')
        monkeypatch.setattr(chunked, 'CHUNK_ELEMENTS', 5000)


def test_reference_by_hand():
    ones = torch.ones(1, 1, 3)
    u, A = torch.tensor([[[1.0, 2.0, 4.0]]]), torch.tensor([[math.log(0.5)]])
    assert selective_scan_reference(u, ones, A, ones, 2 * ones, D=torch.tensor([10.0])).tolist() == [[[12, 25, 50.5]]]


@pytest.mark.parametrize('layout', LAYOUTS)
@pytest.mark.parametrize(
    'shape',
    [
        (1, 1, 1, 1),
        (2, 16, 63, 16),
        (1, 50, 500, 3),
        (3, 48, 33, 17, 3),
        (2, 64, 97, 4, 2),
        (1, 17, 40, 256),
        (1, 272, 65, 2),
    ],
)
def test_output_and_gradients(backend, shape, layout):
    assert_close(selective_scan, selective_scan_reference, make_inputs(*shape, layout=layout), delta_softplus=True)


@given(
    st.integers(1, 3), st.integers(1, 40), st.integers(1, 100), st.integers(1, 20), st.integers(1, 3),
    st.sampled_from(list(LAYOUTS)), st.sets(st.sampled_from(['D', 'z', 'delta_bias'])), st.booleans(),
)  # fmt: skip
def test_any_shape_and_options(batch, channels, length, state, groups, layout, absent, softplus):
    torch.manual_seed(0)
    inputs = make_inputs(batch, channels * groups, length, state, groups, layout)
    if not softplus:
        inputs |= {'delta': inputs['delta'].abs(), 'delta_bias': inputs['delta_bias'].abs()}
    inputs = {name: x for name, x in inputs.items() if name not in absent}
    assert_close(selective_scan, selective_scan_reference, inputs, delta_softplus=softplus)


def test_long_sequence_with_slow_decay():
    inputs = make_inputs(1, 16, 8000, 2)
    inputs |= {'delta_bias': torch.full((16,), -7.0), 'A': -torch.rand(16, 2)}
    assert_close(selective_scan, selective_scan_reference, inputs, delta_softplus=True)


@pytest.mark.parametrize('scale', [40, 1e-3])
def test_extreme_steps(scale):
    inputs = make_inputs()
    assert_close(
        selective_scan, selective_scan_reference, inputs | {'delta': inputs['delta'] * scale}, delta_softplus=True
    )


def test_growing_state():
    inputs = make_inputs(length=12)
    assert_close(selective_scan, selective_scan_reference, inputs | {'A': -inputs['A'] / 4}, delta_softplus=True)


def test_constant_and_differently_grouped_matrices(backend):
    inputs = make_inputs(dim=12, groups=2)
    assert_close(selective_scan, selective_scan_reference, inputs | {'B': torch.randn(12, 5)}, delta_softplus=True)
    assert_close(
        selective_scan, selective_scan_reference, inputs | {'C': torch.randn(2, 3, 5, 37)}, delta_softplus=True
    )


def test_last_state():
    inputs = make_inputs(groups=2)
    y, state = selective_scan(**inputs, delta_softplus=True, return_last_state=True)
    assert torch.equal(y, selective_scan(**inputs, delta_softplus=True))
    for n in range(5):
        only_n = {'C': torch.eye(5)[n, :, None].expand(2, 5, 37), 'D': None, 'z': None}
        assert (
            relative_error(state[..., n], selective_scan_reference(**inputs | only_n, delta_softplus=True)[..., -1])
            < 1e-5
        )


def test_float64_is_exact_and_twice_differentiable():
    inputs = {name: x.double().requires_grad_() for name, x in make_inputs(1, 2, 5, 2).items()}
    assert (
        relative_error(selective_scan(*inputs.values(), True), selective_scan_reference(*inputs.values(), True)) < 1e-14
    )
    assert torch.autograd.gradgradcheck(lambda *args: selective_scan(*args, True), tuple(inputs.values()))


@pytest.mark.parametrize('name', ['u', 'delta', 'A', 'B'])
def test_nan_is_not_swallowed(name):
    inputs = make_inputs()
    inputs[name].view(-1)[0] = math.nan
    assert selective_scan(**inputs, delta_softplus=True)[0, 0].isnan().all()


@pytest.mark.parametrize('suppression', [{}, {'alpha': 0.25}, {'alpha': 0.4, 'hard': True}])
@pytest.mark.parametrize('shape', [(1, 1, 1, 3, 1), (2, 7, 9, 32, 1), (1, 13, 5, 21, 16), (1, 1, 40, 16, 2)])
def test_four_way(backend, shape, suppression):
    assert_close(lambda **args: four_way_scan(**args)[0], four_way_reference, four_way_inputs(*shape), **suppression)


@pytest.mark.parametrize(('shape', 'rank'), [((1, 1, 1, 3, 1), 1), ((2, 7, 9, 32, 1), 6), ((1, 13, 5, 150, 3), 41)])
def test_four_way_with_the_step_projected_inside(backend, shape, rank):
    def reference(delta, step_weight, **others):
        return four_way_reference(delta=torch.einsum('bhwkr,kdr->bhwkd', delta, step_weight), **others)

    low_rank = dict(delta=torch.randn(*shape[:3], 4, rank), step_weight=torch.randn(4, shape[3], rank) / rank**0.5)
    assert_close(lambda **args: four_way_scan(**args)[0], reference, four_way_inputs(*shape) | low_rank)


def test_suppressed_fraction(backend):
    inputs = four_way_inputs(2, 7, 9, 21, 3)
    step = torch.nn.functional.softplus(inputs['delta'].flatten(3) + inputs['delta_bias'])
    expected = ((step[..., None] * inputs['A']).exp() <= 0.25).float().mean().item()
    assert 0.1 < expected < 0.9
    assert four_way_scan(**inputs, alpha=0.25)[1].item() == pytest.approx(expected, abs=1e-4)
    # Decays that underflow to 0 must not count as at most alpha = 0.
    assert four_way_scan(**inputs | {'A': inputs['A'] * 1e4}, alpha=0.0)[1] == 0


def test_two_routes_are_forwards_and_backwards():
    assert scan_routes(2, 2, 2).tolist() == [[0, 1, 2, 3], [3, 2, 1, 0]]


@pytest.mark.parametrize(
    ('change', 'error', 'message'),
    [
        ({'u': torch.zeros(20, 37)}, ValueError, r'u must have shape \(batch, dim, length\)'),
        ({'delta': torch.zeros(2, 20, 36)}, ValueError, r'delta must have shape \(2, 20, 37\)'),
        ({'A': torch.zeros(19, 5)}, ValueError, 'A must have shape'),
        ({'B': torch.zeros(2, 37, 5)}, ValueError, r'B must have shape \(2, 5, 37\)'),
        ({'C': torch.zeros(1, 5, 37)}, ValueError, 'C must have shape'),
        ({'B': torch.zeros(2, 3, 5, 37)}, ValueError, '3 groups, which do not divide'),
        ({'D': torch.zeros(21)}, ValueError, 'D must have shape'),
        ({'z': torch.zeros(2, 20, 1)}, ValueError, 'z must have shape'),
        ({'delta_bias': torch.zeros(1)}, ValueError, 'delta_bias must have shape'),
        ({'u': torch.zeros(2, 20, 37, dtype=torch.long)}, TypeError, 'u must be float16'),
        ({'A': torch.zeros(20, 5, dtype=torch.cfloat)}, TypeError, 'A must be float16'),
        ({'D': torch.zeros(20, device='meta')}, ValueError, 'D is on meta'),
        (make_inputs(state=257), ValueError, 'from 1 to 256'),
        (make_inputs(length=0), ValueError, 'at least one token'),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        selective_scan(**make_inputs() | change)


def test_empty_batch():
    inputs = {name: x.requires_grad_() for name, x in make_inputs(batch=0).items()}
    y = selective_scan(**inputs)
    y.sum().backward()
    assert y.shape == (0, 20, 37)
    assert not inputs['A'].grad.any()
