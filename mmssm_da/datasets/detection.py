"""One detection dataset for every format."""

import contextlib
import gc
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from .holdout import select
from .images import naming_damaged_images, read_header
from .readers import Reader
from .record import DataError, Kind, Problem, Record, bad_file, class_map_advice, class_name, raise_if_fatal

_RETRIES = 100


@DATASETS.register_module()
class DetectionDataset(BaseDataset):
    """Images and boxes from one or more readers, with classes matched by name.

    Args:
        reader: The config of a reader, such as ``CocoReader``, or a list of them.
        classes: The class names, in the order of the labels.
        class_map: New names for the files' classes. Several may share one, and None drops a class.
        drop_other_classes: Drop boxes of classes that are not listed, which are otherwise an error.
        part: 'train' or 'val' to divide each reader's images, as ``holdout.select`` does; None for all.
        labelled: If False, annotations are not read.
        lazy_init: Unused: no file is touched until ``full_init``.
        options: ``pipeline``, ``test_mode``, ``indices`` and the rest of mmengine's ``BaseDataset``.
    """

    def __init__(
        self,
        reader: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        classes: Sequence[str],
        class_map: Mapping[str, str | None] | None = None,
        drop_other_classes: bool = False,
        part: str | None = None,
        labelled: bool = True,
        lazy_init: bool = True,
        **options: Any,
    ) -> None:
        self.readers: list[Reader] = [
            DATASETS.build(dict(each)) for each in ([reader] if isinstance(reader, Mapping) else reader)
        ]
        self.classes, self.class_map = list(classes), dict(class_map or {})
        self.drop_other_classes, self.part, self.labelled = drop_other_classes, part, labelled
        if strays := [name for name in self.class_map.values() if name is not None and name not in self.classes]:
            raise ValueError(f'class_map gives the name {strays[0]!r}, which is not among the classes {self.classes}.')
        super().__init__(metainfo={'classes': tuple(classes)}, data_prefix={}, lazy_init=True, **options)

    @property
    def protocol(self) -> str:
        """Which images and rules these are, in words."""
        return ' + '.join(map(str, self.readers)) + (f' ({self.part} part)' if self.part else '')

    def load_data_list(self) -> list[dict]:
        with _without_garbage_collection():
            entries, problems = self.index()
        raise_if_fatal(problems)
        if problems:
            print_log(
                f'{len(problems)} minor problems in {self.protocol}. The first: {problems[0]}',
                'current',
                logging.WARNING,
            )
        return entries

    def index(self) -> tuple[list[dict], list[Problem]]:
        """Read the annotations, and return the images with all that is wrong. No image is opened."""
        entries: list[dict] = []
        problems: list[Problem] = []
        labels = {class_name(name): label for label, name in enumerate(self.classes)}
        labels |= {
            class_name(name): -1 if new is None else self.classes.index(new) for name, new in self.class_map.items()
        }
        names: set[str] = set()
        for reader in self.readers:
            unknown: Counter[str] = Counter()
            first_seen: dict[str, str] = {}
            count = len(entries)
            records = _noting_names(reader.read(problems, self.labelled), names)
            for record in select(list(records), reader.root, self.part) if self.part else records:
                if not os.path.isfile(record.path):
                    problems.append(
                        Problem(record.path, f'is listed in {record.origin or reader}, but does not exist.')
                    )
                    continue
                for box in record.boxes:
                    if box.name not in labels and not self.drop_other_classes:
                        unknown[box.name] += 1
                        first_seen.setdefault(box.name, record.origin)
                entries.append(_entry(record, labels, problems))
            names.update(reader.class_names)
            problems += [Problem(first_seen[name], self._unknown_class(name, boxes)) for name, boxes in unknown.items()]
            if len(entries) == count and not any(problem.fatal for problem in problems):
                problems.append(Problem(str(reader), 'has no images.'))
        found = {labels.get(name) for name in names}
        absent = [name for label, name in enumerate(self.classes) if label not in found]
        # A test set may lack some classes, but then nothing else may have been dropped in their place.
        suspicious = (
            not self.test_mode or len(absent) == len(self.classes) or (self.drop_other_classes and None in found)
        )
        if self.labelled and entries and absent and suspicious:
            cause = f'has no class {absent[0]!r} (it has {", ".join(sorted(names)) or "no boxes"}).'
            problems.append(Problem(self.protocol, f"{cause} Map one to it with class_map={{'...': {absent[0]!r}}}."))
        return entries, problems

    def get_data_info(self, idx: int) -> dict:
        entry = super().get_data_info(idx)
        (width, height), boxes = resolve(entry)
        instances = [
            {'bbox': box, 'bbox_label': label, 'ignore_flag': int(kind != Kind.ORDINARY), 'kind': kind}
            for box, label, kind in zip(boxes.tolist(), entry['labels'].tolist(), entry['kinds'].tolist(), strict=True)
            if box[2] > box[0] and box[3] > box[1]
        ]
        index = entry['sample_idx']
        return {
            'img_path': entry['img_path'],
            'img_id': index,
            'sample_idx': index,
            'width': width,
            'height': height,
            'instances': instances,
        }

    def __getitem__(self, idx: int) -> dict:
        """Unlike mmengine's datasets, this never swaps an image for another."""
        for _ in range(_RETRIES):
            info = self.get_data_info(idx)
            with naming_damaged_images():
                # mmyolo's mosaics draw their other images from `dataset`.
                item = self.pipeline(dict(info) if self.test_mode else dict(info, dataset=self))
            if item is not None:
                if self.test_mode:
                    item['data_samples'].set_metainfo({'instances': info['instances']})
                return item
        raise bad_file(
            info['img_path'], f'was rejected by the pipeline {_RETRIES} times. Let it keep images with no box.'
        )

    def _unknown_class(self, name: str, boxes: int) -> str:
        cause = f'has the class {name!r} ({boxes} boxes in this set), which is not among {self.classes}.'
        return f'{cause} {class_map_advice(name)}'


