"""``mmssm-da demo``: adaptation from clear digits to fog, through ``mim train`` and ``mim test``."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmssm_da.engine.checkpoints import chosen_checkpoint
from mmssm_da.experiments.launch import Slot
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
    slot = Slot({'OMP_NUM_THREADS': '1'})  # A model this narrow gains little from more threads.
    print(f'  mim train mmdet {config.resolve()} --work-dir {folder}', flush=True)
    slot.mim('train', 'mmdet', config, folder)
    return slot.test('mmdet', config, folder)['metrics']['coco_AP50']


def _draw(folders: dict[str, Path], picture: Path) -> None:
    """The first five test scenes, with one row for each arm."""
    warnings.simplefilter('ignore')
    from mmdet.apis import inference_detector, init_detector
    from mmengine.registry import DATASETS

    from mmssm_da.visualization.sheet import Mark, Tile, save_sheet

    rows = []
    for name, folder in folders.items():
        model = init_detector(_ARMS[name], str(chosen_checkpoint(folder)), palette='random', device='cpu')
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
