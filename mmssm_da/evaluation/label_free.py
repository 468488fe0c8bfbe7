"""Scores a detector on images that have no labels."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData


def balanced_confidence(found: Sequence[InstanceData], classes: int) -> float:
    """The mean over classes of the mean score of each one's best detections, as a percentage.

    Each class has an equal number of places, one for every ``classes`` images, and an empty place counts as 0. So a
    model that has collapsed onto a few classes scores low, however sure it is.
    """
    scores, labels = (torch.cat([getattr(each, name) for each in found]) for name in ('scores', 'labels'))
    places = max(len(found) // classes, 1)
    best = (scores[labels == label].sort(descending=True).values[:places].sum() for label in range(classes))
    return 100 * float(sum(best)) / (classes * places)
