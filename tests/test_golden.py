"""Published checkpoints would load, and give the official models' outputs: synthetic weights prove both."""

import inspect
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SHARED, relative_error, sample
from mmengine.registry import MODELS
from mmengine.runner import load_checkpoint

from mmssm_da.models.backbones.vmamba_variants import PUBLISHED
from mmssm_da.models.layers import Mamba, TextEmbeddings

GOLDEN = Path(os.environ.get('MMSSM_DA_GOLDEN', SHARED / 'golden'))
DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f'{GOLDEN} has no cases; set MMSSM_DA_GOLDEN'))


@pytest.mark.parametrize('name', sorted(path.stem for path in GOLDEN.glob('*.json')) or [ABSENT])
def test_golden(name, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    case = json.loads((GOLDEN / f'{name}.json').read_text())
    config, weights, inputs = case['config'], draw(case['weights']), draw(case['inputs'])
    inputs = {key: value.to(DEVICE) for key, value in inputs.items()}
    run = mamba if 'd_model' in config else yolo_world if 'widen_factor' in config else vmamba
    outputs = run(config, weights, inputs, str(tmp_path / 'checkpoint.pth'))
    with np.load(GOLDEN / f'{name}.npz') as expected:
        errors = {key: relative_error(outputs[key], expected[key]) for key in expected}
    assert errors
    assert all(error <= 1e-4 for error in errors.values()), errors


def draw(specs):
    def tensor(key, spec):
        values = np.random.RandomState(zlib.crc32(key.encode())).uniform(spec['low'], spec['high'], spec['shape'])
        return torch.from_numpy(np.asarray(values).astype(spec['dtype']))

    return {key: tensor(key, spec) for key, spec in specs.items()}


def record_outputs(modules):
    outputs = []
    for module in modules:
        module.register_forward_hook(lambda _, __, output: outputs.append(output))
    return outputs


def mamba(config, weights, inputs, file):
    torch.save(weights, file)
    layer = Mamba(**{key: value for key, value in config.items() if key in inspect.signature(Mamba).parameters})
    layer.load_state_dict(torch.load(file))
    x = inputs['x'].requires_grad_()
    output = layer.to(DEVICE)(x)
    (output * inputs['output_weights']).sum().backward()
    return {'output': output, 'grad_x': x.grad}


def yolo_world(config, weights, inputs, file):
    text_encoder = {config['omitted_prefix'] + 'model.text_projection.weight': torch.zeros(512, 512)}
    torch.save({'meta': {}, 'state_dict': weights | text_encoder}, file)
    classes = [f'class {index}' for index in range(config['num_classes'])]
    # On CPU, torch sums channels-last batch statistics naively. That alone moves these losses by 1e-4.
    options = dict(size=config['size'], neck=dict(blank=False), channels_last='gt_boxes' not in config)
    model = MODELS.build(dict(type='DomainAdaptiveDetector', detector='YOLOWorld', classes=classes, **options))
    load_checkpoint(model.to(DEVICE), file)
    for module in model.modules():
        if isinstance(module, TextEmbeddings):
            module.fill(inputs['text'])
    head, images = model.bbox_head, inputs['image']
    seen = record_outputs([model.backbone, model.neck, head.head_module])
    outputs = {}
    if 'gt_boxes' in config:
        assigned = record_outputs([head.assigner])
        samples = [
            sample(*truth, shape=images.shape[2:]).to(DEVICE)
            for truth in zip(config['gt_boxes'], config['gt_labels'], strict=True)
        ]
        # Our losses are means over the images; the official ones are sums.
        outputs = {name: loss * len(images) for name, loss in model.loss(images, samples).items()}
        sum(outputs.values()).backward()
        outputs['target_scores'] = assigned[0]['assigned_scores']
        outputs['grad_box_bias'] = torch.stack([branch[2].bias.grad for branch in head.head_module.reg_preds])
        outputs['grad_stem_weight'] = model.backbone.stem.conv.weight.grad
    else:
        logits, distances = model.eval()(images)
        points = torch.cat(
            head.prior_generator.grid_priors([level.shape[2:] for level in logits], device=DEVICE, with_stride=True)
        )
        flat = torch.cat([level.flatten(2).mT for level in distances], 1)
        outputs['boxes'] = head.bbox_coder.decode(points[None, :, :2], flat, points[:, 2])
    step = config.get('channel_step', 1)
    for level, (c, p, logits, distances) in enumerate(zip(seen[0], seen[1], *seen[2][:2], strict=True), 3):
        outputs |= {
            f'c{level}': c[:, ::step],
            f'p{level}': p[:, ::step],
            f'class_logits{level}': logits,
            f'box_distances{level}': distances,
        }
    return outputs


def vmamba(config, weights, inputs, file):
    torch.save({'model': weights}, file)
    described = {key: config[key] for key in ('width', 'depths', 'd_state', 'ssm_ratio', 'gate')} | {
        'v0': config['stem'] == 'conv4x4'
    }
    published = (
        name.removeprefix('vmamba_') for name, url in PUBLISHED.items() if url.endswith(f'/{config.get("checkpoint")}')
    )
    hss = dict(rule='released', alpha=config['alpha']) if 'alpha' in config else None
    model = MODELS.build(
        dict(
            _scope_='mmpretrain',
            type='CheckedImageClassifier',
            backbone=dict(type='VMamba', arch=next(published, described), hss=hss),
            neck=dict(type='GlobalAveragePooling'),
            head=dict(type='LinearClsHead', in_channels=8 * config['width'], num_classes=config['num_classes']),
        )
    )
    load_checkpoint(model.to(DEVICE), file)
    stages = record_outputs(layer.blocks for layer in model.backbone.layers)
    scores = record_outputs(module for name, module in model.named_modules() if name.endswith('.score'))
    image = inputs['image'].requires_grad_()
    logits = model.eval()(image)
    (logits * inputs['logit_weights']).sum().backward()
    outputs = {f'stage{index}': stage[:, :: config['channel_step']] for index, stage in enumerate(stages, 1)}
    return outputs | {'logits': logits, 'grad_image': image.grad, 'scores': scores and torch.cat(scores, 1)[..., 0]}
