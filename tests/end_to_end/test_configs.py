"""Every config builds; each benchmark, kind of ablation and project trains and tests in its real layout."""

import json
import math
from pathlib import Path

import pytest
import torch
import yaml
from benchmark_trees import make_all
from helpers import (
    CONFIGS,
    NARROW,
    NARROW_VMAMBA,
    ROOT,
    evaluate,
    low_thresholds,
    make_coco,
    make_runner,
    sample,
    with_teacher,
    write,
)
from mmengine import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import load_checkpoint
from mmpretrain.structures import DataSample

from mmssm_da.datasets import DataError
from mmssm_da.models.layers import TextEmbeddings, text

pytestmark = pytest.mark.xdist_group('configs')
EVERY_CONFIG = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.glob('d*/**/*.py'))
BENCHMARKS = ['c2f', 'c2f_dense', 'c2b', 'day2night', 'k2c', 's2c', 'voc2clipart', 'voc2comic']


@pytest.fixture(scope='module')
def data_root(tmp_path_factory):
    return make_all(tmp_path_factory.mktemp('data'))


@pytest.fixture
def with_data(data_root, monkeypatch):
    monkeypatch.setenv('MMSSM_DA_DATA', str(data_root))


def shrink(config):
    """Narrow the model and drop its downloads, and change nothing else about it."""
    model = config.model
    if model.get('detector') == 'YOLOWorld':
        model.update(pretrained=None, size='s' if 'type' in model.backbone else NARROW)
    if model.backbone.get('type') == 'VMamba':
        model.backbone.update(arch=NARROW_VMAMBA, pretrained=None)
        (model.head if 'head' in model else model.neck).in_channels = 128 if 'head' in model else [16, 32, 64, 128]
    for name in ('init_cfg', 'pretrained'):
        if model.backbone.get(name):
            model.backbone[name] = None if name == 'init_cfg' else False
    return config


