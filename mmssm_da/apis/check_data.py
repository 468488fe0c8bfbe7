"""``mmssm-da check-data``: what a config's data holds, and all that is wrong with it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, init_default_scope
from tabulate import tabulate
from tqdm.contrib.concurrent import thread_map

from mmssm_da.datasets import DetectionDataset, DomainFolders, DualDomainDataset
from mmssm_da.datasets.detection import resolve, unclipped
from mmssm_da.datasets.images import UNDECODABLE, read_header
from mmssm_da.datasets.record import DataError, Kind, Problem
from mmssm_da.engine.loops import with_target_domain
from mmssm_da.visualization.sheet import Mark, Tile, save_sheet

_TILES = 6
_SLACK = 2  # Pixels by which tools' conventions may put a box past the edge.


@dataclass
class Split:
    name: str
    for_training: bool
    classes: list[str]
    entries: list[dict]
    labelled: bool = True


@dataclass
class Report:
    counts: str = ''
    problems: list[Problem] = field(default_factory=list)
    sheet: Path | None = None

    @property
    def failed(self) -> bool:
        return any(problem.fatal for problem in self.problems)

    def __str__(self) -> str:
        lines = [f'{"error" if problem.fatal else "warning"}: {problem}' for problem in self.problems]
        errors = sum(problem.fatal for problem in self.problems)
        verdict = f'{errors} errors and {len(lines) - errors} warnings.' if lines else 'No problems.'
        return '\n'.join([self.counts, '', *lines, verdict, *([f'Contact sheet: {self.sheet}'] if self.sheet else [])])


def check_data(config: Path, sheet: Path | None = None) -> Report:
    """Decode every image of every split, and return the counts and problems."""
    settings, report = Config.fromfile(config), Report()
    init_default_scope(settings.get('default_scope', 'mmdet'))
    splits = list(_splits(settings, report.problems))
    paths = sorted({entry['img_path'] for split in splits for entry in split.entries})
    truncated = settings.get('data', {}).get('allow_truncated', False)
    digests = dict(
        zip(
            paths,
            thread_map(lambda path: _digest(path, truncated, report.problems), paths, desc='Images', disable=None),
            strict=True,
        )
    )
    rows = []
    for split in splits:
        sound = [entry for entry in split.entries if digests[entry['img_path']] and _boxes_fit(entry, report.problems)]
        rows.append([_tile(split, entry) for entry in sound[:: max(len(sound) // _TILES, 1)][:_TILES]])
    report.problems += _overlaps(splits, digests)
    report.problems = sorted(set(report.problems), key=lambda problem: (problem.fatal, problem))
    report.counts = _counts(splits)
    if any(rows):
        report.sheet = Path(sheet or Path('work_dirs', Path(config).stem, 'data.jpg'))
        save_sheet([row for row in rows if row], report.sheet)
    return report


def _splits(settings: Config, problems: list[Problem]) -> Iterator[Split]:
    for purpose in ('train', 'val', 'test'):
        if not (loader := settings.get(f'{purpose}_dataloader')):
            continue
        if purpose == 'val' and loader.dataset == settings.get('test_dataloader', {}).get('dataset'):
            continue
        dataset = DATASETS.build(
            with_target_domain(settings, loader.dataset) if 'target_domain' in settings else loader.dataset
        )
        parts = (
            zip(('source', 'target'), dataset.datasets, strict=False)
            if isinstance(dataset, DualDomainDataset)
            else [(purpose, dataset)]
        )
        for name, part in parts:
            entries, found = _index(part)
            problems += found
            yield Split(
                name, purpose == 'train', list(part.metainfo['classes'] or ()), entries, getattr(part, 'labelled', True)
            )


def _index(dataset: Any) -> tuple[list[dict], list[Problem]]:
    if not isinstance(dataset, DetectionDataset | DomainFolders):
        raise ValueError(f'check-data reads DetectionDataset and DomainFolders, not {type(dataset).__name__}.')
    return dataset.index()


def _digest(path: str, allow_truncated: bool, problems: list[Problem]) -> bytes | None:
    """A hash of the file, if it can be decoded."""
    try:
        read_header(path)
        content = Path(path).read_bytes()
        if cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR) is None:
            raise DataError(Problem(path, UNDECODABLE, fatal=not allow_truncated))
    except DataError as error:
        problems += error.problems
        return None
    return hashlib.sha1(content, usedforsecurity=False).digest()


def _boxes_fit(entry: dict, problems: list[Problem]) -> bool:
    if 'boxes' not in entry or not (entry['size'] or len(entry['boxes'])):
        return True
    try:
        size, boxes = unclipped(entry)
    except DataError as error:
        problems += error.problems
        return False
    for box in boxes[((boxes < -_SLACK) | (boxes > np.array(size * 2) + _SLACK)).any(1)]:
        edges = ', '.join(f'{edge:.0f}' for edge in box)
        cause = f'has a box ({edges}) that leaves the {size[0]} x {size[1]} image {entry["img_path"]}. It is clipped.'
        problems.append(Problem(entry['origin'], cause, fatal=False))
    return True


def _overlaps(splits: list[Split], digests: dict[str, bytes | None]) -> Iterator[Problem]:
    """Scoring on an image that was trained on with labels is an error; without labels, it is transductive."""
    trained = defaultdict(list)
    for split in splits:
        for entry in split.entries if split.for_training else ():
            trained[digests[entry['img_path']]].append((split, entry['img_path']))
    trained.pop(None, None)
    for split in splits:
        for entry in () if split.for_training else split.entries:
            for other, path in trained.get(digests[entry['img_path']], [])[:1]:
                yield Problem(
                    entry['img_path'],
                    f'is in the {split.name} set, and also in the {other.name} set as {path}.',
                    other.labelled,
                )


def _counts(splits: list[Split]) -> str:
    columns = []
    for split in splits:
        labels = (
            each['labels'][each['kinds'] == Kind.ORDINARY].tolist() if 'labels' in each else [each['gt_label']]
            for each in split.entries
        )
        columns.append(Counter(split.classes[label] for image in labels for label in image))
    names = dict.fromkeys(name for split in splits for name in split.classes)
    rows = [['(images)', *(len(split.entries) for split in splits)]]
    for name, counts in [
        ('(labels)', [column.total() for column in columns]),
        *((name, [column[name] for column in columns]) for name in names),
    ]:
        rows.append([name, *(count if split.labelled else None for count, split in zip(counts, splits, strict=True))])
    return tabulate(rows, ['', *(split.name for split in splits)], missingval='-', disable_numparse=[0])


def _tile(split: Split, entry: dict) -> Tile:
    path = entry['img_path']
    if 'boxes' not in entry:
        return Tile(path, f'{split.name}: {entry["domain_name"]}, {split.classes[entry["gt_label"]]}')
    boxes = zip(resolve(entry)[1].tolist(), entry['labels'].tolist(), strict=True)
    marks = [Mark(box, label, split.classes[label]) for box, label in boxes if box[2] > box[0] and box[3] > box[1]]
    return Tile(path, f'{split.name}: {Path(path).name}', marks)
