import copy

import pytest
import torch
from helpers import NARROW_VMAMBA, relative_error, same_weights
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import MODELS
from mmpretrain.structures import DataSample

from mmssm_da.models.generalization import PatchRefiner
from mmssm_da.models.generalization.context import choose_donors, context_positions, move_context
from mmssm_da.models.generalization.grad_cam import grad_cam
from mmssm_da.models.generalization.tokens import feature_tokens, patch_tokens

BACKBONES = {
    'vmamba': (dict(type='VMamba', arch=dict(NARROW_VMAMBA, drop_path_rate=0), with_cp=True), 128, 'patch_embed'),
    'resnet': (dict(type='ResNet', depth=18, base_channels=8, stem_channels=8, with_cp=True), 64, 'layer1'),
    'swin': (
        dict(
            type='SwinTransformer',
            arch=dict(embed_dims=8, depths=[1] * 4, num_heads=[1] * 4),
            window_size=2,
            drop_path_rate=0,
        ),
        64,
        'stages.0',
    ),
    'vit': (
        dict(
            type='VisionTransformer',
            arch=dict(embed_dims=8, num_layers=2, num_heads=1, feedforward_channels=8),
            img_size=64,
        ),
        8,
        'layers.0',
    ),
}


def classifier(name):
    backbone, width, _ = BACKBONES[name]
    neck = None if name == 'vit' else dict(type='GlobalAveragePooling')
    head = dict(type='LinearClsHead', in_channels=width, num_classes=3)
    return MODELS.build(dict(_scope_='mmpretrain', type='ImageClassifier', backbone=backbone, neck=neck, head=head))


def batch(domains=(0, 1, 2, 0)):
    samples = [DataSample(metainfo=dict(domain=domain)).set_gt_label(index % 3) for index, domain in enumerate(domains)]
    return torch.randn(len(domains), 3, 64, 64), samples


@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=12),
    st.integers(1, 40),
    st.booleans(),
    st.sampled_from([0.0, 0.2, 1.0]),
)
def test_context_moves(domains, length, shuffle, ratio):
    torch.manual_seed(length)
    count, domains = len(domains), torch.tensor(domains)
    tokens, cam, confidence = (
        torch.arange(count * length).view(count, length, 1),
        torch.randn(count, length),
        torch.randn(count),
    )
    context, donors = context_positions(cam, 0.25), choose_donors(confidence, ratio, domains)
    before, after = tokens[..., 0], move_context(tokens, context, donors, shuffle)[..., 0]
    is_context = cam.argsort(1).argsort(1) < length // 4
    assert torch.equal(after[~is_context], before[~is_context])
    recipients = confidence.argsort(descending=True)[: count - int(count * (1 - ratio) + 1e-9)].tolist()
    for image, donor in enumerate(donors.tolist()):
        assert (donor >= 0) == (image in recipients and len(domains.unique()) > 1)
        if donor >= 0:
            assert domains[donor] != domains[image]
            assert torch.equal(after[image, context[image]], before[donor, context[donor]])
        else:
            assert torch.equal(after[image].sort().values if shuffle else after[image], before[image])


def test_the_papers_numbers():
    donors = choose_donors(torch.arange(48.0), 0.2, None)
    assert (donors >= 0).nonzero().flatten().tolist() == list(range(38, 48))
    assert len(donors[38:].unique()) == 10
    tokens = torch.arange(3136).view(1, -1, 1)
    moved = move_context(tokens, context_positions(torch.randn(1, 3136), 0.25), torch.tensor([-1]), True)
    assert 770 < (moved != tokens).sum() <= 784


def test_grad_cam_by_hand():
    activation, weights = torch.randn(2, 5, 3, 3, requires_grad=True), torch.randn(4, 5)
    cam = grad_cam(activation, activation.mean((2, 3)) @ weights.T, torch.tensor([3, 1]), (9, 9))
    assert relative_error(cam, torch.einsum('bchw,bc->bhw', activation, weights[[3, 1]]) / 9) < 1e-6


@pytest.mark.parametrize(
    ('shape', 'grid'), [((2, 5, 4, 6), (4, 6)), ((2, 4, 6, 32), (4, 6)), ((2, 24, 5), (4, 6)), ((2, 25, 5), (4, 6))]
)
def test_maps_and_sequences_become_tokens_and_back(shape, grid):
    output = torch.randn(shape)
    tokens = feature_tokens((output, 'size'), (64, 96))
    assert (tokens.grid, tokens.values.shape[1]) == (grid, 24)
    restored, rest = tokens.restore(tokens.values.contiguous())
    assert torch.equal(restored, output) and rest == 'size'


