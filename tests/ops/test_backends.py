"""Which back end runs, and the one for mamba-ssm."""

import sys
import types

import pytest
import torch
from scan_inputs import assert_close, four_way_inputs, four_way_reference, make_inputs

from mmssm_da.ops import backends, choose_backend, four_way_scan, mamba_ssm, selective_scan, selective_scan_reference


@pytest.fixture
def through_mamba_ssm(monkeypatch):
    """Sends CPU tensors there, to a stand-in with the demands of its kernel."""

    def selective_scan_fn(u, delta, A, B, C, D, z, delta_bias, delta_softplus):
        assert u.dtype == delta.dtype == B.dtype == C.dtype
        assert all(x.stride(-1) == 1 for x in (u, delta, B, C))
        return selective_scan_reference(u, delta, A, B, C, D, z, delta_bias, delta_softplus)

    module = types.SimpleNamespace(selective_scan_fn=selective_scan_fn)
    monkeypatch.setitem(sys.modules, 'mamba_ssm.ops.selective_scan_interface', module)
    monkeypatch.setitem(backends.BACKENDS, 'numba', mamba_ssm.mamba_ssm_scan)
    mamba_ssm.load_mamba_ssm.cache_clear()
    yield module
    mamba_ssm.load_mamba_ssm.cache_clear()


@pytest.mark.parametrize(
    ('wanted', 'device', 'obstacle', 'expected'),
    [
        ('', 'cpu', '', 'numba'),
        ('', 'cuda', '', 'triton'),
        ('', 'cuda', 'no compiler', 'pytorch'),
        ('', 'mps', '', 'pytorch'),
        ('mamba_ssm', 'cuda', '', 'mamba_ssm'),
        ('mamba_ssm', 'cpu', '', 'numba'),
        ('pytorch', 'cpu', '', 'pytorch'),
    ],
)
def test_choice(monkeypatch, wanted, device, obstacle, expected):
    monkeypatch.setenv('MMSSM_DA_SCAN', wanted)
    monkeypatch.setattr(backends, '_obstacle_to_triton', lambda: obstacle)
    name, reason = choose_backend(device)
    assert name == expected
    assert obstacle in reason


def test_an_unknown_name(monkeypatch):
    monkeypatch.setenv('MMSSM_DA_SCAN', 'cuda')
    with pytest.raises(ValueError, match='MMSSM_DA_SCAN must be one of numba, triton'):
        selective_scan(**make_inputs())


@pytest.mark.skipif(torch.cuda.is_available(), reason='needs a machine where Triton has no driver')
def test_triton_with_no_driver_is_an_obstacle():
    assert 'Triton does not work here' in backends._obstacle_to_triton()


def test_mamba_ssm(through_mamba_ssm):
    inputs = make_inputs(groups=2, layout='channels_last')
    assert_close(selective_scan, selective_scan_reference, inputs, delta_softplus=True)
    assert_close(lambda **args: four_way_scan(**args)[0], four_way_reference, four_way_inputs(2, 3, 5, 6, 2))
    with pytest.raises(ValueError, match='cannot do the paper'):
        four_way_scan(**four_way_inputs(1, 2, 2, 2, 1), alpha=0.25)


def test_a_broken_mamba_ssm_fails_only_when_chosen(through_mamba_ssm):
    del through_mamba_ssm.selective_scan_fn
    with pytest.raises(ImportError, match='Unset MMSSM_DA_SCAN'):
        selective_scan(**make_inputs())
    assert selective_scan(**{name: x.double() for name, x in make_inputs().items()}).shape == (2, 20, 37)
