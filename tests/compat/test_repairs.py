import os
import pickle

import mmcv
import numpy as np
import pytest
import torch
import torchvision
from helpers import python, write
from mmcv import ops
from mmdet.models.losses import FocalLoss, focal_loss
from mmengine.logging import HistoryBuffer
from mmengine.registry import MODELS, DefaultScope, Registry
from mmengine.runner import CheckpointLoader


def test_starting_python_loads_nothing_but_the_hook():
    script = 'import sys; print(sorted(name for name in sys.modules if name.startswith(("mm", "torch", "numpy"))))'
    assert python('-c', script).strip() == "['mmssm_da_compat']"


def test_components_register_when_mmengine_comes_later():
    script = """
import sys, mmssm_da
print('torch' in sys.modules)
from mmdet.registry import MODELS
print(MODELS.get('IASSM').__name__)
"""
    assert python('-W', 'ignore', '-c', script).split() == ['False', 'IASSM']


def test_all_but_yolo_world_works_without_mmyolo():
    script = """
import sys
sys.modules['mmyolo'] = None
from mmengine.registry import MODELS
import mmssm_da
print(MODELS.build(dict(type='IASSM', channels=8)).prompted)
MODELS.build(dict(type='YOLOWorld'))
"""
    output = python('-W', 'ignore', '-u', '-c', script, check=False)
    assert output.startswith('True') and 'YOLO-World needs mmyolo' in output


@pytest.mark.parametrize('scope', ['mmdet', 'mmyolo', 'mmpretrain'])
def test_every_component_is_found_by_its_bare_name(scope):
    import mmengine.registry

    roots = [each for each in vars(mmengine.registry).values() if isinstance(each, Registry)]
    ours = [
        (root, name, kind)
        for root in roots
        for name, kind in root.module_dict.items()
        if kind.__module__.startswith('mmssm_da.')
    ]
    assert len(ours) > 35
    with DefaultScope.overwrite_default_scope(scope):
        for root, name, kind in ours:
            with root.switch_scope_and_registry(None) as registry:
                assert registry.get(name) is kind
        assert MODELS.build(dict(type='IASSMNeck', in_channels=[8]))([torch.ones(1, 8, 2, 2)])[0].shape == (1, 8, 2, 2)


def test_a_mix_of_mmcv_and_mmcv_lite_gets_the_repair(tmp_path):
    write(tmp_path / 'mmcv-2.1.0.dist-info/METADATA', 'Name: mmcv\nVersion: 2.1.0\n')
    output = python('-c', 'import mmcv', env=dict(os.environ, PYTHONPATH=str(tmp_path)), check=False)
    assert 'pip uninstall -y mmcv mmcv-lite' in output


@pytest.mark.parametrize(('offset', 'kept'), [(0, [1, 0]), (1, [1])])
def test_nms(offset, kept):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])  # IoU is 1/3, or 1/2 with inclusive pixels.
    assert ops.nms(boxes, torch.tensor([0.5, 0.9]), 0.4, offset)[1].tolist() == kept


def test_roi_align_and_its_gradient():
    features, rois = torch.randn(2, 3, 9, 9, requires_grad=True), torch.tensor([[1.0, 2, 3, 14, 11]])
    ours, expected = (
        ops.RoIAlign((2, 3), 0.5)(features, rois),
        torchvision.ops.roi_align(features, rois, (2, 3), 0.5, 0, True),
    )
    assert torch.equal(ours, expected)
    assert torch.equal(*(torch.autograd.grad(each.square().sum(), features)[0] for each in (ours, expected)))


def test_other_compiled_ops_say_what_is_missing():
    with pytest.raises(RuntimeError, match='softnms exists only in the compiled mmcv'):
        ops.soft_nms(torch.rand(2, 4), torch.rand(2))


def test_the_focal_loss_that_cuda_takes_equals_the_cpus():
    logits, labels = torch.randn(6, 3), torch.tensor([0, 1, 2, 3, 3, 1])
    assert torch.equal(focal_loss.sigmoid_focal_loss(logits, labels), FocalLoss()(logits, labels))


def test_a_negative_hue():
    red = np.array([[[0, 0, 255]]], np.uint8)
    assert mmcv.adjust_hue(red, -1 / 3)[0, 0].argmax() == 0


class Reaches:
    def __reduce__(self):
        return getattr, (HistoryBuffer, '__init__')


def test_checkpoints_hold_the_log_history_and_nothing_more(tmp_path):
    file = str(tmp_path / 'checkpoint.pth')
    torch.save({'history': HistoryBuffer([1.0, 3.0], [1, 1]), 'best': np.float32(2)}, file)
    assert CheckpointLoader.load_checkpoint(file)['history'].mean() == 2
    for content, error in ((Reaches(), ValueError), (os.getcwd, pickle.UnpicklingError)):
        torch.save(content, file)
        with pytest.raises(error):
            CheckpointLoader.load_checkpoint(file)
