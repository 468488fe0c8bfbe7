"""``mmssm-da demo``: adaptation from clear digits to fog, through ``mim train`` and ``mim test``."""

import json
import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmssm_da.mixing import CONFIGS

_ARMS = {'source only': CONFIGS / 'damamba/baselines/demo_source_only.py', 'DA-Mamba': CONFIGS / 'damamba/demo.py'}


def demo(work_dir: Path = Path('work_dirs/demo')) -> str:
    """Train and test both arms side by side, draw their detections, and return a summary."""
    start = time.monotonic()
    folders = {name: Path(work_dir, config.stem) for name, config in _ARMS.items()}
    print(
        f'Training two detectors, which takes about three minutes on two cores. The logs are in {work_dir}.', flush=True
    )
    with ThreadPoolExecutor() as pool:
        scores = dict(zip(_ARMS, pool.map(_train_and_test, _ARMS.values(), folders.values()), strict=True))
    picture = Path(work_dir, 'before_after.png')
    _draw(folders, picture)
    lines = [f'  {name:<12}{score:5.1f}' for name, score in scores.items()]
    return '\n'.join(
        ['AP50 in fog:', *lines, f'Before and after: {picture}', f'Took {time.monotonic() - start:.0f} s.']
    )


def _train_and_test(config: Path, folder: Path) -> float:
    folder.mkdir(parents=True, exist_ok=True)
    # A model this narrow gains little from more threads, so each arm gets one.
    environment = os.environ | {'OMP_NUM_THREADS': '1'}

    def mim(command: str, *options: str) -> None:
        log = folder / f'{command}.log'
        arguments = [command, 'mmdet', str(config.resolve()), '--work-dir', str(folder), *options]
        print('  mim', *arguments, flush=True)
        with log.open('w') as output:
            if subprocess.call(
                [sys.executable, '-m', 'mim', *arguments], stdout=output, stderr=output, env=environment
            ):
                raise ChildProcessError(f'mim {command} failed. See {log}.')

    mim('train')
    mim('test', '--checkpoint', _checkpoint(folder))
    return json.loads((folder / 'results.json').read_bytes())['metrics']['coco_AP50']


def _checkpoint(folder: Path) -> str:
    return (folder / 'last_checkpoint').read_text()


def _draw(folders: dict[str, Path], picture: Path) -> None:
    """The first five test scenes, with one row for each arm."""
    warnings.simplefilter('ignore')
    from mmdet.apis import inference_detector, init_detector
    from mmengine.registry import DATASETS

    from mmssm_da.visualization.sheet import Mark, Tile, save_sheet

    rows = []
    for name, folder in folders.items():
        model = init_detector(_ARMS[name], _checkpoint(folder), palette='random', device='cpu')
        scenes = DATASETS.build(model.cfg.test_dataloader.dataset)
        scenes.full_init()
        row = []
        for path in (scenes.get_data_info(index)['img_path'] for index in range(5)):
            found = inference_detector(model, path).pred_instances
            sure = zip(found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
            marks = [
                Mark(box, label, f'{model.classes[label]} {score:.2f}') for box, label, score in sure if score > 0.3
            ]
            row.append(Tile(path, name, marks[::-1]))
        rows.append(row)
    save_sheet(rows, picture)
