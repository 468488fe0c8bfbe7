import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import randomise_zeros, relative_error
from mmengine.registry import MODELS

from mmssm_da.models.layers import IASSM, OASSM, ImageMamba, TextEmbeddings, reverse_gradient, text

CLASSES = ['car', 'person', 'bus']
BLOCKS = [
    dict(type='IASSM'),
    dict(type='IASSM', ssm=False),
    dict(type='IASSM', conv=False, prompt=False, directions=2),
    dict(type='IASSM', structure='serial'),
    dict(type='OASSM', classes=CLASSES, directions=4),
    dict(type='OASSM', classes=CLASSES, structure='serial'),
    dict(type='OASSM', classes=CLASSES, prompt=False),
    dict(type='MambaBlock'),
    dict(type='GCBlock'),
    dict(type='ViTBlock'),
]


@pytest.mark.parametrize('config', BLOCKS, ids=str)
def test_starts_as_the_identity_and_then_uses_every_parameter(config):
    block, x = MODELS.build(dict(config, channels=24)), torch.randn(2, 24, 5, 7)
    assert torch.equal(block(x), x)
    randomise_zeros(block)(x).square().sum().backward()
    assert [name for name, parameter in block.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize('kind', ['IASSM', 'OASSM'])
def test_equals_the_papers_equations(kind):
    x = torch.randn(2, 16, 4, 6)
    pixels = x.permute(0, 2, 3, 1)
    if kind == 'IASSM':
        block = randomise_zeros(IASSM(16))
        prompt = block.prompt.expand_as(pixels)  # Eq. 8
    else:
        block = randomise_zeros(OASSM(16, CLASSES))
        prompt = block.similarity(pixels) @ block.project_prototypes(
            text.embed([f'A photo of {name}' for name in CLASSES])
        )  # Eq. 13
    for_ssm, for_conv = block.reduce(torch.cat([pixels, prompt], -1)).split(8, -1)  # Eq. 9
    expected = block.restore(
        torch.cat([block.pipelines['ssm'](for_ssm), block.pipelines['conv'](for_conv)], -1)
    )  # Eqs. 10-12
    assert relative_error(block(x) - x, expected.permute(0, 3, 1, 2)) < 1e-5


@pytest.mark.parametrize(('directions', 'sees_later_pixels'), [(1, False), (2, True), (4, True)])
def test_directions(directions, sees_later_pixels):
    layer, pixels = ImageMamba(8, directions), torch.randn(1, 3, 4, 8, requires_grad=True)
    (gradient,) = torch.autograd.grad(layer(pixels)[0, 1, 1].sum(), pixels)
    assert gradient[0, 0, 0].any()
    assert bool(gradient[0, 2, 3].any()) == sees_later_pixels


def test_four_directions_commute_with_a_transpose():
    layer, pixels = ImageMamba(8, 4), torch.randn(2, 3, 5, 8)
    assert relative_error(layer(pixels.transpose(1, 2)).transpose(1, 2), layer(pixels)) < 1e-5


def test_initial_steps_are_mambas():
    steps = F.softplus(ImageMamba(64).mamba.dt_proj.bias)
    assert 0.00099 < steps.min() < 0.002 and 0.05 < steps.max() < 0.101


def test_gradient_reversal():
    x = torch.randn(3, requires_grad=True)
    y = reverse_gradient(x, 0.5)
    y.sum().backward()
    assert torch.equal(y, x)
    assert x.grad.tolist() == [-0.5] * 3


def test_shipped_embeddings_are_clips():
    car, truck, cat = text.embed(['A photo of car', 'A photo of truck', 'A photo of cat'])
    assert car.norm().item() == pytest.approx(1, abs=1e-5)
    assert 0.8 < car @ cat < car @ truck < 0.95
    assert TextEmbeddings(['tvmonitor', 'traffic_light'], 'A photo of {}').texts == [
        'A photo of tv monitor',
        'A photo of traffic light',
    ]


def test_other_classes_are_embedded_once_and_kept_in_the_checkpoint(monkeypatch):
    calls = []
    monkeypatch.setattr(text, '_known', {})
    monkeypatch.setattr(text, 'run_clip', lambda texts: calls.append(texts) or torch.randn(len(texts), 512))
    first = TextEmbeddings(['car', 'kärry {0}'])
    second = copy.deepcopy(first)
    assert calls == []
    first()
    monkeypatch.setattr(text, '_known', {})
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(), first())
    assert calls == [['kärry {0}']]


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(ssm=False, conv=False), 'both be off'),
        (dict(structure='x'), 'structure'),
        (dict(directions=3), '1, 2 or 4'),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        IASSM(8, **options)
