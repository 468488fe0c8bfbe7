"""The frozen encoder that describes objects for the teacher's prototypes."""

import pytest
import timm
import torch
from helpers import detection_config, evaluate, last_checkpoint, train, with_teacher
from mmdet.models import DetDataPreprocessor
from safetensors.torch import save_file

from mmssm_da.models.adaptation.encoder import FrozenEncoder
from mmssm_da.models.adaptation.objectives import Layout
from mmssm_da.models.adaptation.self_training import Teacher


@pytest.fixture
def tiny(tmp_path):
    """A transformer with 16-pixel patches and 64 channels, and its weights as Hugging Face serves them."""
    save_file(timm.create_model('test_vit').state_dict(), tmp_path / 'model.safetensors')
    return dict(name='test_vit', weights=str(tmp_path / 'model.safetensors'))


@pytest.mark.parametrize(
    'settings',
    [dict(), dict(mean=[104, 116, 124], std=[50, 60, 70]), dict(mean=[0] * 3, std=[255] * 3, bgr_to_rgb=True)],
)
def test_it_sees_the_same_picture_behind_any_preprocessor(tiny, settings):
    bgr, preprocessor = torch.randint(256, (3, 160, 160), dtype=torch.uint8), DetDataPreprocessor(**settings)
    encoder = FrozenEncoder(**tiny)
    encoder.load('cpu')
    found = encoder(preprocessor({'inputs': [bgr], 'data_samples': None})['inputs'], preprocessor)
    stock = timm.create_model('test_vit', True, pretrained_cfg_overlay=dict(file=tiny['weights'])).eval()
    tokens = stock.forward_features(bgr.flip(0)[None] / 127.5 - 1)
    assert torch.allclose(found.flatten(2).mT, tokens[:, 1:], atol=1e-4)


def test_its_cells_stay_square_and_it_draws_no_random_number(tiny):
    state, encoder = torch.get_rng_state(), FrozenEncoder(**tiny, zoom=1.4)
    encoder.load('cpu')
    # 64 pixels become 6 cells, so 44 become 4.1, and the last row is padded.
    assert encoder(torch.zeros(2, 3, 44, 64), DetDataPreprocessor()).shape == (2, 64, 5, 6)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize('settings', [dict(name='resnet18'), dict(zoom=0)])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f'teacher.encoder.{next(iter(settings))}'):
        FrozenEncoder(**settings)


@pytest.mark.parametrize(('classes', 'prototypes'), [(['car'], 40), (['car', 'bus'], 0)])
def test_it_is_refused_where_it_would_do_nothing(classes, prototypes):
    with pytest.raises(ValueError, match='serves the prototypes'):
        Teacher(Layout(classes, [8, 8], [8]), prototypes=prototypes, encoder={})


def test_it_is_in_no_checkpoint_and_only_training_needs_its_weights(tiny, tmp_path):
    config = with_teacher(detection_config(tmp_path, train_cfg=dict(max_epochs=1)))
    config.model.objectives.teacher.encoder = tiny
    weights = train(config)
    assert weights['objectives.teacher.prototypes.levels.0.sums'].shape[1] == 64
    assert weights['objectives.teacher.prototypes.levels.0.sums'].any()
    assert not any('encoder' in key for key in weights)

    (tmp_path / 'model.safetensors').write_text('damaged')
    assert evaluate(config, str(last_checkpoint(config)))
    config.work_dir, config.load_from, config.model.objectives.teacher.burn_in = str(tmp_path / 'again'), None, 0.9
    with pytest.raises(ValueError, match=r'could not be read from .*model\.safetensors'):
        train(config)
    assert not list((tmp_path / 'again').glob('*.pth'))
