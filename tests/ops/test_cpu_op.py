"""How the CPU kernels behave inside PyTorch and inside a process."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from helpers import python, relative_error
from scan_inputs import make_inputs
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from mmssm_da.ops import selective_scan
from mmssm_da.ops.cpu import launch


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def op_arguments(**shape):
    x = make_inputs(**shape)
    tensors = (
        x['u'],
        x['delta'][:, None],
        x['A'][None],
        x['B'][:, None, None],
        x['C'][:, None, None],
        x['D'][None],
        x['delta_bias'][None],
        x['z'],
    )
    return [*(tensor.detach().requires_grad_() for tensor in tensors), None, 37, True, 0.0, False]


def output_and_gradients(inputs):
    leaves = [x.detach().requires_grad_() for x in inputs.values()]
    y = selective_scan(*leaves, True)
    return [y, *torch.autograd.grad(y, leaves, inputs['z'].to(y.dtype))]


@pytest.mark.parametrize(('layout', 'gated'), [('channels_first', True), ('channels_last', False)])
def test_opcheck(layout, gated):
    arguments = op_arguments(layout=layout)
    if not gated:
        arguments[1], arguments[7:9] = (
            arguments[1][:, :, :3].detach().requires_grad_(),
            [None, torch.rand(1, 20, 3).requires_grad_()],
        )
    assert set(torch.library.opcheck(torch.ops.mmssm_da.scan, (*arguments, True)).values()) == {'SUCCESS'}
    plain = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
    y, _, starts = torch.ops.mmssm_da.scan(*plain, True)
    assert set(torch.library.opcheck(torch.ops.mmssm_da.scan_backward, (y, starts, *plain)).values()) == {'SUCCESS'}


def test_the_raw_ops_check_their_arguments():
    arguments = op_arguments()
    y, _, starts = torch.ops.mmssm_da.scan(*arguments, False)
    with pytest.raises(ValueError, match='starts must have shape'):
        torch.ops.mmssm_da.scan_backward(y, starts, *arguments)
    arguments[4] = arguments[4][..., :30]
    with pytest.raises(ValueError, match='C must have shape'):
        torch.ops.mmssm_da.scan(*arguments, False)


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
def test_half_inputs_keep_an_fp32_state_under_autocast(dtype):
    inputs = {name: x.to(dtype) if x.ndim == 3 else x for name, x in make_inputs(length=300).items()}
    with torch.autocast('cpu', dtype):
        results = output_and_gradients(inputs)
    exact = output_and_gradients({name: x.float() for name, x in inputs.items()})
    assert [x.dtype for x in results] == [dtype, *(x.dtype for x in inputs.values())]
    assert all(torch.equal(ours, theirs.to(ours.dtype)) for ours, theirs in zip(results, exact, strict=True))


def test_flops():
    with FlopCounterMode(display=False) as counter:
        selective_scan(**make_inputs(2, 20, 37, 5))
    assert counter.get_total_flops() == 2 * 2 * 20 * 37 * (9 * 5 + 1)


def test_compiles_whole():
    inputs = make_inputs()
    compiled = torch.compile(selective_scan, fullgraph=True, backend='aot_eager')
    assert torch.equal(compiled(**inputs, delta_softplus=True), selective_scan(**inputs, delta_softplus=True))


@pytest.mark.parametrize('batch', [1, 3])
def test_obeys_the_thread_count_and_gives_the_same_bits(two_threads, batch, monkeypatch):
    inputs, used, compiled = make_inputs(batch, 160, 200, 4), [], launch._compiled
    monkeypatch.setattr(launch, '_compiled', lambda kernel: used.append(numba.get_num_threads()) or compiled(kernel))
    results = output_and_gradients(inputs)
    torch.set_num_threads(1)
    assert all(map(torch.equal, results, output_and_gradients(inputs)))
    assert used == [min(2, numba.config.NUMBA_NUM_THREADS)] * 2 + [1, 1]


def test_concurrent_callers(two_threads):
    inputs = make_inputs(2, 64, 300, 4)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: selective_scan(**inputs, delta_softplus=True), range(16)))
    assert all(torch.equal(result, results[0]) for result in results)


def test_runs_in_forked_workers(two_threads):
    inputs = make_inputs(2, 64)
    expected = selective_scan(**inputs, delta_softplus=True)
    loader = DataLoader(
        range(4),
        num_workers=2,
        collate_fn=lambda _: selective_scan(**inputs, delta_softplus=True),
        multiprocessing_context='fork',
        timeout=120,
    )
    for result in loader:
        assert (
            relative_error(result, expected)
            == relative_error(selective_scan(**inputs, delta_softplus=True), expected)
            == 0
        )


def peak_bytes(job):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        job()
    events = sorted(
        (e for e in profiler.profiler.kineto_results.events() if e.name() == '[memory]'), key=lambda e: e.start_ns()
    )
    return max(itertools.accumulate(event.nbytes() for event in events))


def test_channels_last_costs_no_copy():
    inputs = make_inputs(2, 256, 2048, 16, layout='channels_last')
    assert selective_scan(**inputs).mT.is_contiguous()
    assert peak_bytes(lambda: selective_scan(**inputs)) < 1.2 * inputs['u'].nbytes


def test_backward_never_holds_all_states():
    inputs = make_inputs(2, 256, 1024, 64)
    assert peak_bytes(lambda: output_and_gradients(inputs)) < inputs['u'].nbytes * 64 / 6


def test_a_new_process_needs_no_openmmlab_and_no_compiling():
    output_and_gradients(make_inputs())
    script = """
import sys, torch
from mmssm_da.ops import selective_scan
from mmssm_da.ops.cpu import kernels
torch.set_num_threads(1)
x = torch.ones(1, 1, 4, requires_grad=True)
selective_scan(x, x, -torch.ones(1, 1), x, x).sum().backward()
print(torch.get_num_threads(), 'mmengine' in sys.modules)
print(kernels.forward_task.signatures, kernels.backward_task.signatures)
"""
    assert python('-c', script).strip().endswith('1 False\n[] []')
