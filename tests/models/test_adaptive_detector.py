import copy

import mmdet
import pytest
import torch
from helpers import detector, low_thresholds, randomise_zeros, sample
from mmengine import Config
from mmengine.logging import MessageHub
from mmengine.registry import MODELS
from mmengine.structures import InstanceData

from mmssm_da.models.adaptation import heads, report
from mmssm_da.models.adaptation.heads import DenseHeads, Labels

BOX = [[8, 8, 40, 40]]


def eager_detector():
    kinds = dict(image='ImageAlignment', instance='InstanceAlignment', pseudo='PseudoLabels')
    model = detector(objectives={name: dict(options, type=kinds[name]) for name, options in low_thresholds().items()})
    return randomise_zeros(model)


def stock_model(base):
    return Config.fromfile(f'{mmdet.__path__[0]}/.mim/configs/{base}').model


def batch():
    return torch.rand(4, 3, 64, 64), [sample(BOX, [0]), sample(domain=1), sample(BOX, [1]), sample(domain=1)]


def values(losses):
    return pytest.approx({name: value.item() for name, value in losses.items()}, rel=2e-3)


def test_objective_has_the_terms_of_equation_16():
    model = eager_detector()
    losses = model.loss(*batch())
    terms = ['loss_cls', 'loss_bbox', 'loss_dfl', 'loss_image_adv', 'loss_instance_adv', 'loss_pseudo_cls']
    assert all(losses[name] > 0 for name in terms)
    assert model.parse_losses(losses)[0].item() == pytest.approx(sum(losses[name].item() for name in terms))


def test_position_in_the_batch_means_nothing():
    model, (images, samples), order = eager_detector(), batch(), [3, 1, 2, 0]
    assert values(model.loss(images, samples)).expected == values(
        model.loss(images[order], [samples[i] for i in order])
    )


def test_balance_does_not_change_with_batch_or_world_size(monkeypatch):
    model, (images, samples) = eager_detector(), batch()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    # The head divides by the sum of its soft targets only once that is above 1.
    monkeypatch.setattr(model.bbox_head.assigner, 'beta', 0.0)
    samples = [sample([[0, 0, 64, 64]], [0], domain) for domain in (0, 1, 0, 1)]
    model.bbox_head.assigner.register_forward_hook(
        lambda _, __, out: out | {'assigned_scores': (out['assigned_scores'] > 0).float()}
    )
    expected = values(model.loss(images, samples))
    assert values(model.loss(images.repeat(3, 1, 1, 1), samples * 3)).expected == expected
    monkeypatch.setattr(heads, 'get_world_size', lambda: 8)
    monkeypatch.setattr('mmyolo.models.dense_heads.yolov8_head.get_dist_info', lambda: (0, 8))
    assert values(model.loss(images, samples)).expected == expected


def test_boxes_on_a_target_sample_are_not_read():
    model, (images, samples) = eager_detector(), batch()
    labelled = [sample(BOX, [0], domain=1) if each.domain else each for each in samples]
    assert values(model.loss(images, samples)).expected == values(model.loss(images, labelled))


def test_padding_is_masked():
    model, (images, samples), seen = eager_detector(), batch(), []
    samples[1].set_metainfo(dict(img_shape=(32, 48)))
    samples[3].set_metainfo(dict(pad_param=(8, 8, 0, 16)))
    model.objectives['image'].adversary.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[2][0]))
    model.loss(images, samples)
    assert seen[0].sum((1, 2)).tolist() == [64, 4 * 6, 64, 6 * 6]
    assert seen[0][1, :4, :6].all() and seen[0][3, 1:7, :6].all()


def test_with_nothing_to_learn_from_every_parameter_still_gets_a_gradient():
    model = detector()
    losses = model.loss(torch.rand(2, 3, 64, 64), [sample(), sample(domain=1)])
    model.parse_losses(losses)[0].backward()
    assert losses['loss_pseudo_cls'] == losses['loss_instance_adv'] == 0
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


def test_pseudo_labels_teach_classes_only():
    model = eager_detector()
    model.loss(*batch())['loss_pseudo_cls'].backward()
    head = model.bbox_head.head_module
    assert any(parameter.grad.any() for parameter in head.cls_preds.parameters())
    assert all(parameter.grad is None for parameter in head.reg_preds.parameters())


def test_ignored_regions_are_not_taught_as_background():
    model, images = detector(), torch.rand(1, 3, 64, 64)
    passed = DenseHeads(model.stock, model.extract_feat(images), [sample()], images.shape[2:])
    objects = InstanceData(bboxes=torch.tensor([[0.0, 0, 32, 32]]), labels=torch.tensor([0]))
    loss = passed.loss([Labels(0, objects, torch.tensor([[16.0, 0, 64, 32]]))])['loss_cls']
    taught = torch.autograd.grad(loss, passed.outputs[0][0])[0][0].any(0)
    assert not taught[:4, 4:].any()
    assert taught[:4, :4].all() and taught[4:].all()


