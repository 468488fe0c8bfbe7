"""The teacher recipe: views, thresholds, the average, and choosing a checkpoint with no labels."""

import json
from pathlib import Path

import pytest
import torch
from helpers import (
    At,
    detection_config,
    detector,
    evaluate,
    interrupt,
    last_checkpoint,
    make_runner,
    same_weights,
    sample,
    train,
    train_until,
    with_teacher,
    write,
)
from mmengine.structures import InstanceData
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mmssm_da.engine import selection
from mmssm_da.engine.checkpoints import chosen_checkpoint
from mmssm_da.models.adaptation.prototypes import ClassPrototypes
from mmssm_da.models.adaptation.thresholds import ClassThresholds
from mmssm_da.models.adaptation.views import StrongViews


def saved(config, name=None):
    return torch.load(Path(config.work_dir, name) if name else last_checkpoint(config))


def test_strong_views_keep_the_padding():
    preprocessor, images = detector().data_preprocessor, torch.rand(2, 3, 64, 64) / 4
    content = [[0, 0, 48, 40]] * 2
    strong = StrongViews(grey=1.0)(images, content, preprocessor)
    assert torch.equal(strong[..., 40:, :], images[..., 40:, :])
    assert torch.equal(strong[..., 48:], images[..., 48:])
    assert strong[..., :40, :48].std(1).max() < 1e-6
    plain = StrongViews(colour=0, grey=0, blur=0, erase=0)(images, content, preprocessor)
    assert torch.allclose(plain, images, atol=1e-5)


def test_an_unsure_class_gets_a_lower_threshold_and_an_absent_one_the_floor():
    thresholds = ClassThresholds(3, 0.15, 0.7)
    assert thresholds(0.8).tolist() == pytest.approx([0.7] * 3)
    labels, scores = torch.tensor([0, 0, 1, 1, 2]), torch.tensor([0.95, 0.3, 0.355, 0.05, 0.03])
    thresholds.update(torch.tensor([0, 1, 2]), 3, labels, scores, 3)
    assert thresholds(0.8).tolist() == pytest.approx([0.7, 0.35, 0.15])


def relabelled(prototypes, truth, guesses, score=0.6, signal=2.0):
    """Each image has one object, right of a blank half. A style that all channels share is louder than its class."""
    count = len(truth)
    objects = signal * torch.eye(16)[truth] + 0.3 * torch.randn(count, 16) + 1.5 * torch.randn(count, 1)
    maps = torch.cat([torch.zeros(count, 16, 2, 2), objects[..., None, None].expand(-1, -1, 2, 2)], 3)
    boxes, scores = torch.tensor([[40.0, 8, 56, 24]] * 2), torch.tensor([score, 0.1])
    found = [InstanceData(bboxes=boxes, scores=scores.clone(), labels=guess.repeat(2)) for guess in guesses]
    prototypes([maps], 64, found)
    assert [(each.labels[1], each.scores[1]) for each in found] == [(guess, scores[1]) for guess in guesses]
    return torch.stack([each.labels[0] for each in found])


def test_prototypes_mend_scattered_mistakes_and_keep_a_new_class():
    prototypes, truth = ClassPrototypes(4, [16], (0.15, 0.7), 40.0), torch.arange(300) % 3
    guesses = torch.where(torch.rand(300) < 0.3, (truth + 1) % 3, truth)
    for _ in range(2):  # Nothing vouches for them yet.
        assert torch.equal(relabelled(prototypes, truth, guesses), guesses)
    relabelled(prototypes, truth[:30], truth[:30], score=0.9)
    assert (relabelled(prototypes, truth, guesses) == truth).float().mean() > 0.9
    for _ in range(3):
        assert relabelled(prototypes, torch.tensor([3]), torch.tensor([3])) == 3
    mass = prototypes.mass.clone()
    assert torch.equal(relabelled(prototypes, truth, guesses, score=0.12), guesses)
    assert torch.equal(prototypes.mass, mass)


def test_prototypes_keep_quiet_where_features_do_not_cluster_by_class():
    prototypes, truth = ClassPrototypes(4, [16], (0.15, 0.7), 40.0), torch.arange(300) % 3
    for _ in range(3):
        assert torch.equal(relabelled(prototypes, truth, truth, score=0.9, signal=0.3), truth)
    assert 0.4 < prototypes.agreement < 0.9


def test_prototypes_survive_features_that_never_vary():
    prototypes = ClassPrototypes(2, [8], (0.15, 0.7), 40.0)
    for value in (0.0, 0.0, 1e4, 1e4):
        found = InstanceData(
            bboxes=torch.tensor([[0.0, 0, 8, 8]]), scores=torch.tensor([0.9]), labels=torch.tensor([0])
        )
        prototypes([torch.full((1, 8, 2, 2), value)], 16, [found])
        assert found.labels == 0
        assert 0.5 < found.scores < 1


