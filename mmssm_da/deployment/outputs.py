"""What ``predict`` writes: one JSON file, and drawn copies of the inputs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmssm_da.datasets.cache import write_atomically
from mmssm_da.visualization.sheet import Mark, draw_marks


class Predictions:
    """For boxes, a COCO file. For classes, the same ``images`` and ``categories``, with the scores in each image."""

    def __init__(self, classes: Sequence[str], detects: bool) -> None:
        self.classes, self.detects = classes, detects
        categories = [{'id': label + 1, 'name': name, 'supercategory': ''} for label, name in enumerate(classes)]
        info = {'description': 'Predictions of mmssm_da', 'format_version': 1}
        self.data: dict[str, Any] = {'info': info, 'licenses': [], 'categories': categories, 'images': []}
        if detects:
            self.data['annotations'] = []

    def add(self, fields: dict[str, Any], sample: Any) -> list[Mark]:
        """Record one image, and return what to draw on it."""
        images = self.data['images']
        images.append(image := {'id': len(images) + 1, **fields})
        if not self.detects:
            scores = sample.pred_score.tolist()
            label = scores.index(max(scores))
            image.update(category_id=label + 1, label=self.classes[label], score=round(scores[label], 5))
            image['scores'] = [round(score, 5) for score in scores]
            return [Mark((0, 0, image['width'] - 1, image['height'] - 1), label, f'{image["label"]} {max(scores):.2f}')]
        annotations, marks = self.data['annotations'], detection_marks(sample, self.classes)
        for (box, label, _), score in zip(marks, sample.pred_instances.scores.tolist(), strict=True):
            left, top, right, bottom = np.clip(box, 0, (image['width'], image['height']) * 2).round(2).tolist()
            width, height = round(right - left, 2), round(bottom - top, 2)
            if width > 0 and height > 0:
                entry = {'id': len(annotations) + 1, 'image_id': image['id'], 'category_id': label + 1}
                entry |= {'bbox': [left, top, width, height], 'area': round(width * height, 2)}
                annotations.append(entry | {'iscrowd': 0, 'segmentation': [], 'score': round(score, 5)})
        return marks

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.data, allow_nan=False).encode())


def detection_marks(sample: Any, classes: Sequence[str]) -> list[Mark]:
    found = sample.pred_instances
    rows = zip(found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    return [Mark(box, label, f'{classes[label]} {score:.2f}') for box, label, score in rows]


def drawn(image: np.ndarray, marks: Sequence[Mark]) -> Image.Image:
    """A BGR image as an RGB picture, with the first marks on top."""
    picture = Image.frombytes('RGB', image.shape[1::-1], np.ascontiguousarray(image), 'raw', 'BGR')
    draw_marks(picture, marks[::-1])
    return picture


def save_picture(image: np.ndarray, marks: Sequence[Mark], path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        drawn(image, marks).save(path, 'JPEG', quality=90)
    except OSError as error:
        raise OSError(f'{path} cannot be written: {error}') from None


class VideoWriter:
    """Writes videos one after another."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.writer = cv2.VideoWriter()

    def write(self, image: np.ndarray, marks: Sequence[Mark], path: Path, rate: float) -> None:
        if path != self.path:
            self.path = path
            path.parent.mkdir(parents=True, exist_ok=True)
            if not self.writer.open(str(path.absolute()), cv2.VideoWriter.fourcc(*'mp4v'), rate, image.shape[1::-1]):
                raise OSError(f'{path} cannot be written as a video.')
        self.writer.write(cv2.cvtColor(np.asarray(drawn(image, marks)), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self.writer.release()
