"""``predict``, and the fast mode behind it."""

import copy
import json
import shutil
import socket

import cv2
import numpy as np
import pytest
import torch
from helpers import CONFIGS, FAINT, detector, randomise_zeros, relative_error, same_boxes, save_image, write
from mmdet.apis import DetInferencer
from mmengine import Config
from mmengine.registry import DefaultScope
from mmpretrain import ImageClassificationInferencer
from PIL import Image
from pycocotools.coco import COCO

from mmssm_da.apis.predict import predict
from mmssm_da.cli import main
from mmssm_da.deployment import fast
from mmssm_da.deployment.stored_config import read_stored_config
from mmssm_da.deployment.trained import build_for_inference

pytestmark = pytest.mark.xdist_group('trained')


@pytest.fixture(autouse=True)
def _offline(checkpoints, monkeypatch):
    monkeypatch.setattr(socket.socket, 'connect', None)
    monkeypatch.setattr('mmssm_da.models.layers.text.embed', None)


def save_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*'MJPG'), 10, (64, 48))
    for frame in np.random.RandomState(0).randint(0, 256, (frames, 48, 64, 3), np.uint8):
        writer.write(frame)
    writer.release()
    return path


def test_boxes_are_those_of_mmdet_in_a_coco_file(checkpoints, tmp_path):
    sizes = [(200, 90), (50, 120), (150, 130)]
    files = [save_image(tmp_path / f'in/{i}.png', size, i, FAINT) for i, size in enumerate(sizes)]
    predict(checkpoints.detector, tmp_path / 'in', tmp_path / 'out', score_threshold=0.02, fp32=True)
    coco, inferencer = COCO(tmp_path / 'out/predictions.json'), DetInferencer(weights=checkpoints.detector)
    assert [each['name'] for each in coco.cats.values()] == ['voiture à $2']
    for image, file in zip(coco.imgs.values(), files, strict=True):
        expected = inferencer(str(file), return_datasamples=True)['predictions'][0].pred_instances
        has_area = (expected.bboxes[:, 2:] > expected.bboxes[:, :2]).all(1)
        expected, found = expected[has_area & (expected.scores > 0.02)], coco.imgToAnns[image['id']]
        assert (image['file_name'], image['width'], image['height']) == (file.name, *Image.open(file).size)
        assert len(found) == len(expected) > 0
        boxes = torch.tensor([each['bbox'] for each in found])
        assert expected.scores.max() < 0.99  # Saturated scores tie, and then rounding chooses the boxes.
        assert same_boxes(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1), expected.bboxes, 0.05)
        assert Image.open(tmp_path / f'out/drawn/{file.name}.jpg').size == Image.open(file).size


def test_classes_are_those_of_mmpretrain(checkpoints, tmp_path):
    file = save_image(tmp_path / 'x.jpg', (90, 50))
    (image,) = predict(checkpoints.classifier, file, tmp_path / 'out', fp32=True).predictions['images']
    config = Config.fromstring(torch.load(checkpoints.classifier)['meta']['cfg'], '.py')
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        (expected,) = ImageClassificationInferencer(config, checkpoints.classifier)(str(file))
    assert image['scores'] == pytest.approx(expected['pred_scores'].tolist(), abs=1e-4)
    assert image['label'] == ['cat', 'dog'][expected['pred_label']]


