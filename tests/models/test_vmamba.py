import copy

import pytest
import torch
from helpers import NARROW_VMAMBA, relative_error
from mmengine.logging import MessageHub

from mmssm_da.models.backbones import VMamba
from mmssm_da.models.backbones.vmamba_variants import VARIANTS, identify

PARAMETERS = {
    'v0_tiny': 22_893_448, 'v0_small': 44_417_416, 'v0_base': 76_254_056, '0220_tiny': 32_484_904,
    's2l5_tiny': 30_705_832, 's2l15_small': 50_147_752, 's2l15_base': 88_557_800, 's1l8_tiny': 30_249_064,
    's1l20_small': 49_012_840, 's1l20_base': 86_614_504,
}  # fmt: skip


def narrow(**options):
    """Always the same weights, with steps large enough for the paper's rule to act."""
    torch.manual_seed(0)
    model = VMamba(NARROW_VMAMBA, **options)
    for name, parameter in model.named_parameters():
        if name.endswith('dt_projs_bias'):
            parameter.data.normal_(1, 1)
    return model


@pytest.mark.parametrize('name', VARIANTS)
def test_published_variant(name):
    with torch.device('meta'):
        model = VMamba(name)
    imagenet_head = (8 * VARIANTS[name].width + 1) * 1000
    assert sum(parameter.numel() for parameter in model.parameters()) + imagenet_head == PARAMETERS[name]
    assert identify(model.state_dict()) == name


def test_a_wrong_variant_is_named(tmp_path):
    torch.save({'model': VMamba('s1l8_tiny').state_dict()}, file := tmp_path / 'official.pth')
    with pytest.raises(ValueError, match=r"official\.pth: .* holds arch='s1l8_tiny'"):
        VMamba('0220_tiny', init_cfg=dict(type='Pretrained', checkpoint=str(file))).init_weights()


@pytest.mark.parametrize('out_indices', [(3,), (0, 1), (0, 1, 2, 3)])
def test_a_classifiers_checkpoint_serves_any_stages(tmp_path, out_indices):
    source = narrow()
    official = {
        key.replace('outnorm3', 'classifier.norm'): x[..., None, None] if 'fc1.weight' in key else x
        for key, x in source.state_dict().items()
    }
    torch.save({'model': official | {'classifier.head.weight': torch.zeros(9, 128)}}, file := tmp_path / 'official.pth')
    model = VMamba(NARROW_VMAMBA, out_indices=out_indices, pretrained=str(file))
    model.init_weights()
    assert all(torch.equal(x, source.state_dict().get(key, x)) for key, x in model.state_dict().items())
    outputs = model(torch.randn(2, 3, 45, 70))
    assert [x.shape[1:] for x in outputs] == [
        [(16, 12, 18), (32, 6, 9), (64, 3, 5), (128, 2, 3)][i] for i in out_indices
    ]
    sum(x.square().sum() for x in outputs).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_published_weights_by_name(monkeypatch):
    weights, asked = VMamba().state_dict(), []
    monkeypatch.setattr(
        torch.hub, 'load_state_dict_from_url', lambda url, **how: asked.append((url, how)) or {'model': weights}
    )
    (model := VMamba(pretrained=True)).init_weights()
    ((url, how),) = asked
    assert url.endswith('/%2320240220/vssmtiny_dp02_ckpt_epoch_258.pth') and how['weights_only']
    assert all(map(torch.equal, model.state_dict().values(), weights.values()))


def test_frozen_stages():
    model = narrow(frozen_stages=2).train()
    frozen = {
        '.'.join(name.split('.')[:2]) for name, parameter in model.named_parameters() if not parameter.requires_grad
    }
    assert {name for name in frozen if not name.startswith('patch_embed')} == {'layers.0', 'layers.1'}
    assert [layer.training for layer in model.layers] == [False, False, True, True]
    assert not any(parameter.requires_grad for parameter in model.patch_embed.parameters())


def test_with_cp_changes_no_gradient():
    gradients = []
    for with_cp in (False, True):
        model = narrow(with_cp=with_cp, frozen_stages=0, hss={})
        model(torch.randn(4, 3, 32, 32))[0][:, 0].sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters() if parameter.requires_grad])
    assert all(map(torch.equal, *gradients))


def test_alpha_zero_is_exactly_plain_vmamba_and_each_rule_differs():
    images = torch.randn(2, 3, 40, 40)
    rules = [
        None,
        dict(alpha=0),
        dict(alpha=0.25),
        dict(hard=True),
        dict(rule='released'),
        dict(rule='released', hard=True),
    ]
    plain, zero, *others = (narrow(hss=hss).eval()(images)[0] for hss in rules)
    assert torch.equal(plain, zero)
    assert len({output.sum().item() for output in (plain, *others)}) == 5


@pytest.mark.parametrize('rule', ['paper', 'released'])
def test_the_suppressed_fraction_is_logged_for_each_stage(rule):
    narrow(hss=dict(rule=rule))(torch.randn(2, 3, 64, 64))
    hub = MessageHub.get_current_instance()
    assert all(0.1 < hub.get_scalar(f'train/suppressed{stage}').current() <= 1 for stage in (1, 2, 3, 4))


def test_compiles_whole():
    model, images = narrow(hss={}).eval(), torch.randn(1, 3, 32, 32, requires_grad=True)
    results = []
    for each in (model, torch.compile(copy.deepcopy(model), fullgraph=True, backend='aot_eager')):
        results.append(torch.autograd.grad(each(images)[0][:, 0].sum(), images)[0])
    assert relative_error(*results) < 1e-5
