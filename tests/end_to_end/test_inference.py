"""OpenMMLab's inference APIs on our configs and checkpoints, with no data present."""

import shutil

import pytest
import timm
from helpers import CONFIGS, classification_config, detection_config, last_checkpoint, make_coco, save_image, train
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmpretrain import ImageClassificationInferencer

from mmssm_da.models.layers import text


def test_detection(tmp_path, monkeypatch):
    classes = ['okapi', 'quokka']
    monkeypatch.setattr(text, 'run_clip', lambda texts: text.embed(['car', 'bus', 'cat', 'dog'][: len(texts)]))
    readers = [make_coco(tmp_path / 'data' / name, classes=classes) for name in ('day', 'night')]
    named = dict(dataset=dict(classes=classes))
    config = detection_config(
        tmp_path,
        *readers,
        model=dict(classes=classes, test_cfg=dict(score_thr=0.0)),
        train_dataloader=named,
        test_dataloader=named,
    )
    train(config)
    shutil.rmtree(tmp_path / 'data')
    monkeypatch.setattr(text, '_known', {})
    monkeypatch.setattr(text, 'run_clip', None)

    image = str(save_image(tmp_path / 'new.jpg', (90, 50)))
    model = init_detector(config, last_checkpoint(config), device='cpu')
    found = inference_detector(model, image).pred_instances
    assert (len(found), model.dataset_meta['classes']) == (30, tuple(classes))
    (again,) = DetInferencer(weights=last_checkpoint(config), device='cpu', show_progress=False)(image)['predictions']
    assert again['scores'] == pytest.approx(found.scores.tolist())


def test_the_resnet_config_downloads_only_when_training_starts(monkeypatch):
    asked, create = [], timm.create_model
    monkeypatch.setattr(
        timm, 'create_model', lambda name, pretrained, **rest: asked.append(pretrained) or create(name, **rest)
    )
    model = init_detector(CONFIGS / 'damamba/photo2art.py', device='cpu')
    before = model.backbone.timm_model.conv1.weight.clone()
    assert asked == [False]
    model.init_weights()
    assert asked == [False, True]
    assert not model.backbone.timm_model.conv1.weight.equal(before)


def test_classification(tmp_path):
    train(config := classification_config(tmp_path, model=dict(backbone=dict(pretrained=None))))
    shutil.rmtree(tmp_path / 'tree')
    config.model.backbone.pretrained = 'vmamba_0220_tiny'  # Only training may fetch it.
    (result,) = ImageClassificationInferencer(config, pretrained=last_checkpoint(config))(
        str(save_image(tmp_path / 'new.jpg'))
    )
    assert result['pred_class'] == ['cat', 'dog'][result['pred_scores'].argmax()]
