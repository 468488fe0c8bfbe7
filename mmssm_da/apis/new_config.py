"""``mmssm-da new-config``: a config for a user's own folders."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.registry import DATASETS

from mmssm_da.datasets import DetectionDataset, DomainFolders
from mmssm_da.datasets.cache import write_atomically
from mmssm_da.datasets.discovery import find_reader
from mmssm_da.datasets.images import find_files, subfolders
from mmssm_da.datasets.record import Problem, bad_file, raise_if_fatal
from mmssm_da.registry import YOLO_WORLD_OBSTACLE

_DETECTION = """\
# DA-Mamba on your images. Check them with `mmssm-da check-data`, then train with `mim train mmdet`.
_base_ = 'mmssm_da::_base_/damamba_{base}.py'

classes = {classes}
class_map = {{}}  # Renames or merges, as in {{'van': 'car'}}. None drops a class.
size = ({size}, {size})
source = {source}
target = {target}
val = {val}  # {val_note}

names = dict(classes=classes, class_map=class_map)
{recipe}
_base_.train_dataloader.dataset.pipeline[2].scale = _base_.train_dataloader.dataset.pipeline[3].crop_size = size
_base_.test_dataloader.dataset.pipeline[1].scale = size
domains = dict(source=dict(reader=source, part={part}), target=dict(reader=target))
train_dataloader = dict(loading, dataset=dict(names, **domains))
test_dataloader = dict(_base_.test_dataloader, dataset=dict(_base_.test_dataloader.dataset, **names, **val))
val_dataloader, val_evaluator, val_cfg = test_dataloader, _base_.test_evaluator, dict()
default_hooks = dict(checkpoint=dict(save_best='coco_AP50', rule='greater'), results=dict(oracle={oracle}))
"""

_PRETRAINED = """\
gentle = dict(reversal=0.1, ramp=500)
model = dict(classes=classes, {option}, objectives=dict(image=gentle, instance=gentle))
loading = dict(batch_size=4)  # 2 source + 2 target"""
_RESNET18 = """\
model = dict(classes=classes)
loading = dict(batch_size=16, sampler=dict(epoch_size=2000))  # An epoch is 250 steps of 8 + 8 images."""


class _Detector(NamedTuple):
    title: str
    base: str
    recipe: str
    size: int = 640


_DETECTORS = {
    **{
        size: _Detector(f'YOLO-World {size.upper()}', 'street', _PRETRAINED.format(option=f'{size=}'))
        for size in 'smlx'
    },
    'resnet18': _Detector('ResNet-18, which suits a CPU', 'resnet18', _RESNET18, 320),
    'rtmdet': _Detector(
        'RTMDet-tiny, which needs no mmyolo',
        'rtmdet',
        _PRETRAINED.format(option='bbox_head=dict(num_classes=len(classes))'),
    ),
}

_CLASSIFICATION = """\
# DGMamba on your images. Check them with `mmssm-da check-data`, then train with `mim train mmpretrain`.
_base_ = 'mmssm_da::_base_/dgmamba.py'

classes = {classes}
class_map = {{}}  # Renames or merges, as in {{'puppy': 'dog'}}. None drops a class.
size = {size}
target_domain = {target}  # Never trained on, and scored by `mim test`. With None, every domain is a source.
data = dict(root={root}, classes=classes, class_map=class_map)

model = dict(head=dict(num_classes=len(classes)))
train_dataloader = dict(batch_size=16 * {sources})  # 16 for each source
_base_.train_dataloader.dataset.pipeline[1].scale = size
_base_.val_dataloader.dataset.pipeline[1].scale = _base_.test_dataloader.dataset.pipeline[1].scale = (size, size)
"""


def new_config(
    source: Sequence[Path],
    output: Path,
    target: Sequence[Path] = (),
    val: Sequence[Path] = (),
    annotation_format: str | None = None,
    size: int | None = None,
    model: str | None = None,
    force: bool = False,
) -> str:
    """Write a DA-Mamba config for annotated folders, or a DGMamba config for a tree, and return a summary."""
    output, source, target, val = Path(output), *([Path(each) for each in paths] for paths in (source, target, val))
    if output.suffix != '.py':
        raise bad_file(output, 'must end in .py.')
    if output.exists() and not force:
        raise bad_file(output, 'exists. Choose another name, or add --force to replace it.')
    if size is not None and size < 32:
        raise ValueError(f'--size must be at least 32 pixels, not {size}.')
    if (
        len(source) == 1
        and not (val or annotation_format or model)
        and find_reader(source[0]) is None
        and _is_tree(source[0])
    ):
        task, (text, summary) = 'mmpretrain', _classification(source[0], target, size or 224)
    else:
        task, (text, summary) = 'mmdet', _detection(source, target, val, annotation_format, size, model)
    write_atomically(output, text.encode())
    return f'{summary}\nWrote {output}. Next: `mmssm-da check-data` on it, then `mim train {task}`.'


