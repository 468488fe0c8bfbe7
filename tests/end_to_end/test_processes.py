"""``mim train`` across several processes, and after a kill."""

import json
import os
from pathlib import Path

import pytest
import torch
from helpers import (
    ROOT,
    classification_config,
    detection_config,
    last_checkpoint,
    python,
    same_weights,
    with_teacher,
    write,
)

WITH_SPIES = dict(os.environ, PYTHONPATH=str(ROOT / 'tests'), OMP_NUM_THREADS='1')
TWO_RANKS = '--launcher', 'pytorch', '--gpus', 2
METHODS = pytest.mark.parametrize(
    ('make_config', 'package'), [(detection_config, 'mmdet'), (classification_config, 'mmpretrain')]
)


def mim(command, package, config, folder, *options, hook=None, check=True):
    config = config.copy()
    config.custom_imports = dict(imports=['mmssm_da', 'spy_hooks'])
    config.custom_hooks = [*config.get('custom_hooks', ()), *([hook] if hook else [])]
    config.dump(folder / 'config.py')
    return python(
        '-m', 'mim', command, package, folder / 'config.py', *options, env=WITH_SPIES, cwd=folder, check=check
    )


def assert_disjoint_data_and_equal_weights(config):
    first, second = (torch.load(Path(config.work_dir, f'rank{rank}.pth')) for rank in (0, 1))
    assert first['images'] and not set(first['images']) & set(second['images'])
    assert same_weights(first['weights'], second['weights'])
    return first, second


def test_damamba_with_a_rank_that_has_nothing_to_learn_from(tmp_path):
    config = detection_config(tmp_path, optim_wrapper=dict(accumulative_counts=2))
    config.model.update(
        backbone=dict(type='VMamba', arch=dict(width=8, depths=(1, 1, 1, 1)), out_indices=(1, 2, 3), with_cp=True)
    )
    config.model.ia_ssm.stages = [f'layers.{stage}.blocks' for stage in (1, 2, 3)]
    mim('train', 'mmdet', config, tmp_path, *TWO_RANKS, '--amp', hook=dict(type='RankSpyHook', starve=1))
    fed, starved = assert_disjoint_data_and_equal_weights(config)
    for term in ('loss_bbox', 'loss_instance_adv', 'loss_pseudo_cls'):
        assert fed['log'][term] > 0 == starved['log'][term]
    mim('test', 'mmdet', config, tmp_path, '--checkpoint', last_checkpoint(config), *TWO_RANKS)
    assert json.loads(Path(config.work_dir, 'results.json').read_text())['test']['images'] == 8


def test_the_teacher_and_selection_on_two_ranks(tmp_path):
    config = with_teacher(detection_config(tmp_path))
    mim('train', 'mmdet', config, tmp_path, *TWO_RANKS, hook=dict(type='RankSpyHook'))
    assert all(rank['log']['loss_teacher_cls'] > 0 for rank in assert_disjoint_data_and_equal_weights(config))
    assert Path(config.work_dir, 'selected.pth').exists()


@pytest.mark.parametrize('backbone', ['vmamba', 'resnet'])
def test_dgmamba_with_checkpointing_and_accumulation(tmp_path, backbone):
    config = classification_config(
        tmp_path, optim_wrapper=dict(accumulative_counts=2), model=dict(backbone=dict(with_cp=True))
    )
    if backbone == 'resnet':
        config.model.backbone = dict(
            type='ResNet', depth=18, base_channels=16, stem_channels=16, with_cp=True, norm_cfg=dict(type='SyncBN')
        )
        config.custom_hooks = [
            dict(type='PatchRefiningHook', layer='backbone.layer1', cam_layer='backbone.layer3', start=0)
        ]
    config.custom_hooks.append(dict(type='SWADHook', interval=2))
    mim(
        'train',
        'mmpretrain',
        config,
        tmp_path,
        *TWO_RANKS,
        *['--amp'] * (backbone == 'resnet'),
        hook=dict(type='RankSpyHook'),
    )
    assert_disjoint_data_and_equal_weights(config)


@METHODS
def test_killed_while_writing_a_checkpoint(tmp_path, make_config, package):
    config = make_config(tmp_path, train_cfg=dict(max_epochs=3), default_hooks=dict(checkpoint=dict(max_keep_ckpts=1)))
    output = mim('train', package, config, tmp_path, hook=dict(type='KillHook', epoch=2), check=False)
    assert 'SIGKILL' in output
    assert {torch.load(file)['meta']['epoch'] for file in Path(config.work_dir).glob('*.pth')} == {1}
    mim('train', package, config, tmp_path, '--resume')
    resumed = torch.load(last_checkpoint(config))
    config.work_dir = str(write(tmp_path / 'unbroken/note', '').parent)
    mim('train', package, config, tmp_path)
    assert same_weights(resumed['state_dict'], torch.load(last_checkpoint(config))['state_dict'])