def test_bad_files_are_reported_and_the_rest_go_on(checkpoints, tmp_path, capsys):
    folder = tmp_path / 'in'
    for name in ('a/x.png', 'a/x.png.jpg', 'b/x.png', 'b/é $(x).JPG'):
        save_image(folder / name)
    write(folder / 'a/cut.png', (folder / 'a/x.png').read_bytes()[:200])
    write(folder / 'a/empty.jpg', '')
    save_image(folder / 'a/thin.png', (5000, 1))
    write(folder / 'a/not.mp4', 'text')
    whole = save_video(folder / 'b/clip.avi', 12).read_bytes()
    write(folder / 'b/short.avi', whole[: len(whole) * 2 // 3])
    for _ in range(2):  # The second run must not take the first one's pictures for input.
        assert (
            main(['predict', checkpoints.detector, str(folder), str(tmp_path / 'gone'), '-o', str(folder / 'out')]) == 1
        )
    errors = capsys.readouterr().err
    for name in ('cut.png: is', 'empty.jpg: cannot', 'not.mp4: cannot', 'short.avi: is', 'gone does', 'thin.png: is'):
        assert name in errors
    images = json.loads((folder / 'out/predictions.json').read_text())['images']
    assert [each['file_name'] for each in images if 'video' not in each] == [
        'a/x.png',
        'a/x.png.jpg',
        'b/x.png',
        'b/é $(x).JPG',
    ]
    assert [each['frame'] for each in images if each.get('video') == 'b/clip.avi'] == list(range(12))
    assert len(list((folder / 'out/drawn/a').iterdir())) == 2
    assert cv2.VideoCapture(str(folder / 'out/drawn/b/clip.avi.mp4')).get(cv2.CAP_PROP_FRAME_COUNT) == 12
    with pytest.raises(ValueError, match='would be overwritten'):
        predict(checkpoints.detector, folder / 'out/drawn/a', folder / 'out')


def test_images_as_people_save_them(checkpoints, tmp_path):
    clean = Image.open(save_image(tmp_path / 'in/0.png', (80, 50)))
    (exif := Image.Exif())[0x0112] = 6
    clean.transpose(Image.Transpose.ROTATE_90).save(tmp_path / 'in/1.png', exif=exif)
    clean.convert('RGBA').save(tmp_path / 'in/2.PNG')
    cv2.imwrite(str(tmp_path / 'in/3.tif'), np.asarray(clean)[..., ::-1].astype(np.uint16) * 257)
    shutil.copy(tmp_path / 'in/0.png', tmp_path / 'in/4.jpg')
    first, *others = predict(checkpoints.classifier, tmp_path / 'in', tmp_path, draw=False, fp32=True).predictions[
        'images'
    ]
    assert [(x['width'], x['scores']) for x in others] == [(80, pytest.approx(first['scores'], abs=2e-5))] * 4
    assert not (tmp_path / 'drawn').exists()


@pytest.mark.parametrize(
    'text',
    [
        "model = open('{}', 'w')",
        "model = dict(type='builtins.open', file='{}', mode='w')",
        """model = dict(test_cfg=dict(nms={{'type': 'open("{}", "w")'}}))""",
    ],
)
def test_a_checkpoint_runs_no_code(tmp_path, text):
    torch.save({'state_dict': {}, 'meta': {'cfg': text.format(tmp_path / 'made')}}, tmp_path / 'x.pth')
    with pytest.raises(ValueError, match=r'x\.pth: Its config'):
        predict(tmp_path / 'x.pth', save_image(tmp_path / 'x.png'), tmp_path / 'out')
    assert not (tmp_path / 'made').exists()


def test_bad_checkpoints(checkpoints, tmp_path):
    image = save_image(tmp_path / 'x.png')
    torch.save({'weight': torch.zeros(1)}, tmp_path / 'bare.pth')
    with open(checkpoints.detector, 'rb') as file:
        cut = write(tmp_path / 'cut.pth', file.read(5000))
    for path, message in ((cut, 'is damaged'), (image, 'is damaged'), (tmp_path / 'bare.pth', 'holds no config')):
        with pytest.raises(ValueError, match=f'{path.name} {message}'):
            predict(path, image, tmp_path / 'out')


@pytest.mark.parametrize('path', ['../projects/damamba_faster_rcnn/config.py', '../projects/damamba_yolov8/config.py'])
def test_a_stored_config_reads_as_mmengine_reads_it(path):
    config = Config.fromfile(CONFIGS / path)
    assert read_stored_config(config.pretty_text, tuple(config)).to_dict() == config.to_dict()


def resnet_detector():
    return build_for_inference(Config.fromfile(CONFIGS / 'damamba/photo2art.py').model | {'oa_ssm': None})


@pytest.mark.parametrize('build', [detector, resnet_detector])
def test_the_fast_mode_changes_only_rounding(build, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(fast, 'has_fast_bf16', lambda _: True)
    model = randomise_zeros(build())
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.rand(4, 3, 96, 96))
    for bf16, tolerance in ((False, 1e-4), (True, 0.1))[: 1 + torch.ops.mkldnn._is_mkldnn_bf16_supported()]:
        fast.accelerate(quick := copy.deepcopy(model), bf16)
        assert sum(isinstance(module, torch.nn.BatchNorm2d) for module in quick.modules()) <= 1  # ResNet's stem
        for images in (torch.rand(1, 3, 64, 96), torch.rand(3, 3, 128, 64)):
            with torch.no_grad():
                ours, plain = (
                    torch.cat([x.flatten() for part in m(images) for x in part]) for m in (quick, model.eval())
                )
            assert ours.dtype == torch.float32
            assert 1e-4 * bf16 < relative_error(ours, plain) < tolerance
