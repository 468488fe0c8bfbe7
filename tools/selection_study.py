"""Compare ways of choosing a checkpoint with no target labels, on Photo-Art runs that kept every epoch.

A score's regret is the AP50 of the best checkpoint less that of the one it chooses, both by the labels of
art_train. Each run's scores are stored in the records folder, and are not computed again.
"""

import argparse
import copy
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.registry import DATASETS
from mmengine.structures import InstanceData
from tabulate import tabulate

from mmssm_da.datasets.cache import write_atomically
from mmssm_da.deployment.fast import accelerate
from mmssm_da.deployment.trained import TrainedModel
from mmssm_da.engine.memory import keep_freed_memory
from mmssm_da.evaluation.average_precision import average_precisions, match
from mmssm_da.evaluation.label_free import balanced_confidence
from mmssm_da.mixing import read_config
from mmssm_da.models.adaptation.views import StrongViews

UNLABELLED, SURE = 400, 0.3
Boxes = tuple[np.ndarray, np.ndarray]  # xyxy and labels


def load(split: str) -> list[dict]:
    dataset = read_config('mmssm_da::damamba/photo2art.py').test_dataloader.dataset
    dataset.reader.update(annotations=f'annotations/{split}.json', images=split)
    built = DATASETS.build(dataset | {'_scope_': 'mmdet'})
    built.full_init()
    return [built[index] for index in np.random.RandomState(0).permutation(len(built))]


@torch.no_grad()
def detect(trained: TrainedModel, model: Any, items: Sequence[dict], views: StrongViews | None = None) -> list[Any]:
    torch.manual_seed(0)
    found = []
    for first in range(0, len(items), 32):
        data = trained.inputs(copy.deepcopy(items[first : first + 32]))
        if views:
            content = [(0, 0, *data['inputs'].shape[:1:-1])] * len(data['inputs'])
            data['inputs'] = views(data['inputs'], content, model.data_preprocessor)
        found += [sample.pred_instances for sample in model(**data, mode='predict')]
    return found


def ap50(found: Sequence[InstanceData], truth: Sequence[Boxes], classes: int) -> float:
    """A class with no box counts as 0."""
    images = [
        match(each.bboxes.numpy(), each.scores.numpy(), each.labels.numpy(), boxes, labels, np.zeros_like(labels))
        for each, (boxes, labels) in zip(found, truth, strict=True)
    ]
    return 100 * float(np.nan_to_num(average_precisions(images, classes)[:, 0]).mean())


def labels_of(items: Sequence[dict]) -> list[Boxes]:
    images = (item['data_samples'].instances for item in items)
    return [(np.array([x['bbox'] for x in each]), np.array([x['bbox_label'] for x in each])) for each in images]


def score(path: Path, target: Sequence[dict], source: Sequence[dict]) -> dict[str, float]:
    trained = TrainedModel(path, 'cpu')
    trained.set_score_threshold(0.01)
    model, classes, few = trained.model, len(trained.classes), target[:UNLABELLED]
    student, noisy = copy.deepcopy(model), copy.deepcopy(model)
    raw = torch.load(path, weights_only=True)['ema_state_dict']  # The hook keeps the student there.
    student.load_state_dict({key.removeprefix('module.'): x for key, x in raw.items() if key != 'steps'})
    torch.manual_seed(0)
    for parameter in noisy.parameters():
        parameter.data *= 1 + 0.1 * torch.randn_like(parameter)
    for each in (model, student, noisy):
        accelerate(each)
    found = detect(trained, model, target)
    sure = [(x.bboxes[x.scores > SURE].numpy(), x.labels[x.scores > SURE].numpy()) for x in found[:UNLABELLED]]
    return {
        'truth': ap50(found, labels_of(target), classes),
        'last step': int(path.stem.rpartition('_')[2]),
        'source validation': ap50(detect(trained, model, source), labels_of(source), classes),
        'stability under strong views': ap50(detect(trained, model, few, StrongViews()), sure, classes),
        'stability under weight noise': ap50(detect(trained, noisy, few), sure, classes),
        'teacher-student agreement': ap50(detect(trained, student, few), sure, classes),
        'balanced confidence': balanced_confidence(found[:UNLABELLED], classes),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('runs', nargs='*', type=Path, help='work directories to add to the records')
    parser.add_argument('--records', type=Path, default=Path('results/selection'))
    args = parser.parse_args()
    keep_freed_memory()
    if new := [run for run in args.runs if not (args.records / f'{run.name}.json').exists()]:
        target, source = load('art_train'), load('photo_val')
    for run in new:
        epochs = sorted(run.glob('epoch_*.pth'), key=lambda path: int(path.stem.rpartition('_')[2]))
        scores = [{name: round(x, 2) for name, x in score(path, target, source).items()} for path in epochs[2:]]
        write_atomically(args.records / f'{run.name}.json', json.dumps(scores).encode() + b'\n')

    regrets: dict[str, dict[str, float]] = {}
    for path in sorted(args.records.glob('*.json')):
        scores = json.loads(path.read_bytes())
        best = max(each['truth'] for each in scores)
        for name in scores[0].keys() - {'truth'}:
            regrets.setdefault(name, {})[path.stem] = best - max(scores, key=lambda each: each[name])['truth']
    rows = [{'Score': name, **runs, 'Mean': statistics.fmean(runs.values())} for name, runs in regrets.items()]
    print(tabulate(sorted(rows, key=lambda row: (row['Mean'], row['Score'])), 'keys', 'github', floatfmt='.2f'))


if __name__ == '__main__':
    main()
