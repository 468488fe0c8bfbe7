"""Average precision by the rules of COCO and of Pascal VOC."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from mmssm_da.datasets.record import Kind

COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_MAX_DETECTIONS = 100  # for each image and class
FORMS = ('coco_AP50', 'voc11_AP50', 'voc_area_AP50', 'coco_mAP')
_MISS, _HIT, _IGNORED = 0, 1, 2


class Matches(NamedTuple):
    """The outcome of one image's detections, best first."""

    scores: np.ndarray
    labels: np.ndarray
    outcomes: np.ndarray  # (detections, 11): at each of COCO's thresholds, then by VOC's rule at 0.5
    true_labels: np.ndarray  # of the ordinary boxes


def match(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    truth: np.ndarray,
    true_labels: np.ndarray,
    kinds: np.ndarray,
) -> Matches:
    """Match one image's xyxy detections with its ground truth, whose ``kinds`` are ``Kind``s."""
    order, ordinary_first = np.argsort(-scores, kind='stable'), np.argsort(kinds != Kind.ORDINARY, kind='stable')
    labels = labels[order].astype(np.int64)
    outcomes = _match(
        boxes[order].astype(np.float64),
        labels,
        truth[ordinary_first].astype(np.float64),
        true_labels[ordinary_first].astype(np.int64),
        kinds[ordinary_first] != Kind.ORDINARY,
        kinds[ordinary_first] == Kind.CROWD,
    )
    return Matches(scores[order], labels, outcomes, true_labels[kinds == Kind.ORDINARY].astype(np.int64))


def average_precisions(images: Sequence[Matches], classes: int) -> np.ndarray:
    """(classes, len(FORMS)), from 0 to 1. A class with no ordinary box has NaN."""
    scores, labels, outcomes, true_labels = (np.concatenate(field) for field in zip(*images, strict=True))
    order = np.lexsort((-scores, labels))
    by_class = np.split(outcomes[order], np.searchsorted(labels[order], np.arange(1, classes)))
    table = np.full((classes, len(FORMS)), np.nan)
    for label, objects in enumerate(np.bincount(true_labels, minlength=classes)):
        if objects:
            *coco, (recall, precision) = (_curve(column, objects) for column in by_class[label].T)
            sampled = [_sample(*curve, np.linspace(0, 1, 101)) for curve in coco]
            area = (np.diff(recall, prepend=0) * precision).sum()
            table[label] = sampled[0], _sample(recall, precision, np.linspace(0, 1, 11)), area, np.mean(sampled)
    return table


def _curve(outcomes: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """Recall after each detection, and the best precision from there on."""
    hits = np.cumsum(outcomes[outcomes != _IGNORED] == _HIT)
    precision = hits / np.arange(1, len(hits) + 1)
    return hits / objects, np.maximum.accumulate(precision[::-1])[::-1]


def _sample(recall: np.ndarray, precision: np.ndarray, points: np.ndarray) -> float:
    return np.append(precision, 0)[np.searchsorted(recall, points)].mean()


@numba.njit(cache=True)
def _match(
    boxes: np.ndarray,
    labels: np.ndarray,
    truth: np.ndarray,
    true_labels: np.ndarray,
    ignored: np.ndarray,
    crowd: np.ndarray,
) -> np.ndarray:
    voc = len(COCO_THRESHOLDS)
    outcomes = np.zeros((len(boxes), voc + 1), np.int8)
    taken = np.zeros((len(truth), voc + 1), np.bool_)
    ranks = np.zeros(labels.max() + 1 if len(labels) else 0, np.int64)
    iou, coco_overlap = np.empty(len(truth)), np.empty(len(truth))
    for d in range(len(boxes)):
        left, top, right, bottom = boxes[d, 0], boxes[d, 1], boxes[d, 2], boxes[d, 3]
        area, closest = (right - left) * (bottom - top), -1
        for g in range(len(truth)):
            width, height = (
                min(right, truth[g, 2]) - max(left, truth[g, 0]),
                min(bottom, truth[g, 3]) - max(top, truth[g, 1]),
            )
            iou[g] = coco_overlap[g] = 0
            if true_labels[g] == labels[d] and width > 0 and height > 0:
                iou[g] = (
                    width * height / (area + (truth[g, 2] - truth[g, 0]) * (truth[g, 3] - truth[g, 1]) - width * height)
                )
                coco_overlap[g] = width * height / area if crowd[g] else iou[g]
                if iou[g] >= 0.5 and (closest < 0 or iou[g] > iou[closest]):
                    closest = g

        # VOC: only the closest box counts, even if it is taken.
        if closest >= 0:
            outcomes[d, voc] = _IGNORED if ignored[closest] else _MISS if taken[closest, voc] else _HIT
            taken[closest, voc] = True

        # COCO: the closest free box, and an ignored one only if no ordinary one will do.
        ranks[labels[d]] += 1
        for t in range(voc):
            best, best_overlap = -1, COCO_THRESHOLDS[t]
            for g in range(len(truth)):
                if ignored[g] and best >= 0 and not ignored[best]:
                    break
                if coco_overlap[g] >= best_overlap and (crowd[g] or not taken[g, t]):
                    best, best_overlap = g, coco_overlap[g]
            if ranks[labels[d]] > COCO_MAX_DETECTIONS:
                outcomes[d, t] = _IGNORED
            elif best >= 0:
                outcomes[d, t], taken[best, t] = _IGNORED if ignored[best] else _HIT, True
    return outcomes