def test_pixel_patches():
    images = torch.randn(1, 3, 10, 9)
    tokens = patch_tokens(images, 4)
    edited = tokens.restore(tokens.values[:, [3, 1, 2, 0]])
    assert torch.equal(edited[..., :4, :4], images[..., 4:8, 4:8])
    assert torch.equal(edited[..., 8:, :], images[..., 8:, :])


@pytest.mark.parametrize('domains', [(0, 1, 2, 0), (1, 1), (0,)])
@pytest.mark.parametrize('on_pixels', [False, True])
@pytest.mark.parametrize('name', BACKBONES)
def test_any_classifier_and_batch(name, on_pixels, domains):
    model, (images, samples) = classifier(name), batch(domains)
    refiner = PatchRefiner(layer=None if on_pixels else f'backbone.{BACKBONES[name][2]}', patch_size=8)
    refined = refiner.loss(model, model.loss, images, samples)['loss']
    refined.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    if (name, on_pixels) != ('vit', False):  # A last attention layer does not see the order of its tokens.
        assert refined != model.loss(images, samples)['loss']
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize('mixed_precision', [False, True])
@pytest.mark.parametrize(
    ('name', 'cam_layer'), [('resnet', None), ('resnet', 'backbone.layer2'), ('vmamba', 'backbone.layers.1.blocks')]
)
def test_the_probe_leaves_no_trace(name, cam_layer, mixed_precision, monkeypatch):
    """Gradients and BatchNorm statistics equal those of a run that is handed the same map."""
    model, (images, samples), maps = classifier(name), batch(), []
    twin, refiner = copy.deepcopy(model), PatchRefiner(f'backbone.{BACKBONES[name][2]}', cam_layer)
    for each, probe in ((model, lambda *args: maps.append(grad_cam(*args)) or maps[0]), (twin, lambda *_: maps[0])):
        monkeypatch.setattr('mmssm_da.models.generalization.refiner.grad_cam', probe)
        torch.manual_seed(1)
        with torch.autocast('cpu', enabled=mixed_precision):
            loss = refiner.loss(each, each.loss, images, samples)['loss']
        loss.backward()
    assert same_weights(model.state_dict(), twin.state_dict())
    assert all(
        torch.equal(ours.grad, theirs.grad) for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True)
    )


def test_dci_alone_leaves_the_other_images_and_picks_by_confidence():
    model, (images, samples), seen = classifier('vmamba'), batch(), []
    doubts = torch.stack([model.loss(images[[i]], [samples[i]])['loss'] for i in range(4)])
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for recipients, expected in (('confident', doubts.argmin()), ('unconfident', doubts.argmax())):
        PatchRefiner(pfs=False, recipients=recipients).loss(model, model.loss, images, samples)
        assert (seen[-1] != images).flatten(1).any(1).nonzero().tolist() == [[expected]]


def test_by_default_the_shuffle_does_not_give_the_label_away():
    model, (images, samples), seen = classifier('vmamba').eval(), batch(), []
    relabelled = [copy.deepcopy(each).set_gt_label((each.gt_label + 1) % 2) for each in samples]
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for options, leaks in (({}, False), ({'explain': 'label'}, True)):
        for labelled in (samples, relabelled):
            torch.manual_seed(0)
            PatchRefiner(None, 'backbone.layers.1.blocks', dci=False, **options).loss(
                model, model.loss, images, labelled
            )
        assert not torch.equal(seen[-1], images)
        assert torch.equal(seen[-1], seen[-3]) != leaks


def test_a_frozen_backbone_can_be_probed():
    model = classifier('resnet')
    model.backbone.requires_grad_(False)
    PatchRefiner().loss(model, model.loss, *batch())['loss'].backward()
    assert model.head.fc.weight.grad.any()


def test_mistakes_are_named():
    model, untagged = classifier('resnet'), [DataSample()]
    with pytest.raises(ValueError, match="donors='any'"):
        PatchRefiner().check(model, untagged)
    with pytest.raises(ValueError, match=r"no layer 'stem'.*backbone\.maxpool"):
        PatchRefiner(layer='stem', donors='any').check(model, untagged)
    with pytest.raises(ValueError, match='has no positions'):
        PatchRefiner(layer='neck').loss(model, model.loss, *batch())
