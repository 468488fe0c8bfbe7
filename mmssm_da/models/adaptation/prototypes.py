"""A second opinion on the class of each detection, from the other objects of the target."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import roi_align

_RIDGE = 1.0  # Added to the diagonal of the correlations, so that whitening does not blow up noise.
_FEW = 3.0  # A class's prototype is half trusted when it rests on this many objects.
_TRUSTED = 0.9  # The agreement below which nothing is relabelled.
_UNCHOSEN = 0.02  # The score that the head is taken to give to each class that it did not choose.


class ClassPrototypes(nn.Module):
    """Relabels a detection by the class whose mean target object it is most like.

    A head that learnt on the source may misread the target's features though they still cluster by class. The means
    are those of the detections themselves, so no label is needed, and scattered mistakes average out. Not every
    backbone's features cluster so. The prototypes therefore act only while they agree with the detections that
    the head is sure of.

    Args:
        channels: The width of each map that objects are described by.
        scores: Detections at or below the first are left alone, and the head is sure of those above the second.
        sharpness: How much a difference in cosine similarity counts against the head's log odds.
        memory: The number of images over which the statistics fade.
    """

    levels: Any
    mass: Tensor  # (classes,): how many objects each prototype rests on
    votes: Tensor  # (2, classes): twice the sure detections that both give to the class, and those that each does

    def __init__(
        self, classes: int, channels: Sequence[int], scores: tuple[float, float], sharpness: float, memory: int = 1000
    ) -> None:
        super().__init__()
        (self.lowest, self.sure), self.sharpness, self.memory = scores, sharpness, memory
        self.register_buffer('mass', torch.zeros(classes))
        self.register_buffer('votes', torch.zeros(2, classes))
        self.levels = nn.ModuleList(_Level(classes, width) for width in channels)

    @property
    def agreement(self) -> Tensor:
        """The mean F1 score over the classes seen lately, so that a common class cannot vouch for the rare ones."""
        agreed, cast = self.votes
        return (agreed / (cast + 1)).sum() / (cast / (cast + 1)).sum().clamp(min=1)

    @torch.no_grad()
    def forward(self, maps: Sequence[Tensor], width: int, found: Sequence[InstanceData]) -> None:
        """Change labels and scores in place, and then learn from them.

        Args:
            maps: (B, C, H, W) for each level, of images that are ``width`` pixels wide.
        """
        picks = [each.scores > self.lowest for each in found]
        chosen = [each[pick] for each, pick in zip(found, picks, strict=True)]
        boxes, every = [each.bboxes.float() for each in chosen], InstanceData.cat(chosen)
        if not len(every):
            return
        labels, scores, kept = every.labels, every.scores.float(), max(1 - len(found) / self.memory, 0.0)
        with torch.autocast(self.mass.device.type, enabled=False):
            objects = [roi_align(x.float(), boxes, 1, x.shape[3] / width, aligned=True).flatten(1) for x in maps]
            likeness = torch.stack([level(x, self.mass) for level, x in zip(self.levels, objects, strict=True)]).mean(0)
            own, theirs = (F.one_hot(x[scores > self.sure], len(self.mass)) for x in (likeness.argmax(1), labels))
            self.votes.mul_(kept**4).add_(torch.stack([2 * own * theirs, own + theirs]).sum(1))
            trusted, belief = bool(self.agreement >= _TRUSTED), torch.ones_like(scores)
            if trusted:
                # A class with no prototype yet is not held against an object, or it would never get one.
                shortfall = (likeness.amax(1, keepdim=True) - likeness) * self.mass / (self.mass + _FEW)
                prior = torch.full_like(likeness, _UNCHOSEN).scatter(1, labels[:, None], scores[:, None])
                belief, labels = (prior.log() - self.sharpness * shortfall).softmax(1).max(1)
            weights = F.one_hot(labels, len(self.mass)) * (belief * scores)[:, None]
            self.mass.mul_(kept).add_(weights.sum(0))
            for level, x in zip(self.levels, objects, strict=True):
                level.update(x, weights, kept)
        if not trusted:
            return
        # The head's score now says only that something is there, so it counts for less.
        counts = [len(each) for each in chosen]
        changes = zip(labels.split(counts), (belief * scores.sqrt()).split(counts), strict=True)
        for each, pick, (label, score) in zip(found, picks, changes, strict=True):
            each.labels[pick], each.scores[pick] = label, score.to(each.scores.dtype)


class _Level(nn.Module):
    """Fading sums of the objects' features on one map."""

    sums: Tensor  # (classes, C)
    products: Tensor  # (C, C)

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.register_buffer('sums', torch.zeros(classes, channels))
        self.register_buffer('products', torch.zeros(channels, channels))

    def update(self, objects: Tensor, weights: Tensor, kept: float) -> None:
        self.sums.addmm_(weights.T, objects, beta=kept)
        self.products.addmm_(objects.T * weights.sum(1), objects, beta=kept)

    def forward(self, objects: Tensor, mass: Tensor) -> Tensor:
        """(objects, classes): cosine similarities after whitening, without which style would outweigh class."""
        total = mass.sum().clamp(min=1e-6)
        mean, squares = self.sums.sum(0) / total, self.products / total
        covariance = squares - mean.outer(mean)
        # The second term keeps it positive definite despite rounding and channels that never vary.
        ridge = _RIDGE * covariance.diagonal().clamp(min=0) + 1e-3 * squares.diagonal().mean().clamp(min=1e-12)
        root = torch.linalg.cholesky_ex(covariance + ridge.diag()).L
        centred = torch.cat([objects - mean, self.sums - mass.outer(mean)])
        white = F.normalize(torch.linalg.solve_triangular(root, centred.T, upper=False).T)
        return white[: len(objects)] @ white[len(objects) :].T
