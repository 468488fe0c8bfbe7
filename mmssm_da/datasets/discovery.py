"""Works out how a user's folder is annotated."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .images import find_files, fold, subfolders
from .readers.base import read_json
from .readers.yolo import looks_like_labels
from .record import bad_file

_COCO_SECTION = re.compile(rb'"(images|annotations|categories)"')


def find_reader(folder: Path, annotation_format: str | None = None) -> dict[str, Any] | None:
    """The config of a reader for a folder or a COCO file, or None if it has no annotations.

    Where there are several formats, COCO comes before VOC, and VOC before YOLO.
    """
    folder = Path(os.path.abspath(folder.expanduser()))
    if not folder.exists():
        raise bad_file(folder, 'does not exist.')
    if folder.is_file():
        if folder.suffix.lower() != '.json':
            raise bad_file(folder, 'is neither a folder nor a COCO file.')
        root, found = folder.parent, {'type': 'CocoReader', 'annotations': folder.name}
    else:
        root, found = folder, next(_annotations(folder, annotation_format), {})
    if not found:
        return None
    return {'type': found['type'], 'root': str(root), **found, **_images_elsewhere(root)}


def _annotations(folder: Path, only: str | None) -> Iterator[dict[str, Any]]:
    files = find_files(folder, ('.json', '.xml', '.txt'))

    def of(name: str, suffix: str) -> list[str]:
        return [file for file in files if file.lower().endswith(suffix)] if only in (None, name) else []

    coco, damaged = [], []
    for file in of('coco', '.json'):
        try:
            if _has_boxes(read_json(file)):
                coco.append(os.path.relpath(file, folder))
        except ValueError:
            with open(file, 'rb') as stream:  # Its reader will say what is wrong with it.
                damaged += [os.path.relpath(file, folder)] * bool(_COCO_SECTION.search(stream.read(1 << 20)))
    if coco or damaged:
        yield {'type': 'CocoReader', 'annotations': sorted(coco + damaged)}
    if any(_is_voc(file) for file in of('voc', '.xml')):
        yield {'type': 'VOCReader'}
    if any(looks_like_labels(file) for file in of('yolo', '.txt')):
        yield {'type': 'YOLOReader'}


def _has_boxes(content: Any) -> bool:
    """Not captions, and not the keypoint file that repeats the people of an instances file."""
    if not (isinstance(content, dict) and {'images', 'annotations', 'categories'} <= content.keys()):
        return False
    return any('bbox' in entry and 'keypoints' not in entry for entry in content['annotations'])


def _is_voc(file: str) -> bool:
    with open(file, 'rb') as stream:
        return b'<bndbox' in stream.read(1 << 16).replace(b'\0', b'')


def _images_elsewhere(root: Path) -> dict[str, str]:
    """Annotations exported without their images usually lie beside a folder of them."""
    if find_files(root):
        return {}
    for name in subfolders(root.parent):
        if fold(name) in ('images', 'jpegimages'):
            return {'images': str(root.parent / name)}
    raise bad_file(
        root,
        'has annotations but no images, and no folder beside it is called "images". Give the folder that holds both.',
    )
