"""Planning and running sweeps."""

import json
import os
import sys

import pytest
from filelock import FileLock
from helpers import CONFIGS, classification_config, write

from mmssm_da.apis.report import report
from mmssm_da.apis.sweep import sweep
from mmssm_da.cli import main
from mmssm_da.experiments import launch
from mmssm_da.experiments.plan import plan


@pytest.fixture
def config(tmp_path):
    settings = classification_config(tmp_path, train_cfg=dict(max_epochs=1))
    settings.custom_hooks.append(dict(type='SWADHook'))
    settings.dump(tmp_path / 'my method.py')
    return tmp_path / 'my method.py'


def test_the_plan(config):
    runs = plan([config, CONFIGS / 'damamba/demo.py'], [], [3, 1], ['optim_wrapper.optimizer.lr=0.5'])
    names = ['my method-art', 'my method-photo', 'my method-sketch', 'demo']
    assert [run.name for run in runs] == [f'{name}-seed{seed}' for seed in (3, 1) for name in names]
    assert (runs[5].config.target_domain, runs[5].config.data.trial, runs[5].config.randomness.seed) == ('photo', 1, 1)
    assert {run.config.optim_wrapper.optimizer.lr for run in runs} == {0.5}
    assert len({run.fingerprint for run in runs}) == 8
    with pytest.raises(ValueError, match='shares its name'):
        plan([CONFIGS / 'damamba/demo.py', CONFIGS / 'dgmamba/demo.py'], [], [0], [])


def test_moving_the_data_or_changing_the_workers_is_the_same_run(monkeypatch):
    (here,) = plan([CONFIGS / 'damamba/c2f.py'], [], [0], [])
    assert here.portable('"data/a and data/b, not metadata/c"') == '"a and b, not metadata/c"'
    monkeypatch.setenv('MMSSM_DA_DATA', '/elsewhere')
    assert (
        plan([CONFIGS / 'damamba/c2f.py'], [], [0], ['train_dataloader.num_workers=1'])[0].fingerprint
        == here.fingerprint
    )


def test_slots(monkeypatch):
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '4,5,6,7')
    slots = launch.make_slots([0, 1, 2, 3], 2, 16, None, None)
    assert [slot.environment for slot in slots] == [
        {'CUDA_VISIBLE_DEVICES': gpus, 'OMP_NUM_THREADS': '4'} for gpus in ('4,5', '6,7')
    ]
    assert slots[0].arguments == ('--launcher', 'pytorch', '--gpus', '2')
    assert (
        launch.make_slots([], 1, 6, 2, None) == [launch.Slot({'CUDA_VISIBLE_DEVICES': '', 'OMP_NUM_THREADS': '3'})] * 2
    )
    with pytest.raises(ValueError, match='cannot be divided'):
        launch.make_slots([0, 1, 2], 2, 1, None, None)


def test_it_survives_a_failed_run_and_resumes(config, tmp_path, capsys, monkeypatch):
    arguments = ['sweep', str(config), '-o', str(tmp_path / 'out'), '--seeds', '0', '--cores', '1', '--targets']
    assert main([*arguments, 'moon', 'art']) == 1
    assert 'my method-moon-seed0: mim train failed' in capsys.readouterr().out
    assert "no domain 'moon'" in (tmp_path / 'out/my method-moon-seed0/train.log').read_text()
    record = json.loads((tmp_path / 'out/records/my method-art-seed0.json').read_text())
    assert (record['checkpoint'], record['test']['target']) == ('best_accuracy_epoch_1.pth', 'art')
    table = report([tmp_path / 'out'])
    assert 'SWAD on source validation loss' in table
    assert 'my method (HSS never fired in 1 of 1 runs) | best on source validation |' in table

    monkeypatch.setattr(launch.Slot, 'mim', None)
    assert main([*arguments, 'art']) == 0
    assert main([*arguments, 'art', '--cfg-options', 'optim_wrapper.optimizer.lr=1']) == 1
    assert 'is from other settings' in capsys.readouterr().out
    (tmp_path / 'out/records/my method-art-seed0.json').unlink()
    with FileLock(tmp_path / 'out/my method-art-seed0/.lock'):
        assert main([*arguments, 'art']) == 1
    assert 'Another sweep' in capsys.readouterr().out
    calls = []
    monkeypatch.setattr(launch.Slot, 'mim', lambda _, *arguments: calls.append(arguments))
    assert main([*arguments, 'art']) == 0
    assert calls[0][-1] == '--resume'


def test_slurm_goes_through_mim(config, tmp_path, monkeypatch):
    srun = write(tmp_path / 'bin/srun', f'#!{sys.executable}\nimport sys\nprint("asked:", sys.argv[1:])\nsys.exit(1)\n')
    srun.chmod(0o755)
    monkeypatch.setenv('PATH', f'{srun.parent}{os.pathsep}{os.environ["PATH"]}')
    assert sweep([config], tmp_path / 'out', ['art'], [0], gpus_per_run=4, slurm='night').failed
    log = (tmp_path / 'out/my method-art-seed0/train.log').read_text()
    assert "asked: ['-p', 'night', '--gres=gpu:4', '--ntasks=4'" in log