def resolve(entry: Mapping[str, Any]) -> tuple[tuple[int, int], np.ndarray]:
    """The size of an image as displayed, and its boxes in those pixels, clipped."""
    size, boxes = unclipped(entry)
    return size, boxes.clip(0, size * 2)


def unclipped(entry: Mapping[str, Any]) -> tuple[tuple[int, int], np.ndarray]:
    header, stated, boxes = read_header(entry['img_path']), entry['size'], entry['boxes']
    if entry['relative']:
        return header.size, boxes * np.array(header.size * 2, np.float32)
    if stated in (None, header.size):
        return header.size, boxes
    if stated == header.stored_size:  # It was labelled in a tool that ignores EXIF rotation.
        return header.size, header.turn(boxes)
    raise DataError(
        Problem(
            entry['img_path'],
            f'is {header.size[0]} x {header.size[1]} pixels, but {entry["origin"]} says {stated[0]} x {stated[1]}. '
            'Restore the image that was labelled, or scale the annotation.',
        )
    )


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Indexing makes millions of objects and no cycles, and looking for cycles would take much of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _noting_names(records: Iterable[Record], names: set[str]) -> Iterator[Record]:
    """Note the classes of all records, so that a rare one is not missed for being in the other part."""
    for record in records:
        names.update(box.name for box in record.boxes)
        yield record


def _entry(record: Record, labels: Mapping[str, int], problems: list[Problem]) -> dict:
    rows = [(labels[box[0]], *box[1:]) for box in record.boxes if labels.get(box[0], -1) >= 0]
    table = np.array(rows, np.float32).reshape(-1, 6)
    if not np.isfinite(table).all():
        problems.append(Problem(record.origin, f'has a box on {record.path} whose coordinates are not finite.'))
    elif empty := sum(row[3] <= row[1] or row[4] <= row[2] for row in rows):
        problems.append(
            Problem(record.origin, f'has {empty} empty boxes on {record.path}, which are left out.', fatal=False)
        )
    fields = {'img_path': record.path, 'origin': record.origin, 'size': record.size, 'relative': record.relative}
    return fields | {
        'boxes': table[:, 1:5].copy(),
        'labels': table[:, 0].astype(np.int32),
        'kinds': table[:, 5].astype(np.int8),
    }
