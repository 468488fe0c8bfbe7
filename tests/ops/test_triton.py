"""The Triton kernels against the float64 reference: on a GPU if there is one, and else under Triton's interpreter."""

import json
import os

import pytest
import torch
from helpers import ROOT, python, relative_error
from scan_inputs import assert_close, four_way_inputs, four_way_reference, make_inputs

from mmssm_da.ops import four_way_scan, selective_scan, selective_scan_reference
from mmssm_da.ops.gpu import op

triton = pytest.importorskip('triton')
GPU = torch.cuda.is_available()
DEVICE = 'cuda' if GPU else 'cpu'
needs_gpu = pytest.mark.skipif(not GPU, reason='needs a GPU')


@pytest.fixture(autouse=True)
def _triton(monkeypatch):
    monkeypatch.setenv('MMSSM_DA_SCAN', 'triton')


@pytest.fixture(params=['split', 'whole'])
def short_segments(request, monkeypatch):
    """The interpreter is slow, so a few tokens must fill several segments."""
    monkeypatch.setattr(op, 'TUNING', op.Tuning(segment=3, widest_block=4, busy=request.param == 'whole' or 1 << 30))


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def output_and_gradients(scan, inputs):
    leaves = {name: x.detach().to(DEVICE).requires_grad_() for name, x in inputs.items()}
    y = scan(**leaves)
    return [y, *torch.autograd.grad(y, list(leaves.values()), leaves['u'].detach().cos())]


@pytest.mark.parametrize(
    'shape', [(1, 1, 1, 1), (2, 3, 7, 16, None, 'channels_last'), (1, 10, 5, 3, 2), (1, 2, 4, 256, None, 'strided')]
)
def test_output_and_gradients(short_segments, shape):
    assert_close(selective_scan, selective_scan_reference, make_inputs(*shape), DEVICE, delta_softplus=True)


def test_no_options(short_segments):
    inputs = {name: x for name, x in make_inputs(1, 3, 7, 2).items() if name not in ('D', 'z', 'delta_bias')}
    assert_close(selective_scan, selective_scan_reference, inputs | {'delta': inputs['delta'].abs()}, DEVICE)


@pytest.mark.parametrize(('scale', 'error'), [(1, 1e-5), (40, 5e-4)])
def test_full_segments(scale, error):
    """The running sums of the backward pass lose a digit or two only when the steps are huge."""
    inputs = make_inputs(1, 32, 70, 16)
    inputs['delta'] *= scale
    assert_close(selective_scan, selective_scan_reference, inputs, DEVICE, error, delta_softplus=True)


@pytest.mark.parametrize('suppression', [{}, {'alpha': 0.25}, {'alpha': 0.4, 'hard': True}])
def test_four_way(short_segments, suppression):
    inputs = four_way_inputs(1, 2, 3, 3, 2)
    assert_close(lambda **args: four_way_scan(**args)[0], four_way_reference, inputs, DEVICE, **suppression)


def test_projected_step_and_suppressed_fraction_in_a_fixed_order(deterministic, monkeypatch):
    monkeypatch.setattr(op, 'TUNING', op.Tuning(widest_block=4))
    inputs = four_way_inputs(1, 2, 2, 5, 3) | dict(delta=torch.randn(1, 2, 2, 4, 2), step_weight=torch.randn(4, 5, 2))
    ours = output_and_gradients(lambda **args: four_way_scan(**args, alpha=0.25)[0], inputs)
    exact = {name: x.double() for name, x in inputs.items()}
    expected = output_and_gradients(lambda **args: four_way_scan(**args, alpha=0.25)[0], exact)
    assert max(map(relative_error, ours, expected)) < 1e-4
    fraction = four_way_scan(**{name: x.to(DEVICE) for name, x in inputs.items()}, alpha=0.25)[1]
    assert 0 < fraction.item() == pytest.approx(four_way_scan(**exact, alpha=0.25)[1].item())


