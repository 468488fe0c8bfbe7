"""Loading is strict, and never relabels."""

import json

import pytest
import torch
from helpers import NARROW_VMAMBA, detector, randomise_zeros, same_weights
from mmengine.registry import MODELS
from mmengine.runner import load_checkpoint

from mmssm_da.models import record
from mmssm_da.models.yolo_world import YOLOWorld


@pytest.fixture
def save(tmp_path):
    def save(weights, key='state_dict'):
        torch.save({key: weights}, tmp_path / 'weights.pth')
        return str(tmp_path / 'weights.pth')

    return save


def published(size):
    """Random weights under the keys of a published YOLO-World."""
    weights = YOLOWorld(['car'], size).state_dict()
    weights = {
        key.replace('backbone.', 'backbone.image_model.'): x
        for key, x in weights.items()
        if not key.endswith('vectors')
    }
    return weights | {'backbone.text_model.model.text_projection.weight': torch.zeros(1)}


@pytest.mark.parametrize(
    ('size', 'count'), [('s', 12_759_864), ('m', 28_376_142), ('l', 46_832_034), ('x', 72_886_361)]
)
def test_yolo_world_has_the_official_number_of_parameters(size, count):
    with torch.device('meta'):
        model = YOLOWorld(list('abcdefgh'), size)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_published_weights_by_name(save, monkeypatch):
    weights, asked = published('s'), []
    monkeypatch.setattr('huggingface_hub.hf_hub_download', lambda *where: asked.append(where) or save(weights))
    model = detector(size='s', pretrained=True)
    assert asked == [('wondervictor/YOLO-World', 'yolo_world_v2_s_obj365v1_goldg_pretrain-55b943ea.pth')]
    assert torch.equal(model.backbone.stem.conv.weight, weights['backbone.image_model.stem.conv.weight'])
    assert not any('text_model' in key for key in model.state_dict())


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*_):
        raise FileNotFoundError

    monkeypatch.setattr('huggingface_hub.hf_hub_download', offline)
    with pytest.raises(
        OSError, match=r'yolo_world_v2_m could not be downloaded from hf://.* `pretrained` in the config'
    ):
        detector(pretrained='yolo_world_v2_m')


def test_a_wrong_yolo_world_is_named(save):
    file = save(published('s'))
    with pytest.raises(ValueError, match=r"weights\.pth: .*holds YOLO-World v2 S, which needs size='s'"):
        detector(pretrained=file)
    for model in (detector(), YOLOWorld(['car'], 'm')):
        with pytest.raises(ValueError, match="needs size='s'"):
            load_checkpoint(model, file)
    with pytest.raises(ValueError, match='YOLO-World v1'):
        detector(size='s', pretrained=save({key: x for key, x in published('s').items() if '.norm.' not in key}))


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / 'bad.pth').write_bytes(b'<html>')
    with pytest.raises(ValueError, match=r'bad\.pth is damaged'):
        detector(pretrained=str(tmp_path / 'bad.pth'))


def test_round_trip_and_record(save):
    trained, fresh = randomise_zeros(detector()), detector()
    load_checkpoint(fresh, save(trained.state_dict()))
    assert same_weights(fresh.state_dict(), trained.state_dict())
    stored = json.loads(bytes(trained.state_dict()['_extra_state'].tolist()))
    assert (stored['format_version'], stored['classes']) == (1, ['car', 'person'])
    assert stored['prompts']['oa_ssm.0.prototypes'] == ['A photo of car', 'A photo of person']


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(classes=['person', 'car']), 'trained with the classes'),
        (dict(classes=['car', 'bus']), 'trained with the classes'),
        (dict(oa_ssm=dict(type='OASSM', template='{}')), 'trained with the prompts'),
        (dict(oa_ssm=None), r'unexpected \(first: oa_ssm'),
        (dict(ia_ssm=dict(type='IASSM', stages=['stage2', 'stage3'])), r'unexpected \(first: ia_ssm.stage4'),
        (
            dict(ia_ssm=dict(type='IASSM', stages=['stage1', 'stage2', 'stage3', 'stage4'])),
            r'missing \(first: ia_ssm.stage1',
        ),
    ],
)
def test_another_config_is_refused(save, options, message):
    with pytest.raises(ValueError, match=message):
        load_checkpoint(detector(**options), save(detector().state_dict()))


def test_discriminators_are_optional_both_ways(save):
    plain, adapted = detector(objectives=None), detector()
    load_checkpoint(plain, save(adapted.state_dict()))
    assert torch.equal(plain.backbone.stem.conv.weight, adapted.backbone.stem.conv.weight)
    load_checkpoint(adapted, save((plain := detector(objectives=None)).state_dict()))
    assert torch.equal(plain.backbone.stem.conv.weight, adapted.backbone.stem.conv.weight)


def test_fine_tuning_takes_the_new_classes_text(save):
    old, classes = detector(), ['bus', 'cat', 'dog']
    new = detector(classes=classes, pretrained=save(old.state_dict()))
    assert torch.equal(new.backbone.stem.conv.weight, old.backbone.stem.conv.weight)
    assert torch.equal(new.bbox_head.head_module.text(), detector(classes=classes).bbox_head.head_module.text())


def test_a_newer_format_is_refused(save, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(record, 'FORMAT_VERSION', 2)
        file = save(detector().state_dict())
    with pytest.raises(ValueError, match='format version 2'):
        load_checkpoint(detector(), file)


def classifier(classes=None, outputs=2):
    head = dict(type='LinearClsHead', in_channels=128, num_classes=outputs)
    backbone = dict(type='VMamba', arch=NARROW_VMAMBA)
    return MODELS.build(
        dict(_scope_='mmpretrain', type='CheckedImageClassifier', classes=classes, backbone=backbone, head=head)
    )


def test_a_classifier_keeps_and_checks_its_classes(save):
    trained, fresh = classifier(['cat', 'dog']), classifier()
    file = save(trained.state_dict())
    load_checkpoint(fresh, file)
    assert fresh.classes == ['cat', 'dog']
    assert same_weights(fresh.state_dict(), trained.state_dict())
    with pytest.raises(ValueError, match='trained with the classes'):
        load_checkpoint(classifier(['dog', 'cat']), file)
    with pytest.raises(ValueError, match=r'head\.fc\.weight is \(2, 128\), not \(3, 128\)'):
        load_checkpoint(classifier(outputs=3), file)
