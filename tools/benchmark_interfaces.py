"""Time each command as a user runs it, start-up included, on a small input and on one ten times larger.

The inputs are generated JPEG files with boxes, and the model is the ResNet-18 that `new-config` gives a CPU, from
random weights. For `export`, the larger input is that model in place of the demo's narrow one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from tabulate import tabulate

_ONE_PASS = """
model['backbone'] = dict(pretrained=False)
train_cfg = dict(max_epochs=1)
train_dataloader['sampler'] = dict(epoch_size=None)
default_hooks['logger'] = dict(interval=1)
"""
_NARROW = "_base_ = 'mmssm_da::damamba/demo.py'\ntrain_dataloader = dict(sampler=dict(epoch_size=8))\n"


def make_images(folder: Path, count: int, seed: int) -> None:
    random, images, boxes = np.random.RandomState(seed), [], []
    folder.mkdir()
    for index in range(count):
        width, height = random.choice([640, 800, 960]), random.choice([480, 540])
        pixels = cv2.resize(
            random.randint(0, 256, (60, 80, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
        )
        cv2.imwrite(str(folder / f'{index}.jpg'), pixels)
        images.append({'id': index, 'file_name': f'{index}.jpg'})
        boxes += [
            {'image_id': index, 'category_id': k % 2, 'bbox': random.randint(30, 230, 4).tolist()} for k in range(6)
        ]
    categories = [{'id': 0, 'name': 'car'}, {'id': 1, 'name': 'person'}]
    (folder / 'boxes.json').write_text(json.dumps({'images': images, 'annotations': boxes, 'categories': categories}))


def seconds(folder: Path, command: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {'MMSSM_DA_CACHE': str(folder / 'cache')}
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f'{command} failed:\n{done.stdout}{done.stderr}')
    return time.perf_counter() - start


def measure(folder: Path, count: int) -> tuple[dict[str, float], float]:
    """Each command's time, and the share of a training step that is spent waiting for data."""
    folder.mkdir()
    make_images(folder / 'day', count, 0)
    make_images(folder / 'night', count, 1)
    ours, checkpoint = '-m mmssm_da', 'work_dirs/night/epoch_1.pth'
    times = {
        'new-config': seconds(
            folder, f'{ours} new-config --source day --target night --val night --model resnet18 -o night.py'
        )
    }
    with (folder / 'night.py').open('a') as config:
        config.write(_ONE_PASS)
    commands = {
        'check-data': f'{ours} check-data night.py',
        'mim train': '-m mim train mmdet night.py --cfg-options val_cfg=None val_dataloader=None val_evaluator=None',
        'mim test': f'-m mim test mmdet night.py --checkpoint {checkpoint}',
        'predict': f'{ours} predict {checkpoint} night -o out',
    }
    times |= {name: seconds(folder, command) for name, command in commands.items()}
    log = next(folder.glob('work_dirs/night/*/vis_data/scalars.json'))
    last = json.loads(log.read_text().splitlines()[-1])
    return times, last['data_time'] / last['time']


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--images', type=int, default=40, help='in each domain of the small input')
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        (small, _), (large, waiting) = measure(root / 'small', count), measure(root / 'large', 10 * count)
        rows = [[name, small[name], large[name], 1e3 * (large[name] - small[name]) / (9 * count)] for name in small]
        (root / 'narrow.py').write_text(_NARROW + 'train_cfg = dict(max_epochs=1)\n')
        seconds(root, '-m mim train mmdet narrow.py')
        models = ('work_dirs/narrow', 'small/work_dirs/night')
        rows.append(['export', *(seconds(root, f'-m mmssm_da export {x}/epoch_1.pth -o model.onnx') for x in models)])
        print(tabulate(rows, ['Command', 'Small, s', 'Large, s', 'Each further image, ms'], 'github', floatfmt='.1f'))
        print(f'\nWaiting for data is {waiting:.1%} of a training step.')
        (root / 'stock.py').write_text('import mmdet.models, mmpretrain.models, mmyolo.models')
        (root / 'ours.py').write_text('import mmssm_da.registry')
        for name, command in (
            ('--help', '-m mmssm_da --help'),
            ('Importing OpenMMLab', 'stock.py'),
            ('And us', 'ours.py'),
        ):
            print(f'{name}: {statistics.median(seconds(root, command) for _ in range(3)):.2f} s')


if __name__ == '__main__':
    main()