def test_schedule():
    objective = detector(objectives=dict(pseudo=dict(type='PseudoLabels', start=10, ramp=3))).objectives['pseudo']
    strengths = []
    for step in (0, 9, 10, 12, 13, 99):
        MessageHub.get_current_instance().update_info('iter', step)
        strengths.append(objective.strength)
    assert strengths == [0, 0, 0.25, 0.75, 1, 1]


def test_pseudo_labels_are_reported_by_class_and_when_absent(monkeypatch):
    lines = []
    monkeypatch.setattr(report, 'print_log', lambda line, *_: lines.append(line))
    tally = report.PseudoLabelReport(['car', 'person'], interval=2)
    for labels in ([0, 0], [0], [], []):
        tally.add(labels)
    assert lines[0].endswith('car 3, person 0')
    assert lines[1].startswith('No pseudo labels in the last 2 steps')


def test_ia_ssm_is_inline():
    model, images = detector(oa_ssm=None).eval(), torch.rand(1, 3, 64, 64)
    before = model.backbone(images)
    twin = copy.deepcopy(model)
    randomise_zeros(twin.ia_ssm['stage3'])
    assert [torch.equal(*pair) for pair in zip(before, twin.backbone(images), strict=True)] == [True, False, False]
    assert all(map(torch.equal, before, model.backbone(images)))


@torch.no_grad()
def test_detections_do_not_depend_on_companions():
    model = randomise_zeros(detector(test_cfg=dict(score_thr=0.0, max_per_img=5))).eval()
    small, large = (
        torch.randint(256, (3, 50, 60), dtype=torch.uint8),
        torch.randint(256, (3, 96, 128), dtype=torch.uint8),
    )

    def detect(*images):
        return model.test_step(
            dict(inputs=list(images), data_samples=[sample(shape=image.shape[1:]) for image in images])
        )

    alone, together = detect(small)[0].pred_instances, detect(large, small)[1].pred_instances
    assert len(alone) == 5
    assert torch.equal(alone.bboxes, together.bboxes)
    assert torch.equal(alone.scores, together.scores)


def test_inference_runs_no_discriminator():
    model = detector().eval()
    for module in model.objectives.modules():
        module.register_forward_pre_hook(lambda *_: pytest.fail('An objective ran.'))
    assert 'pred_instances' in model.predict(torch.rand(1, 3, 64, 64), [sample()])[0]


@pytest.mark.parametrize(
    'base',
    [
        'retinanet/retinanet_r18_fpn_1x_coco.py',
        'fcos/fcos_r18_fpn_gn-head-center-normbbox-centeronreg-giou_8xb8-amp-lsj-200e_coco.py',
        'cascade_rcnn/cascade-rcnn_r18_fpn_8xb8-amp-lsj-200e_coco.py',
    ],
)
def test_other_stock_detectors(base):
    stock = stock_model(base)
    if 'roi_head' in stock:
        stock.test_cfg.rcnn.score_thr, stock.test_cfg.rpn.max_per_img, stock.train_cfg.rpn_proposal.max_per_img = (
            0.0,
            10,
            10,
        )
    objectives = dict(
        instance=dict(type='InstanceAlignment', threshold=1e-6),
        pseudo=dict(type='PseudoLabels', threshold=1e-6, uncertain=1e-6),
    )
    model = MODELS.build(
        dict(
            stock,
            type='DomainAdaptiveDetector',
            detector=stock.type,
            classes=list(map(str, range(80))),
            objectives=objectives,
        )
    )
    losses = model.loss(*batch())
    assert min(losses['loss_instance_adv'], losses['loss_pseudo_cls']) > 0
    assert model.parse_losses(losses)[0].isfinite()


def test_a_batch_of_one_domain_is_refused():
    with pytest.raises(ValueError, match='2 source and 0 target'):
        detector().loss(torch.rand(2, 3, 64, 64), [sample(), sample()])


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(ia_ssm=dict(type='IASSM', stages=['layer2'])), "no stage 'layer2'. It has: stem, stage1"),
        (dict(ia_ssm=dict(type='IASSM')), 'needs `stages`'),
        (dict(oa_ssm=dict(type='OASSM', levels=[3])), 'the heads take 3 maps'),
        (dict(classes='car'), 'list of distinct names'),
        (dict(size='xl'), 'sizes s, m, l, x'),
        (dict(pretrained=True), 'no published weights'),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        detector(**options)


@pytest.mark.parametrize(
    ('base', 'classes', 'error', 'message'),
    [
        ('yolox/yolox_nano_8xb8-300e_coco.py', 80, TypeError, 'need no objectness'),
        ('rtmdet/rtmdet_tiny_8xb32-300e_coco.py', 2, ValueError, 'num_classes=80'),
    ],
)
def test_unfit_stock_detectors_are_refused(base, classes, error, message):
    stock = stock_model(base)
    with pytest.raises(error, match=message):
        MODELS.build(
            dict(stock, type='DomainAdaptiveDetector', detector=stock.type, classes=list(map(str, range(classes))))
        )
