"""Training through mmengine's runner, for both methods."""

import errno
import json
import math
import os
from pathlib import Path

import pytest
import torch
from helpers import (
    At,
    classification_config,
    detection_config,
    evaluate,
    interrupt,
    last_checkpoint,
    make_coco,
    make_runner,
    same_weights,
    save_image,
    train,
    train_until,
    write,
)  # fmt: skip
from mmengine.fileio import LocalBackend

from mmssm_da.datasets import DetectionDataset, DomainFolders


@pytest.fixture(params=[detection_config, classification_config], ids=['damamba', 'dgmamba'])
def make_config(request):
    return request.param


@pytest.mark.parametrize('constructor', ['NoDecayConstructor', 'mmyolo.YOLOv5OptimizerConstructor'])
def test_every_parameter_moves_and_the_special_ones_are_not_decayed(make_config, tmp_path, constructor):
    config, before = make_config(tmp_path, param_scheduler=None), {}
    config.optim_wrapper.update(
        type='OptimWrapper',
        constructor=constructor,
        optimizer=dict(type='Adam', lr=1e-3, eps=1e-20, weight_decay=1e-30),
    )
    if 'data' in config:
        config.train_dataloader.dataset.pipeline[1].scale = 96  # A depends on there being several tokens.
    runner = make_runner(config)
    runner.register_hook(
        At(0, lambda _: before.update({name: x.clone() for name, x in runner.model.named_parameters()}))
    )
    after = dict(runner.train().named_parameters())
    # The coarsest level's box branch has no object of its size here.
    assert [name for name in after if torch.equal(before[name], after[name]) and 'reg_preds.2' not in name] == []
    decays = {
        parameter: group['weight_decay']
        for group in runner.optim_wrapper.optimizer.param_groups
        for parameter in group['params']
    }
    special = [name for name in after if name.endswith(('.A_log', '.D', '.prompt', '.A_logs', '.Ds', '.dt_projs_bias'))]
    assert len(special) >= 12
    assert not any(decays[after[name]] for name in special)
    assert all(decays[after[name]] for name in after if name.endswith('in_proj.weight'))


@pytest.mark.parametrize(('seed', 'workers'), [(0, 0), (None, 1)])
def test_a_resumed_run_equals_an_unbroken_one_and_reloads_nothing(make_config, tmp_path, monkeypatch, seed, workers):
    config = make_config(tmp_path, randomness=dict(seed=seed), train_dataloader=dict(num_workers=workers))
    config.custom_hooks = [*config.get('custom_hooks', ()), dict(type='EMAHook', momentum=0.5)]
    train_until(config, 6, interrupt, KeyboardInterrupt)
    drawn, loaded = torch.load(last_checkpoint(config))['meta']['seed'], []
    for kind in (DetectionDataset, DomainFolders):
        monkeypatch.setattr(
            kind, '__getitem__', lambda self, i, get=kind.__getitem__: loaded.append(not self.test_mode) or get(self, i)
        )
    config.resume = True
    resumed, averaged = train(config), torch.load(last_checkpoint(config))['state_dict']
    assert sum(loaded) == (0 if workers else 16)
    config.merge_from_dict(
        dict(
            resume=False,
            randomness=dict(seed=drawn),
            work_dir=str(tmp_path / 'unbroken'),
            train_dataloader=dict(num_workers=0),
        )
    )
    assert same_weights(resumed, train(config))
    assert same_weights(averaged, torch.load(last_checkpoint(config))['state_dict'])
    assert not same_weights(averaged, resumed)


@pytest.mark.parametrize(
    'loop', [dict(type='EpochBasedTrainLoop', max_epochs=2), dict(type='IterBasedTrainLoop', max_iters=8)]
)
def test_resuming_in_the_middle_of_an_epoch(tmp_path, monkeypatch, loop):
    config = detection_config(
        tmp_path, param_scheduler=None, default_hooks=dict(checkpoint=dict(by_epoch=False, interval=3))
    )
    config.train_cfg, loaded, get = loop, [], DetectionDataset.__getitem__
    train_until(config, 4, interrupt, KeyboardInterrupt)
    monkeypatch.setattr(
        DetectionDataset, '__getitem__', lambda self, i: loaded.append(not self.test_mode) or get(self, i)
    )
    config.resume = True
    resumed = train(config)
    assert sum(loaded) == 5 * 4
    config.resume = False
    assert same_weights(resumed, train(config))


def test_a_full_disk_leaves_the_previous_checkpoint_whole(make_config, tmp_path, monkeypatch):
    def put(_, content, path):
        write(path, content[:1000])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    config = make_config(tmp_path, default_hooks=dict(checkpoint=dict(max_keep_ckpts=1)))
    train_until(
        config,
        6,
        lambda _: monkeypatch.setattr(LocalBackend, 'put', put),
        OSError,
        r'No space left.*(epoch_2|selected)\.pth',
    )
    assert Path(last_checkpoint(config)).name == 'epoch_1.pth'
    assert all(torch.load(file)['meta']['epoch'] == 1 for file in Path(config.work_dir).glob('*.pth'))
    monkeypatch.undo()
    config.resume = True
    train(config)
    assert [file.name for file in Path(config.work_dir).glob('epoch_*')] == ['epoch_2.pth']


def test_a_non_finite_loss_stops_the_run_and_is_named(make_config, tmp_path):
    def poison(runner):
        model = runner.model
        (
            model.objectives['image'].adversary.discriminators[0][0] if hasattr(model, 'objectives') else model.head.fc
        ).bias.data.fill_(math.nan)

    config = make_config(tmp_path)
    train_until(
        config,
        7,
        poison,
        FloatingPointError,
        '^loss_image_adv is not finite at step 8' if 'data' not in config else '^loss is not',
    )
    assert all(x.isfinite().all() for x in torch.load(last_checkpoint(config))['state_dict'].values())


