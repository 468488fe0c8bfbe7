"""The objectives that teach a detector on unlabelled images: from its own detections, or from a teacher's."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.logging import MessageHub
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import nms

from .encoder import FrozenEncoder
from .heads import Labels, Losses
from .objectives import Layout, Objective, Step
from .prototypes import ClassPrototypes
from .report import PseudoLabelReport
from .thresholds import ClassThresholds

_SAME_OBJECT = 0.65  # The IoU above which two pseudo labels are rivals, whatever their classes.


class _SelfTraining(Objective):
    """Detections above ``uncertain`` that are no pseudo label are taught neither as objects nor as background.

    An image with no pseudo label is left out.
    """

    def __init__(self, layout: Layout, uncertain: float, **schedule: int) -> None:
        super().__init__(**schedule)
        self.uncertain = uncertain
        self.report = PseudoLabelReport(layout.classes)

    def teach(self, step: Step, found: Sequence[InstanceData], sure: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The class and the box loss on the ``sure`` detections, and their number for each image."""
        labels = [
            Labels(image, InstanceData(bboxes=each.bboxes[chosen], labels=each.labels[chosen]), each.bboxes[~chosen])
            for image, each, chosen in zip(step.unlabelled, found, sure, strict=True)
            if chosen.any()
        ]
        self.report.add([label for each in labels for label in each.objects.labels.tolist()])
        zero = step.content.new_zeros(())
        if not labels:
            return zero, zero, zero
        terms: dict[str, Any] = {
            name: sum(part.sum() for part in (value if isinstance(value, list) else [value]))
            for name, value in step.heads.loss(labels).items()
            if 'loss' in name
        }
        # One for each level of a dense head, or for each stage of a cascade.
        classes = [name for name in terms if name.endswith('loss_cls') and 'rpn' not in name]
        # Each image counts equally, however many of its companions were left out.
        share = len(labels) / len(step.unlabelled)
        return (
            share * sum((terms[name] for name in classes), zero),
            share * sum((term for name, term in terms.items() if name not in classes), zero),
            zero + sum(len(each.objects) for each in labels) / len(step.unlabelled),
        )


@MODELS.register_module()
class PseudoLabels(_SelfTraining):
    """The target's classification loss in Eq. 16, against the model's own detections above ``threshold``."""

    def __init__(
        self, layout: Layout, weight: float = 1.0, threshold: float = 0.5, uncertain: float = 0.02, **schedule: int
    ) -> None:
        super().__init__(layout, uncertain, **schedule)
        if not 0 < uncertain <= threshold < 1:
            raise ValueError(f'PseudoLabels needs 0 < uncertain <= threshold < 1, but has {uncertain} and {threshold}.')
        self.weight, self.threshold = weight, threshold

    def forward(self, step: Step) -> Losses:
        loss = count = step.content.new_zeros(())
        if step.unlabelled and self.strength:
            found = step.heads.detect(step.unlabelled, self.uncertain)
            loss, _, count = self.teach(step, found, [each.scores > self.threshold for each in found])
        return {'loss_pseudo_cls': self.weight * self.strength * loss, 'pseudo_labels': count}