def resize(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if key in ('scale', 'crop_size'):
            node[key] = 64 if isinstance(value, int) else (64, 64)
        elif isinstance(value, dict | list):
            resize(value)


def few_steps(path, folder, edit=None):
    """Train for two steps and test. Return the last log values and the results file."""
    config = shrink(Config.fromfile(path))
    config.update(work_dir=str(folder), log_level='WARNING', param_scheduler=None)
    config.train_cfg.max_epochs = 1
    for loader in filter(None, (config.get(f'{name}_dataloader') for name in ('train', 'val', 'test'))):
        loader.update(num_workers=0, persistent_workers=False)
        resize(loader)
    if 'Domain' in config.train_dataloader.sampler.type:
        config.train_dataloader.sampler.epoch_size = 4
    for name, objective in (config.model.get('objectives') or {}).items():
        (objective or {}).update(low_thresholds().get(name, {}))
    for hook in config.get('custom_hooks', ()):
        hook.update({'start': 0} if 'Refining' in hook['type'] else {})
    if edit:
        edit(config)
    runner = make_runner(config)
    runner.train()
    log = {name.removeprefix('train/'): history.current() for name, history in runner.message_hub.log_scalars.items()}
    assert math.isfinite(log['loss'])
    metrics = evaluate(config)
    return log, json.loads(Path(folder, 'results.json').read_text()) if 'results' in config.default_hooks else metrics


@pytest.mark.parametrize('name', EVERY_CONFIG)
def test_builds_without_a_download(name, monkeypatch):
    monkeypatch.setattr(text, 'run_clip', None)
    config = shrink(Config.fromfile(CONFIGS / name))
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = MODELS.build(config.model)
    assert all(module().any() for module in model.modules() if isinstance(module, TextEmbeddings))
    assert Config.fromstring(config.pretty_text, '.py').model.type == type(model).__name__


@pytest.mark.parametrize('name', ['pacs', 'variants/pacs_small', 'variants/pacs_base'])
def test_each_size_of_dgmamba_takes_a_step_at_full_width(name):
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        model = MODELS.build(Config.fromfile(CONFIGS / f'dgmamba/{name}.py').model)
    model.loss(torch.randn(1, 3, 64, 64), [DataSample().set_gt_label(6)])['loss'].backward()
    assert model.backbone.patch_embed[0].weight.grad.any()


def test_the_model_index_lists_real_configs():
    files = yaml.safe_load((ROOT / 'model-index.yml').read_text())['Import']
    listed = {
        entry['Config'].removeprefix('configs/')
        for file in files
        for entry in yaml.safe_load((ROOT / file).read_text())['Models']
    }
    assert listed == {name for name in EVERY_CONFIG if name.count('/') == 1}


@pytest.mark.parametrize(
    ('name', 'training', 'testing'),
    list(
        zip(
            BENCHMARKS,
            [[3, 9], [3, 3], [3, 3], [3, 2], [2, 3], [2, 3], [4, 4], [4, 2]],
            [6, 2, 3, 2, 2, 2, 4, 2],
            strict=True,
        )
    ),
)
def test_detection_benchmark(with_data, tmp_path, name, training, testing):
    log, results = few_steps(CONFIGS / f'damamba/{name}.py', tmp_path)
    assert {'image_domain_acc', 'instance_domain_acc', 'target_mask_coverage', 'pseudo_labels'} <= log.keys()
    assert (results['training']['images'], results['test']['images'], results['selection']) == (
        training,
        testing,
        'last step',
    )
    assert 0 <= results['metrics']['per_class']['dog' if 'voc' in name else 'car']['voc11_AP50'] <= 100


@pytest.mark.parametrize('name', BENCHMARKS)
def test_arms_share_augmentation_and_schedule(name):
    method = Config.fromfile(CONFIGS / f'damamba/{name}.py')
    for arm in ('source_only', 'uda', 'oracle', 'teacher'):
        config = Config.fromfile(CONFIGS / f'damamba/{arm if arm == "teacher" else "baselines"}/{name}_{arm}.py')
        assert all(
            config[key] == method[key] for key in ('train_cfg', 'optim_wrapper', 'param_scheduler', 'test_dataloader')
        )
        assert config.train_dataloader.dataset.pipeline == method.train_dataloader.dataset.pipeline
        assert config.train_dataloader.batch_size == (2 if arm == 'source_only' else 4)


@pytest.mark.parametrize(
    ('name', 'protocol'),
    [
        ('baselines/c2f_source_only', 'Cityscapes train'),
        (
            'baselines/c2f_uda',
            'Cityscapes train and unlabelled Foggy Cityscapes train at densities [0.005, 0.01, 0.02]',
        ),
        ('baselines/k2c_oracle', 'KITTI training and labelled (oracle) Cityscapes train'),
    ],
)
def test_baseline(with_data, tmp_path, name, protocol):
    log, results = few_steps(CONFIGS / f'damamba/{name}.py', tmp_path)
    assert results['training']['protocol'] == protocol
    assert ('loss_image_adv' in log) == ('uda' in name)


@pytest.mark.parametrize('name', ['ia_c4', 'oa_conv_prompt', 'mamba', 'gc', 'vit', 'serial', 'no_pseudo'])
def test_detection_ablation(with_data, tmp_path, name):
    log, _ = few_steps(CONFIGS / f'damamba/ablations/c2f_{name}.py', tmp_path)
    assert ('loss_pseudo_cls' in log) == (name != 'no_pseudo')


def test_the_papers_schedule(with_data, tmp_path):
    config = shrink(Config.fromfile(CONFIGS / 'damamba/c2f.py'))
    config.update(work_dir=str(tmp_path), log_level='WARNING')
    runner = make_runner(config)
    steps = runner.train_loop.max_iters // 40
    runner.optim_wrapper = runner.build_optim_wrapper(config.optim_wrapper)
    schedulers, rates = runner.build_param_scheduler(config.param_scheduler), []
    for _ in range(40 * steps):
        rates.append(runner.optim_wrapper.get_lr()['lr'][0])
        for scheduler in schedulers:
            scheduler.step()
    assert [rates[0], rates[5 * steps], rates[20 * steps], rates[-1]] == pytest.approx([1e-6, 1e-3, 1e-3, 1e-5])


@pytest.mark.parametrize(
    ('name', 'advice'),
    [('damamba/c2f', r'(?s)leftImg8bit_trainvaltest\.zip.*trainvaltest_foggy\.zip'), ('dgmamba/pacs', 'Download PACS')],
)
def test_without_data_it_says_what_to_download(tmp_path, monkeypatch, name, advice):
    monkeypatch.setenv('MMSSM_DA_DATA', str(tmp_path / 'nothing'))
    with pytest.raises(DataError, match=advice) as error:
        few_steps(CONFIGS / f'{name}.py', tmp_path)
    assert str(tmp_path / 'nothing') in str(error.value)


@pytest.mark.parametrize(
    ('name', 'target'),
    [
        ('pacs', 'sketch'), ('vlcs', 'VOC2007'), ('office_home', 'Real World'), ('terra_incognita', 'location_100'),
        ('domain_net', 'sketch'), ('demo', 'fog'), ('variants/pacs_released', 'sketch'),
        ('variants/pacs_vmamba', 'sketch'), ('ablations/pacs_pfs_only', 'sketch'), ('ablations/pacs_hsm_20', 'sketch'),
        ('ablations/pacs_dci_only', 'sketch'), ('ablations/pacs_spr_block3', 'sketch'),
        ('variants/pacs_swad', 'sketch'), ('narrow/pacs_resnet18_refined', 'photo'),
    ],
)  # fmt: skip
def test_generalization_benchmark(with_data, tmp_path, name, target):
    log, results = few_steps(CONFIGS / f'dgmamba/{name}.py', tmp_path)
    assert list(results['metrics']['per_domain']) == [target]
    assert target not in results['training']['domains']
    assert results['selection'].startswith('best on source validation')
    assert ('suppressed4' in log) == bool(Config.fromfile(CONFIGS / f'dgmamba/{name}.py').model.backbone.get('hss'))


@pytest.mark.parametrize('name', ['damamba_faster_rcnn', 'damamba_rtmdet', 'damamba_yolov8'])
def test_damamba_project(with_data, tmp_path, name):
    def detect_anything(config):
        config.model.objectives.instance.threshold = 1e-6
        config.model.objectives.pseudo.update(threshold=1e-6, uncertain=1e-6)
        if 'rcnn' in name:
            config.model.test_cfg.rpn.max_per_img = config.model.train_cfg.rpn_proposal.max_per_img = 20

    log, results = few_steps(ROOT / f'projects/{name}/config.py', tmp_path, detect_anything)
    assert min(log['loss_pseudo_cls'], log['loss_instance_adv'], log['loss_image_adv'], log['target_mask_coverage']) > 0
    assert results['test']['images'] == 6


@pytest.mark.parametrize('name', ['damamba_faster_rcnn', 'damamba_rtmdet', 'damamba_yolov8'])
def test_the_teacher_on_a_stock_detector(with_data, tmp_path, name):
    def teach(config):
        with_teacher(config)
        if 'rcnn' in name:
            config.model.test_cfg.rpn.max_per_img = config.model.train_cfg.rpn_proposal.max_per_img = 20

    log, _ = few_steps(ROOT / f'projects/{name}/config.py', tmp_path, teach)
    assert min(log['loss_teacher_cls'], log['loss_teacher_box'], log['teacher_pseudo_labels']) > 0
    assert log['loss_teacher_soft'] != 0
    assert (tmp_path / 'selected.pth').exists()


@pytest.mark.parametrize('name', ['damamba_faster_rcnn', 'damamba_rtmdet', 'damamba_yolov8', 'ssm_necks'])
def test_a_stock_checkpoint_gives_the_stock_detections(tmp_path, name):
    config = shrink(Config.fromfile(ROOT / f'projects/{name}/config.py'))
    config.model.test_cfg.get('rcnn', config.model.test_cfg).update(score_thr=0.0, min_bbox_size=-1)
    config.model.test_cfg.get('rpn', {}).update(max_per_img=50)
    stock = {
        key: value
        for key, value in config.model.items()
        if key not in ('detector', 'classes', 'ia_ssm', 'oa_ssm', 'objectives')
    }
    stock |= {'neck': config.model.neck.neck.neck} if name == 'ssm_necks' else {'type': config.model.detector}
    with DefaultScope.overwrite_default_scope(config.default_scope):
        plain, ours = MODELS.build(type(config.model)(stock)), MODELS.build(config.model)
    torch.save({'state_dict': plain.state_dict()}, tmp_path / 'stock.pth')
    load_checkpoint(ours, str(tmp_path / 'stock.pth'))
    # In one memory layout both round alike, so that no tie in NMS can fall differently.
    images = torch.randn(1, 3, 64, 96).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        expected, found = (
            model.to(memory_format=torch.channels_last)
            .eval()
            .predict(images, [sample(shape=(64, 96))])[0]
            .pred_instances
            for model in (plain, ours)
        )
    assert len(expected) > 0
    assert torch.equal(found.bboxes, expected.bboxes)
    assert torch.equal(found.scores, expected.scores)


@pytest.mark.parametrize('name', ['adversarial_only', 'ssm_necks', 'patch_refining_resnet', 'patch_refining_swin'])
def test_other_project(with_data, tmp_path, name):
    def small(config):
        if 'swin' in name:
            config.model.backbone.update(img_size=64, pad_small_map=True)
        if name == 'adversarial_only':
            config.model.test_cfg.rpn.max_per_img = config.model.train_cfg.rpn_proposal.max_per_img = 20

    log, results = few_steps(ROOT / f'projects/{name}/config.py', tmp_path, small)
    assert ('loss_image_adv' in log) == (name == 'adversarial_only')
    assert 'per_class' in results['metrics']


def test_vmamba_under_mask_rcnn(tmp_path):
    make_coco(tmp_path, 4)
    content = json.loads((tmp_path / 'boxes.json').read_text())
    for number, entry in enumerate(content['annotations'], 1):
        x, y, width, height = entry['bbox']
        entry.update(id=number, area=width * height, iscrowd=0, segmentation=[[x, y, x + width, y, x, y + height]])
    file = str(write(tmp_path / 'boxes.json', content | {'info': {}}))

    def use_it(config):
        for name in ('train', 'val', 'test'):
            config[f'{name}_dataloader'].dataset.update(
                ann_file=file, data_prefix=dict(img=str(tmp_path)), metainfo=dict(classes=('car', 'person'))
            )
        config.val_evaluator.ann_file = config.test_evaluator.ann_file = file
        config.model.roi_head.bbox_head.num_classes = config.model.roi_head.mask_head.num_classes = 2
        config.model.test_cfg.rpn.max_per_img = config.model.train_cfg.rpn_proposal.max_per_img = 10

    log, metrics = few_steps(ROOT / 'projects/vmamba_mask_rcnn/config.py', tmp_path / 'work', use_it)
    assert {'loss_mask', 'suppressed1'} <= log.keys()
    assert 'coco/segm_mAP' in metrics
