"""``export``, and ``torch.compile``."""

import json
import re

import onnx
import onnxruntime
import pytest
import torch
from helpers import FAINT, NARROW_VMAMBA, ROOT, randomise_zeros, relative_error, same_boxes, save_image
from mmengine import Config
from mmengine.registry import DefaultScope

from mmssm_da.apis import export as exporting
from mmssm_da.apis.predict import predict
from mmssm_da.cli import main
from mmssm_da.deployment.graphs import DetectorGraph
from mmssm_da.deployment.trained import TrainedModel, build_for_inference
from mmssm_da.models.backbones import VMamba
from mmssm_da.models.layers import HSS, IASSM, OASSM, FourWayMixer
from mmssm_da.ops.onnx import OPSET, exportable_scan

pytestmark = pytest.mark.xdist_group('trained')


def test_final_boxes_on_non_square_files_by_the_manuals_example(checkpoints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(['export', checkpoints.detector, '-o', 'model.onnx', '--score-threshold', '0.02']) == 0
    model = onnx.load('model.onnx')
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {''}
    assert not model.functions
    assert not re.search(rb'objectives|discriminator|site-packages', model.SerializeToString())
    assert json.loads({x.key: x.value for x in model.metadata_props}['classes']) == ['voiture à $2']

    example = re.search(r'```python\n(import json.*?)```', (ROOT / 'docs/deployment.md').read_text(), re.DOTALL)[1]
    for size in ((200, 90), (30, 120)):
        save_image('night.jpg', size, levels=FAINT)
        expected = predict(checkpoints.detector, 'night.jpg', 'out', 0.02, fp32=True).predictions['annotations']
        exec(example, found := {})
        boxes = torch.tensor(found['boxes']).clamp(min=0).minimum(torch.tensor(size * 2))
        boxes[:, 2:] -= boxes[:, :2].clone()
        seen = (boxes[:, 2:] > 0).all(1)
        assert seen.sum() == len(expected) > 0
        assert same_boxes(boxes[seen].float(), torch.tensor([each['bbox'] for each in expected]), 0.1)
        assert found['scores'][seen.numpy()] == pytest.approx([each['score'] for each in expected], abs=1e-4)


def test_a_classifier_and_a_check_that_can_fail(checkpoints, tmp_path, monkeypatch):
    exporting.export(checkpoints.classifier, tmp_path / 'model.onnx')
    session, trained = (
        onnxruntime.InferenceSession(tmp_path / 'model.onnx'),
        TrainedModel(checkpoints.classifier, 'cpu'),
    )
    images = torch.randn(5, 3, 64, 64)
    assert relative_error(session.run(None, {'images': images.numpy()})[0], trained.model(images).softmax(1)) < 1e-4

    wrong = onnx.load(tmp_path / 'model.onnx')
    next(node for node in wrong.graph.node if node.op_type == 'Softmax').op_type = 'Hardmax'
    monkeypatch.setattr(exporting, '_trace', lambda *_: wrong)
    with pytest.raises(ValueError, match='differs from PyTorch'):
        exporting.export(checkpoints.classifier, tmp_path / 'wrong.onnx')
    assert not (tmp_path / 'wrong.onnx').exists()


@pytest.mark.parametrize(
    ('state', 'hss'), [(1, HSS(alpha=0.97)), (3, None), (2, HSS(alpha=0.9, hard=True)), (1, HSS('released'))]
)
def test_each_form_of_the_scan(state, hss):
    mixer, pixels = FourWayMixer(8, state, 1, True, False, hss).eval(), 30 * torch.randn(2, 3, 5, 8)
    with exportable_scan() as table, torch.no_grad():
        options = dict(custom_translation_table=table, opset_version=OPSET, optimize=False, input_names=['x'])
        model = torch.onnx.export(mixer, (pixels,), dynamo=True, **options).model_proto
    assert [node.op_type for node in model.graph.node].count('Scan') == 1 + bool(state == 1 or hss)
    (output,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {'x': pixels.numpy()})
    assert relative_error(output, mixer(pixels)) < 1e-4
    assert hss is None or 0 < mixer.suppressed < 1


@pytest.mark.parametrize('name', ['damamba_rtmdet', 'damamba_yolov8', 'damamba_faster_rcnn'])
def test_other_detectors_decode_as_their_heads_do(checkpoints, name):
    config, trained = Config.fromfile(ROOT / f'projects/{name}/config.py'), TrainedModel(checkpoints.detector, 'cpu')
    with DefaultScope.overwrite_default_scope(config.default_scope):
        trained.model = build_for_inference(config.model)
    if 'rcnn' in name:
        with pytest.raises(ValueError, match='two-stage detector cannot be exported'):
            DetectorGraph(trained.model)
        return
    if 'rtmdet' in name:
        for conv in trained.model.bbox_head.rtm_reg:
            conv.bias.data.fill_(1)
    image = torch.randn(1, 3, 64, 96)
    with torch.no_grad():
        boxes, scores = (each[0] for each in DetectorGraph(trained.model)(image))
        exporting._expect_same_decoding(trained, image, boxes, scores)
        with pytest.raises(ValueError, match='decodes boxes'):
            exporting._expect_same_decoding(trained, image, boxes, scores / 2)


@pytest.mark.parametrize(
    ('build', 'backend'),
    [
        (lambda: VMamba(NARROW_VMAMBA | dict(depths=(1, 1), drop_path_rate=0), {'alpha': 0.97}, (1,)), 'aot_eager'),
        (lambda: VMamba(NARROW_VMAMBA | dict(depths=(1,), drop_path_rate=0), {'rule': 'released'}, (0,)), 'aot_eager'),
        (lambda: IASSM(3, directions=4, reduction=0.5), 'aot_eager'),
        (lambda: OASSM(3, ['car', 'person'], reduction=0.5), 'aot_eager'),
    ],
    ids=['vmamba', 'released', 'ia', 'oa'],
)
def test_compiles_whole_with_gradients(build, backend):
    module, images = randomise_zeros(build()), torch.randn(2, 3, 16, 24, requires_grad=True)
    results = []
    for each in (torch.compile(module, fullgraph=True, backend=backend), module):
        output = each(images)
        output = output[0] if isinstance(output, tuple) else output
        gradients = torch.autograd.grad(output.sin().sum(), [images, *module.parameters()])
        results.append(torch.cat([x.flatten() for x in (output, *gradients)]))
    assert relative_error(*results) < 1e-4
