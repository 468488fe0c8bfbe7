"""A pseudo-label threshold for each class."""

import torch
from torch import Tensor, nn

_BINS = 100


class ClassThresholds(nn.Module):
    """Lowers a class's threshold until the target yields ``recall`` times as many of it as the source has.

    One threshold for all would starve the classes that the teacher is least sure of, and so keep it unsure.

    Args:
        lowest: The floor, which keeps a class that the target lacks from being invented.
        highest: The ceiling, which lets a class be commoner in the target than in the source.
        memory: The number of images over which the counts fade.
    """

    detections: Tensor  # (classes, bins of score), for each target image
    objects: Tensor  # (classes,), for each source image

    def __init__(self, classes: int, lowest: float, highest: float, memory: int = 1000) -> None:
        super().__init__()
        if not 0 < lowest <= highest < 1:
            raise ValueError(f'thresholds must be (lowest, highest) between 0 and 1, not {(lowest, highest)}.')
        self.lowest, self.highest, self.memory = lowest, highest, memory
        self.register_buffer('detections', torch.zeros(classes, _BINS))
        self.register_buffer('objects', torch.zeros(classes))

    def update(self, true_labels: Tensor, sources: int, labels: Tensor, scores: Tensor, targets: int) -> None:
        """Count the labels of ``sources`` images, and the detections on ``targets`` images."""
        bins = labels * _BINS + (scores * _BINS).long().clamp(max=_BINS - 1)
        rate = min(targets / self.memory, 1.0)
        for counts, seen, images in ((self.objects, true_labels, sources), (self.detections.view(-1), bins, targets)):
            counts.lerp_(torch.bincount(seen, minlength=len(counts)).float() / images, rate)

    def forward(self, recall: float) -> Tensor:
        above = self.detections.flip(1).cumsum(1)
        bins_needed = (above < recall * self.objects[:, None]).sum(1) + 1
        return (1 - bins_needed / _BINS).clamp(self.lowest, self.highest)