def test_non_finite_weights_are_never_saved(make_config, tmp_path):
    config = make_config(tmp_path)
    train_until(
        config,
        7,
        lambda runner: next(runner.model.parameters()).register_hook(lambda x: x * math.nan),
        FloatingPointError,
        'backbone',
    )
    assert Path(last_checkpoint(config)).name == 'epoch_1.pth'


@pytest.mark.parametrize('wrapper', [dict(type='AmpOptimWrapper', loss_scale='dynamic'), dict(type='FastOptimWrapper')])
def test_bf16_on_cpu(make_config, tmp_path, monkeypatch, wrapper):
    monkeypatch.setattr('mmssm_da.engine.precision.has_fast_bf16', lambda _: True)
    runner, seen = make_runner(make_config(tmp_path, optim_wrapper=wrapper, train_cfg=dict(max_epochs=1))), []
    next(each for each in runner.model.modules() if isinstance(each, torch.nn.Conv2d)).register_forward_hook(
        lambda _, __, x: seen.append(x.dtype)
    )
    assert all(x.isfinite().all() and x.dtype != torch.bfloat16 for x in runner.train().state_dict().values())
    assert seen[0] == torch.bfloat16


def test_scrambling_the_targets_labels_changes_nothing(tmp_path):
    config = detection_config(tmp_path)
    expected, file = train(config), tmp_path / 'night/boxes.json'
    content = json.loads(file.read_text())
    write(
        file,
        content
        | {'annotations': [dict(each, category_id=0, bbox=[1, 1, 9, 9]) for each in content['annotations'][:5]]},
    )
    assert same_weights(train(config), expected)
    save_image(tmp_path / 'night/0.png', seed=999)
    assert not same_weights(train(config), expected)


def test_the_targets_pixels_change_nothing_without_adaptation(make_config, tmp_path):
    config = make_config(tmp_path)
    if 'data' not in config:
        config.merge_from_dict(
            dict(
                model=dict(ia_ssm=None, oa_ssm=None, objectives=None), train_dataloader=dict(dataset=dict(target=None))
            )
        )
    expected = train(config)
    targets = [*tmp_path.glob('night/*.png'), *tmp_path.glob('tree/sketch/*/*.png')]
    for path in targets:
        save_image(path, seed=999)
    assert targets
    assert same_weights(train(config), expected)


def test_refining_starts_late_and_leaves_evaluation_alone(tmp_path):
    config = classification_config(tmp_path)
    config.custom_hooks[0]['start'] = 6
    runner, passes = make_runner(config), []
    runner.model.backbone.register_forward_hook(lambda module, *_: passes.append((runner.iter, module.training)))
    model = runner.train()
    assert [passes.count((step, True)) for step in range(8)] == [1] * 6 + [2] * 2
    assert passes.count((8, False)) == 1
    assert 'loss' not in vars(model)


def test_a_class_mismatch_stops_before_step_one(tmp_path):
    with pytest.raises(
        ValueError, match=r"model has the classes \['person', 'car'\], but the training data has \['car', 'person'\]"
    ):
        train(detection_config(tmp_path, model=dict(classes=['person', 'car'])))
    with pytest.raises(ValueError, match='num_classes is 3, but there are 2 classes'):
        train(classification_config(tmp_path, model=dict(head=dict(num_classes=3))))


def test_testing_with_reordered_classes_is_an_error(make_config, tmp_path):
    train(config := make_config(tmp_path, train_cfg=dict(max_epochs=1)))
    if 'data' in config:
        config.data.classes = ['dog', 'cat']
    else:
        config.test_dataloader.dataset.classes = ['person', 'car']
    with pytest.raises(ValueError, match='but the test data has'):
        evaluate(config)


def test_a_source_domain_is_never_scored_as_unseen(tmp_path):
    train(config := classification_config(tmp_path, train_cfg=dict(max_epochs=1)))
    config.target_domain = 'photo'
    with pytest.raises(ValueError, match='target_domain=sketch'):
        evaluate(config)


def test_a_batch_that_cannot_be_shared_equally_is_refused(make_config, tmp_path):
    with pytest.raises(ValueError, match='Use a multiple of 2'):
        train(make_config(tmp_path, train_dataloader=dict(batch_size=3)))


def test_a_pipeline_switch_reaches_both_domains(tmp_path):
    steps = [
        dict(type='LoadImageFromFile'),
        dict(type='LoadAnnotations'),
        dict(type='Resize', scale=(40, 40)),
        dict(type='PackDetInputs'),
    ]
    runner = make_runner(
        detection_config(
            tmp_path, custom_hooks=[dict(type='PipelineSwitchHook', switch_epoch=1, switch_pipeline=steps)]
        )
    )
    runner.train()
    assert [runner.train_dataloader.dataset[index]['inputs'].shape[1] for index in (0, 15)] == [40, 40]


def test_mosaics_stay_within_a_domain(tmp_path):
    load = [dict(type='LoadImageFromFile'), dict(type='mmdet.LoadAnnotations')]
    pipeline = [*load, dict(type='mmyolo.Mosaic', img_scale=(64, 64), pre_transform=load), dict(type='PackDetInputs')]
    config = detection_config(
        tmp_path, make_coco(tmp_path / 'day'), train_dataloader=dict(dataset=dict(pipeline=pipeline))
    )
    dataset = make_runner(config).train_dataloader.dataset
    boxes = [len(dataset[index]['data_samples'].gt_instances) for index in range(16)]
    assert max(boxes[:8]) > 2
    assert max(boxes[8:]) == 0