@pytest.mark.parametrize(('dtype', 'tolerance'), [(torch.bfloat16, 1e-2), (torch.float16, 1e-3)])
def test_half_inputs_near_100(short_segments, dtype, tolerance):
    """The state reaches a million, far past fp16's range, and a small C brings the output back into it."""
    inputs = make_inputs(1, 2, 5, 2)
    inputs |= {name: inputs[name] + 100 for name in ('u', 'delta', 'B')} | {'C': inputs['C'] / 1000}
    inputs |= {'A': inputs['A'] / 100, 'z': inputs['z'] / 100}
    inputs = {name: x.to(dtype) if x.ndim == 3 else x for name, x in inputs.items()}
    ours = output_and_gradients(lambda **args: selective_scan(**args, delta_softplus=True), inputs)
    exact = selective_scan_reference(**{name: x.double() for name, x in inputs.items()}, delta_softplus=True)
    assert [x.dtype for x in ours] == [dtype, *(x.dtype for x in inputs.values())]
    assert all(x.isfinite().all() for x in ours)
    assert relative_error(ours[0], exact) < tolerance


def test_empty_batch_and_nan():
    inputs = make_inputs(1, 2, 3, 2)
    inputs['delta'][0, 0, 0] = torch.nan
    assert (
        output_and_gradients(lambda **args: selective_scan(**args, delta_softplus=True), inputs)[0][0, 0].isnan().all()
    )
    y, _, _, d_A, *_ = output_and_gradients(selective_scan, make_inputs(batch=0))
    assert y.shape == (0, 20, 37)
    assert not d_A.any()


def test_opcheck_and_compile():
    inputs = make_inputs(1, 2, 2, 2, layout='channels_last')
    compiled = torch.compile(selective_scan, fullgraph=True, backend='aot_eager')
    assert all(map(torch.allclose, *(output_and_gradients(scan, inputs) for scan in (compiled, selective_scan))))
    x = {name: x.to(DEVICE) for name, x in inputs.items()}
    tensors = x['u'], x['delta'][:, None], x['A'][None], x['B'][:, None, None], x['C'][:, None, None]
    arguments = *tensors, x['D'][None], x['delta_bias'][None], x['z'], None, 2, True, 0.0, False
    y, _, starts = torch.ops.mmssm_da.triton_scan(*arguments, True)
    for name, given in (('triton_scan', (*arguments, True)), ('triton_scan_backward', (y, starts, *arguments))):
        checks = torch.library.opcheck(getattr(torch.ops.mmssm_da, name), given, test_utils='test_faketensor')
        assert checks == {'test_faketensor': 'SUCCESS'}


def test_compiles_for_ampere_and_hopper_with_no_spill_and_once_for_all_sizes():
    environment = {name: value for name, value in os.environ.items() if name != 'TRITON_INTERPRET'}
    output = python(ROOT / 'tools/compile_kernels.py', '--quick', '--json', env=environment)
    rows = json.loads(output.splitlines()[-1])
    assert {(row['kernel'], row['arch']) for row in rows} == {
        (kernel, arch) for kernel in ('summarise', 'carry', 'forward', 'backward') for arch in (80, 90)
    }
    assert all(row['registers'] > 0 and row['spilled_bytes'] == 0 and row['variants'] == 1 for row in rows), rows


@needs_gpu
@pytest.mark.parametrize('shape', [(2, 256, 2500, 16), (3, 48, 333, 17, 3), (130, 1100, 63, 16), (1, 17, 200, 256)])
def test_large_shapes(shape):
    inputs = make_inputs(*shape)
    ours, exact = (
        output_and_gradients(lambda **args: selective_scan(**args, delta_softplus=True), each)
        for each in (inputs, {name: x.double() for name, x in inputs.items()})
    )
    assert max(map(relative_error, ours, exact)) < 1e-4


@needs_gpu
def test_the_same_bits_when_asked(deterministic):
    inputs = four_way_inputs(4, 28, 28, 384, 16)
    first, *others = (output_and_gradients(lambda **args: four_way_scan(**args)[0], inputs) for _ in range(4))
    assert all(all(map(torch.equal, first, other)) for other in others)


@needs_gpu
def test_past_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 50e9:
        pytest.skip('needs 50 GB')
    batch, length, dim = 65, 32768, 1024
    u, delta, B = (torch.randn(batch, length, size, device='cuda', dtype=torch.bfloat16).mT for size in (dim, dim, 1))
    A = -torch.rand(dim, 1, device='cuda')

    def last_image(first):
        leaves = [x[first:].detach().requires_grad_() for x in (u, delta, B)]
        y = selective_scan(leaves[0], leaves[1], A, leaves[2], leaves[2], delta_softplus=True)
        return [x[-1].clone() for x in (y, *torch.autograd.grad(y, leaves, u[first:]))]

    assert max(map(relative_error, last_image(0), last_image(batch - 1))) < 1e-2
