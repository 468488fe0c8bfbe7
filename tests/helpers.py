"""Small models, images and runs that several test files use."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import MODELS
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from PIL import Image

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / 'configs'
SHARED = Path(os.environ.get('MMSSM_DA_SHARED', ROOT.parent / 'shared'))
NARROW = (0.0625, 0.33, 1024)
FAINT = (64, 192)  # A barely trained detector amplifies louder noise until its scores saturate.
NARROW_VMAMBA = dict(width=16, depths=(1, 1, 1, 1), ssm_ratio=1, drop_path_rate=0.1)


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(x).detach().cpu().double() for x in (actual, expected))
    assert actual.shape == expected.shape
    return ((actual - expected).norm() / expected.norm().clamp(min=1e-30)).item()


def same_boxes(actual, expected, pixels):
    """In any order, since rounding may swap two close scores."""
    near = torch.cdist(actual, expected, p=torch.inf) <= pixels
    return len(actual) == len(expected) and near.any(0).all() and near.any(1).all()


def unpack(pack, folder):
    archive = SHARED / 'data' / f'{pack}.tar.xz'
    if not archive.exists():
        pytest.skip(f'{archive} is absent; set MMSSM_DA_SHARED')
    with tarfile.open(archive) as file:
        file.extractall(folder, filter='data')
    return folder / pack


def save_image(path, size=(64, 48), seed=0, levels=(0, 256), **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.RandomState(seed).randint(*levels, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def voc_xml(objects, size=(64, 48)):
    """``objects`` are (name, xmin, ymin, xmax, ymax, difficult)."""
    edges = '<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>'
    body = ''.join(
        f'<object><name>{name}</name><difficult>{hard}</difficult>{edges.format(*box)}</object>'
        for name, *box, hard in objects
    )
    return f'<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{body}</annotation>'


def make_coco(folder, count=8, classes=('car', 'person'), seed=0):
    """A folder of images with one box of each class."""
    images, annotations = [], []
    for index in range(count):
        save_image(folder / f'{index}.png', seed=seed + index)
        images.append(dict(id=index, file_name=f'{index}.png', width=64, height=48))
        annotations += [
            dict(image_id=index, category_id=label, bbox=[4 + 24 * label, 6 + index % 8, 28, 30])
            for label in range(len(classes))
        ]
    categories = [dict(id=label, name=name) for label, name in enumerate(classes)]
    write(folder / 'boxes.json', dict(images=images, annotations=annotations, categories=categories))
    return dict(type='CocoReader', root=str(folder), annotations='boxes.json')


def make_tree(root, domains=('art', 'photo', 'sketch'), classes=('cat', 'dog'), count=5):
    for d, domain in enumerate(domains):
        for c, name in enumerate(classes):
            for index in range(count):
                save_image(root / domain / name / f'{index}.png', (40, 36), seed=1000 * d + count * c + index)
    return root


def detector(**options):
    """A narrow DA-Mamba."""
    config = Config.fromfile(CONFIGS / '_base_/damamba.py').model
    model = MODELS.build({**config, 'classes': ['car', 'person'], 'size': NARROW, 'pretrained': None, **options})
    model.init_weights()
    return model


def randomise_zeros(model):
    """Wake the blocks that start as the identity."""
    for parameter in model.parameters():
        if not parameter.any():
            parameter.data.normal_(std=0.1)
    return model


def sample(boxes=(), labels=(), domain=0, shape=(64, 64), **meta):
    meta = (
        dict(
            img_shape=shape,
            ori_shape=shape,
            pad_shape=shape,
            scale_factor=(1.0, 1.0),
            domain=domain,
            labelled=not domain,
        )
        | meta
    )
    objects = InstanceData(
        bboxes=torch.tensor(boxes, dtype=torch.float).view(-1, 4), labels=torch.tensor(labels, dtype=torch.long)
    )
    return DetDataSample(metainfo=meta, gt_instances=objects)


def detection_config(folder, source=None, target=None, **overrides):
    """Two epochs of a narrow DA-Mamba whose thresholds are low enough for every term to act."""
    config = Config.fromfile(CONFIGS / 'damamba/demo.py')
    source, target = source or make_coco(folder / 'day'), target or make_coco(folder / 'night', seed=100)
    classes = ['car', 'person']
    config.train_dataloader.dataset.pipeline.insert(2, dict(type='RandomFlip', prob=0.5))
    config.merge_from_dict(
        dict(
            work_dir=str(folder / 'work'),
            log_level='WARNING',
            model=dict(classes=classes, size=NARROW, objectives=low_thresholds()),
            train_cfg=dict(max_epochs=2),
            train_dataloader=dict(
                batch_size=4,
                dataset=dict(
                    classes=classes,
                    source=dict(_delete_=True, reader=source),
                    target=dict(_delete_=True, reader=target),
                ),
            ),
            test_dataloader=dict(dataset=dict(classes=classes, reader=dict(target, _delete_=True))),
        )
    )
    config.merge_from_dict(overrides)
    return config


def low_thresholds():
    return dict(
        image=dict(ramp=0),
        instance=dict(threshold=1e-3, ramp=0),
        pseudo=dict(threshold=5e-3, uncertain=1e-3, start=0, ramp=0),
    )


def with_teacher(config):
    """From the first step, and with thresholds that an untrained detector passes."""
    teacher = dict(type='Teacher', burn_in=0.0, thresholds=(1e-6, 1e-6), uncertain=1e-6)
    config.model.objectives.update(teacher=teacher, pseudo=None)
    return config


def classification_config(folder, **overrides):
    """Two epochs of a narrow DGMamba that refines from the first step."""
    config = Config.fromfile(CONFIGS / 'dgmamba/pacs_narrow.py')
    config.merge_from_dict(
        dict(
            work_dir=str(folder / 'work'),
            log_level='WARNING',
            target_domain='sketch',
            data=dict(root=str(make_tree(folder / 'tree')), allow_truncated=False),
            model=dict(backbone=dict(arch=NARROW_VMAMBA), head=dict(in_channels=128, num_classes=2)),
            custom_hooks=[dict(config.refining, start=0)],
            optim_wrapper=dict(type='OptimWrapper'),
            train_cfg=dict(max_epochs=2),
            train_dataloader=dict(batch_size=4, num_workers=0, sampler=dict(epoch_size=8)),
        )
    )
    config.merge_from_dict(overrides)
    return config


def make_runner(config):
    config = config.copy()
    config.experiment_name = os.urandom(8).hex()  # mmengine shares state among runs of one name.
    return Runner.from_cfg(config)


def train(config):
    """Return the trained weights."""
    return make_runner(config).train().state_dict()


class At(Hook):
    """Calls ``action(runner)`` before a step."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def before_train_iter(self, runner, **_):
        if runner.iter == self.step:
            self.action(runner)


def interrupt(runner):
    raise KeyboardInterrupt


def train_until(config, step, action, error, message=None):
    runner = make_runner(config)
    runner.register_hook(At(step, action))
    with pytest.raises(error, match=message):
        runner.train()


def last_checkpoint(config):
    return Path(config.work_dir, 'last_checkpoint').read_text()


def evaluate(config, checkpoint=None):
    config = config.copy()
    config.load_from = checkpoint or last_checkpoint(config)
    return make_runner(config).test()


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def python(*arguments, executable=sys.executable, check=True, **options):
    """Run Python, and return all that it printed."""
    done = subprocess.run(
        [executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        **options,
    )
    assert (done.returncode == 0) == check, done.stdout[-4000:]
    return done.stdout