@MODELS.register_module()
class Teacher(_SelfTraining):
    """The running average of the detector labels weak views, and the detector learns them on strong views.

    It turns on the detector's ``strong_views``, and ``AveragingHook``, which supplies the average.

    Args:
        weight, box_weight: Of the head's own class and box losses on the pseudo labels.
        soft_weight: Of the divergence from the teacher's class probabilities.
        burn_in: The fraction of the run before it begins. It reaches full strength a twentieth of the run later.
        thresholds: The ``lowest`` and ``highest`` of ``ClassThresholds``.
        recall: Their ``recall`` at the end of the burn-in and at the end of the run. It grows as the teacher improves.
        prototypes: The ``sharpness`` of ``ClassPrototypes`` on the backbone's last two maps. 0 turns them off.
        encoder: The fields of a ``FrozenEncoder``, whose map the prototypes then take instead.
    """

    average: Any

    def __init__(
        self,
        layout: Layout,
        weight: float = 1.0,
        box_weight: float = 0.25,
        soft_weight: float = 0.5,
        burn_in: float = 0.3,
        thresholds: tuple[float, float] = (0.15, 0.7),
        recall: tuple[float, float] = (0.5, 1.0),
        uncertain: float = 0.02,
        prototypes: float = 40.0,
        encoder: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(layout, uncertain)
        if prototypes < 0:
            raise ValueError(f'Teacher needs prototypes >= 0, but has {prototypes}.')
        classes = len(layout.classes)
        if encoder is not None and not (prototypes and classes > 1):
            raise ValueError('teacher.encoder serves the prototypes, which need two classes and prototypes > 0.')
        self.encoder = None if encoder is None else FrozenEncoder(**encoder)
        channels = [self.encoder.channels] if self.encoder else layout.image_channels[-2:]
        self.prototypes = (
            ClassPrototypes(classes, channels, thresholds, prototypes) if prototypes and classes > 1 else None
        )
        self.thresholds = ClassThresholds(classes, *thresholds)
        if not (0 <= burn_in < 1 and 0 < uncertain <= thresholds[0]):
            raise ValueError(
                f'Teacher needs 0 <= burn_in < 1 and 0 < uncertain <= thresholds[0], but has {burn_in} and {uncertain}.'
            )
        self.weights, self.burn_in = {'cls': weight, 'box': box_weight, 'soft': soft_weight}, burn_in
        self.recall = recall
        self.follow(None)

    def follow(self, average: Any) -> None:
        """Take ``average`` as the teacher. It is not made a child, so it is neither trained nor saved from here."""
        object.__setattr__(self, 'average', average)

    def forward(self, step: Step) -> Losses:
        if self.average is None:
            raise ValueError(
                "Teacher needs default_hooks=dict(averaging=dict(type='AveragingHook')), as in _base_/damamba.py."
            )
        if self.encoder:  # At the first step, so that a failed download costs no training.
            self.encoder.load(step.weak.device)
        done, steps = map(MessageHub.get_current_instance().get_info, ('iter', 'max_iters'))
        self.start, self.ramp = round(self.burn_in * steps), steps // 20
        progress = max(done - self.start, 0) / max(steps - self.start, 1)
        thresholds = self.thresholds(self.recall[0] + progress * (self.recall[1] - self.recall[0]))
        classes = boxes = soft = count = step.content.new_zeros(())
        if step.unlabelled and self.strength:
            with torch.no_grad():
                samples = [step.heads.samples[image] for image in step.unlabelled]
                images = step.weak[step.unlabelled]
                maps, teacher = self.average.eval().run_heads(images, samples)
                found = teacher.detect(range(len(samples)), self.uncertain)
                if self.prototypes:
                    maps = [self.encoder(images, self.average.data_preprocessor)] if self.encoder else maps[-2:]
                    self.prototypes(maps, images.shape[3], found)
                sure = self._choose(step, found, thresholds)
            classes, boxes, count = self.teach(step, found, sure)
            soft = step.heads.divergence(teacher, step.unlabelled, step.content[step.unlabelled])
        terms = zip(self.weights.items(), (classes, boxes, soft), strict=True)
        losses = {f'loss_teacher_{name}': self.strength * weight * term for (name, weight), term in terms}
        if self.prototypes:
            losses['prototype_agreement'] = self.prototypes.agreement
        return losses | {'teacher_pseudo_labels': count, 'teacher_threshold': thresholds.mean()}

    def _choose(self, step: Step, found: Sequence[InstanceData], thresholds: Tensor) -> list[Tensor]:
        """Detections that pass their class's threshold, and by more than any rival on the same object."""
        sure, best = [], []
        for each in found:
            margins = each.scores - thresholds[each.labels]
            winners = nms(each.bboxes, margins, _SAME_OBJECT)
            best.append(each[winners])
            sure.append(torch.zeros_like(margins, dtype=torch.bool).index_fill(0, winners, True) & (margins > 0))
        truth = [each.gt_instances.labels for i, each in enumerate(step.heads.samples) if i not in step.unlabelled]
        seen = InstanceData.cat(best)
        self.thresholds.update(torch.cat(truth), len(truth), seen.labels, seen.scores, len(found))
        return sure
