"""``mmssm-da demo``: adaptation from clear digits to fog, through ``mim train`` and ``mim test``."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmengine.registry import DATASETS

from mmssm_da.deployment.outputs import detection_marks
from mmssm_da.deployment.sources import read_image
from mmssm_da.deployment.trained import TrainedModel
from mmssm_da.engine.checkpoints import chosen_checkpoint
from mmssm_da.experiments.launch import Slot
from mmssm_da.mixing import CONFIGS, read_config
from mmssm_da.visualization.sheet import Tile, save_sheet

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
    scenes = DATASETS.build(read_config(_ARMS['DA-Mamba']).test_dataloader.dataset.reader)
    paths = [record.path for record in itertools.islice(scenes.read([]), 5)]
    rows = []
    for name, folder in folders.items():
        trained = TrainedModel(chosen_checkpoint(folder), 'cpu')
        trained.set_score_threshold(0.3)
        samples = trained.predict([trained.prepare(read_image(path)) for path in paths])
        marks = (detection_marks(sample, trained.classes)[::-1] for sample in samples)
        rows.append([Tile(path, name, each) for path, each in zip(paths, marks, strict=True)])
    save_sheet(rows, picture)
