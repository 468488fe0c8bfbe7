import numpy as np
import pytest
import torch
from mmdet.evaluation.functional import eval_map
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmssm_da.datasets.record import Kind
from mmssm_da.evaluation import DetectionMetric, DomainAccuracy

CLASSES = ('a', 'b', 'c', 'never seen')


def scenes(seed, special, detections=25):
    """Overlapping objects, and detections that hit, repeat, stray and take the wrong class."""
    rng, samples = np.random.RandomState(seed), []
    for _ in range(20):
        corners = rng.uniform(0, 60, (rng.randint(7), 2))
        truth = np.hstack([corners, corners + rng.uniform(15, 50, corners.shape)])
        labels, kinds = rng.randint(3, size=len(truth)), special * (rng.rand(len(truth)) < 0.25)
        near = rng.randint(len(truth) + 1, size=rng.randint(detections))
        boxes = np.vstack([truth, [[5, 5, 40, 40]]])[near] + rng.uniform(-6, 6, (len(near), 4))
        guesses = np.where(rng.rand(len(near)) < 0.8, np.append(labels, 3)[near], 0)
        found = dict(
            bboxes=torch.tensor(boxes).float(),
            scores=torch.tensor(rng.rand(len(near))).float(),
            labels=torch.tensor(guesses),
        )
        instances = [
            dict(bbox=box, bbox_label=label, ignore_flag=kind > 0, kind=kind)
            for box, label, kind in zip(truth, labels, kinds, strict=True)
        ]
        samples.append(dict(pred_instances=found, instances=instances))
    return samples


def score(samples, kind=DetectionMetric):
    metric = kind()
    metric.dataset_meta = dict(classes=CLASSES)
    metric.process(None, samples)
    return metric.evaluate(len(samples))


@pytest.mark.parametrize(('seed', 'detections'), [(0, 25), (1, 25), (2, 400)])
def test_against_pycocotools(seed, detections):
    samples, truth, found = scenes(seed, Kind.CROWD, detections), [], []

    def entry(image, label, box):
        left, top, right, bottom = map(float, box)
        return dict(image_id=image, category_id=int(label), bbox=[left, top, right - left, bottom - top], area=1)

    for image, each in enumerate(samples):
        for box in each['instances']:
            truth.append(
                entry(image, box['bbox_label'], box['bbox']) | dict(id=len(truth) + 1, iscrowd=int(box['kind']))
            )
        found += [
            entry(image, label, box) | dict(score=float(value))
            for box, value, label in zip(*each['pred_instances'].values(), strict=True)
        ]
    coco = COCO()
    coco.dataset = dict(
        info={},
        images=[dict(id=i) for i in range(len(samples))],
        categories=[dict(id=i) for i in range(4)],
        annotations=truth,
    )
    coco.createIndex()
    theirs = COCOeval(coco, coco.loadRes(found), 'bbox')
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    ours = score(samples)
    assert [ours['coco_mAP'], ours['coco_AP50']] == pytest.approx(100 * theirs.stats[:2])
    assert ours['per_class']['b']['coco_AP50'] == pytest.approx(
        100 * theirs.eval['precision'][0, :, 1, 0, 2].mean(), abs=0.006
    )
    assert 'never seen' not in ours['per_class']


@pytest.mark.parametrize(('form', 'mode'), [('voc11_AP50', '11points'), ('voc_area_AP50', 'area')])
@pytest.mark.parametrize('seed', [0, 1])
def test_against_mmdet(seed, form, mode):
    samples, truth, found = scenes(seed, Kind.DIFFICULT), [], []
    for each in samples:
        boxes, labels, hard = (
            np.array([box[key] for box in each['instances']]) for key in ('bbox', 'bbox_label', 'ignore_flag')
        )
        boxes, hard = boxes.reshape(-1, 4), hard.astype(bool)
        truth.append(
            dict(bboxes=boxes[~hard], labels=labels[~hard], bboxes_ignore=boxes[hard], labels_ignore=labels[hard])
        )
        boxes, values, labels = (x.numpy() for x in each['pred_instances'].values())
        found.append([np.hstack([boxes, values[:, None]])[labels == label] for label in range(4)])
    expected, _ = eval_map(found, truth, eval_mode=mode, logger='silent', nproc=1)
    assert score(samples)[form] == pytest.approx(100 * expected, abs=1e-3)


def test_no_detections_scores_zero():
    results = score(scenes(0, Kind.ORDINARY, detections=1))
    assert [results[form] for form in ('coco_AP50', 'voc11_AP50', 'voc_area_AP50', 'coco_mAP')] == [0] * 4


def test_accuracy_weighs_domains_equally():
    rows = [('art', 0, 0), ('art', 0, 0), ('art', 1, 1), ('photo', 1, 0)]
    results = score(
        [dict(zip(('domain_name', 'gt_label', 'pred_label'), row, strict=True)) for row in rows], DomainAccuracy
    )
    assert results == dict(accuracy=50, per_domain=dict(art=100, photo=0), per_class=dict(a=100, b=50))