def _detection(
    source: Sequence[Path],
    target: Sequence[Path],
    val: Sequence[Path],
    annotation_format: str | None,
    size: int | None,
    model: str | None,
) -> tuple[str, str]:
    detector = _choose_detector(model)
    sources, vals = ([_labelled(folder, annotation_format) for folder in folders] for folders in (source, val))
    if not target:
        raise ValueError('Give the folder of images to adapt to with --target.')
    targets = [{'type': 'FolderReader', 'root': os.path.abspath(folder.expanduser())} for folder in target]
    problems: list[Problem] = []
    records = [record for reader in sources for record in DATASETS.build(reader).read(problems)]
    raise_if_fatal(problems)
    counts = Counter(box.name for record in records for box in record.boxes)
    if not (classes := sorted(counts)):
        raise bad_file(source[0], 'has no boxes.')
    unlabelled = len(DetectionDataset(targets, classes, labelled=False).load_data_list())
    if vals:
        DetectionDataset(vals, classes, test_mode=True).full_init()  # Raises if it has other classes.
    text = _DETECTION.format(
        classes=_literal(classes),
        base=detector.base,
        recipe=detector.recipe,
        size=size or detector.size,
        source=_literal(sources),
        target=_literal(targets),
        val=f'dict(reader={_literal(vals)})' if vals else "dict(reader=source, part='val')",
        val_note='Chooses the checkpoint, by target labels.'
        if vals
        else 'Held out of training; chooses the checkpoint.',
        part=None if vals else "'train'",
        oracle=bool(vals),
    )
    formats = ', '.join(reader['type'].removesuffix('Reader').upper() for reader in sources)
    summary = f'Source: {len(records)} images and {counts.total()} boxes of {len(classes)} classes, read as {formats}.'
    return text, f'{summary} Target: {unlabelled} images.\nModel: {detector.title}; --model chooses another.'


def _choose_detector(model: str | None) -> _Detector:
    if not YOLO_WORLD_OBSTACLE:
        return _DETECTORS[model or ('l' if torch.cuda.is_available() else 'resnet18')]
    if model not in (None, 'rtmdet'):  # The ResNet-18 has YOLO-World's neck and head.
        raise ValueError(f'--model {model} cannot train here, but --model rtmdet can. {YOLO_WORLD_OBSTACLE}')
    return _DETECTORS['rtmdet']


def _classification(root: Path, target: Sequence[Path], size: int) -> tuple[str, str]:
    if len(target) > 1:
        raise ValueError('A tree of domains takes one --target: the name of the domain to hold out.')
    root = Path(os.path.abspath(root.expanduser()))
    data = DomainFolders(str(root), 'train', target[0].name if target else None)
    data.full_init()
    classes = list(data.metainfo['classes'])
    fields = {'classes': classes, 'target': data.target, 'root': str(root), 'size': size, 'sources': len(data.domains)}
    text = _CLASSIFICATION.format(**{name: _literal(value) for name, value in fields.items()})
    return (
        text,
        f'Source domains: {", ".join(data.domains)}, with {len(data)} training images of {len(classes)} classes.',
    )


def _labelled(folder: Path, annotation_format: str | None) -> dict[str, Any]:
    if reader := find_reader(folder, annotation_format):
        return reader
    kinds = annotation_format.upper() if annotation_format else 'COCO JSON, Pascal VOC XML or YOLO text'
    raise bad_file(folder, f'has no boxes in {kinds}.')


def _is_tree(root: Path) -> bool:
    return any(find_files(root / domain / name) for domain in subfolders(root) for name in subfolders(root / domain))


def _literal(value: Any) -> str:
    """Python source for plain data."""
    if isinstance(value, dict):
        return f'dict({", ".join(f"{key}={_literal(item)}" for key, item in value.items())})'
    if isinstance(value, list):
        lines = ['']
        for item in map(_literal, value):
            lines += [''] * (bool(lines[-1]) and len(lines[-1]) + len(item) > 100)
            lines[-1] += f' {item},'
        return f'[{lines[0][1:-1]}]' if len(lines) == 1 else '[\n' + ''.join(f'   {line}\n' for line in lines) + ']'
    # mmengine treats {{ ... }} in a config's text as a substitution, even inside a string.
    return repr(value).replace('{', r'\x7b')