def test_the_divergence_is_zero_from_itself_and_ignores_padding():
    model, images, samples = detector().eval(), torch.rand(2, 3, 64, 64), [sample(), sample(domain=1)]
    student, teacher = model.run_heads(images, samples)[1], model.run_heads(images[1:], samples[1:])[1]
    content = torch.tensor([[0.0, 0, 32, 64]])
    teacher.outputs[0][0][..., 4:] += 5
    assert student.divergence(teacher, [1], content).abs() < 1e-4
    teacher.outputs[0][0][..., :4] += 5
    assert student.divergence(teacher, [1], content) > 0.1


def test_the_teacher_sees_weak_views_and_is_the_average_with_its_statistics(tmp_path):
    config = with_teacher(detection_config(tmp_path, default_hooks=dict(averaging=dict(horizon=1.0))))
    runner, students, seen = make_runner(config), [], {}

    def spy(runner):
        model, teacher = runner.model, runner.model.objectives['teacher'].average
        model.data_preprocessor.register_forward_hook(lambda _, __, data: seen.update(batch=data['inputs'].clone()))
        for name, each in (('student', model), ('teacher', teacher)):
            each.backbone.register_forward_pre_hook(lambda _, x, name=name: seen.__setitem__(name, x[0].clone()))

    runner.register_hook(At(0, spy))
    for step in range(1, 8):
        runner.register_hook(
            At(step, lambda r: students.append({k: x.clone() for k, x in r.model.state_dict().items()}))
        )
    runner.register_hook(At(7, lambda _: seen.update(last=dict(seen))))
    students.append(runner.train().state_dict())
    last = seen['last']
    assert torch.equal(last['teacher'], last['batch'][1::2])
    assert not torch.equal(last['student'][1::2], last['teacher'])
    average, key = saved(config)['state_dict'], 'backbone.stem.conv.weight'
    mean = torch.stack([each[key] for each in students]).mean(0)
    assert torch.allclose(average[key], mean, atol=1e-5)
    assert not torch.allclose(students[-1][key], mean, atol=1e-5)
    variance = torch.conv2d(last['batch'], mean, stride=2, padding=1).var((0, 2, 3))
    assert torch.allclose(average['backbone.stem.bn.running_var'], variance, rtol=0.1)


def test_resuming_is_exact_and_no_label_of_the_target_matters(tmp_path):
    config = with_teacher(detection_config(tmp_path))
    config.model.objectives.teacher.update(burn_in=0.25, thresholds=(1e-6, 0.5))
    config.default_hooks.logger.interval = 1
    config.visualizer.name = tmp_path.name  # mmengine shares one among the runs that give one name.
    expected, average, selected = train(config), saved(config), saved(config, 'selected.pth')
    assert expected['objectives.teacher.thresholds.detections'].any()
    assert expected['objectives.teacher.prototypes.mass'].any()

    events = EventAccumulator(str(next(Path(config.work_dir).glob('*/vis_data')))).Reload()
    assert {'loss_teacher_soft', 'image_domain_acc', 'label_free_score'} <= set(events.Tags()['scalars'])
    assert [event.value > 0 for event in events.Scalars('teacher_pseudo_labels')[:2]] == [False, False]

    write(tmp_path / 'night/boxes.json', json.loads((tmp_path / 'night/boxes.json').read_text()) | {'annotations': []})
    config.work_dir = str(tmp_path / 'broken')
    train_until(config, 6, interrupt, KeyboardInterrupt)
    config.resume = True
    assert same_weights(train(config), expected)
    assert same_weights(saved(config)['state_dict'], average['state_dict'])
    assert same_weights(saved(config, 'selected.pth')['state_dict'], selected['state_dict'])


def test_the_teacher_needs_its_hook_and_no_other_average(tmp_path):
    config = with_teacher(detection_config(tmp_path, custom_hooks=[dict(type='EMAHook')]))
    with pytest.raises(ValueError, match='Remove the EMAHook'):
        train(config)
    del config.default_hooks['averaging']
    with pytest.raises(ValueError, match='AveragingHook'):
        train(config)


def test_selection_keeps_the_best_epoch_and_leaves_the_run_alone(tmp_path, monkeypatch):
    config = detection_config(tmp_path, train_cfg=dict(max_epochs=3))
    scores = iter([1.0, 3.0, 2.0])
    monkeypatch.setattr(selection, 'balanced_confidence', lambda *_: next(scores))
    weights = train(config)
    assert same_weights(saved(config, 'selected.pth')['state_dict'], saved(config, 'epoch_2.pth')['state_dict'])
    evaluate(config, str(chosen_checkpoint(Path(config.work_dir))))
    results = json.loads(Path(config.work_dir, 'results.json').read_text())
    assert (results['selection'], results['steps']) == ('best label-free score', 8)
    config.default_hooks.selection.enable, config.work_dir = False, str(tmp_path / 'plain')
    assert same_weights(train(config), weights)
    assert chosen_checkpoint(Path(config.work_dir)).name == 'epoch_3.pth'


def test_a_collapsed_model_scores_low():
    def found(labels, score):
        return [InstanceData(labels=torch.tensor([label]), scores=torch.tensor([score])) for label in labels]

    assert selection.balanced_confidence(found([0, 1, 0, 1], 0.75), 2) == 75
    assert selection.balanced_confidence(found([0, 0, 0, 0], 1.0), 2) == 50
