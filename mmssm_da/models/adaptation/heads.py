"""One interface to the heads of one-stage and two-stage detectors, for one batch of features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_overlaps
from mmengine.config import ConfigDict
from mmengine.dist import get_world_size
from mmengine.structures import InstanceData
from torch import Tensor, nn

Losses = dict[str, Any]
_DISTILLED = 128  # How many of a two-stage teacher's best proposals are distilled in each image.


class Labels(NamedTuple):
    """What to teach on one image of the batch."""

    image: int
    objects: InstanceData
    ignored: Tensor  # (n, 4) boxes that are neither object nor background


class Heads(ABC):
    """Runs a detector's heads on ``features``, the maps of a whole batch whose images are of ``size``."""

    def __init__(
        self, detector: Any, features: Sequence[Tensor], samples: Sequence[DetDataSample], size: torch.Size
    ) -> None:
        self.detector, self.features, self.samples, self.size = detector, features, samples, size

    @abstractmethod
    def loss(self, labels: Sequence[Labels]) -> Losses:
        """The detector's own losses on some images, at a scale that does not depend on their number."""

    @abstractmethod
    def detect(self, images: Sequence[int], min_score: float) -> list[InstanceData]:
        """Detached detections in the pixels of the input, with one class for each box."""

    @abstractmethod
    def foreground(self, min_score: float) -> list[Tensor]:
        """For each level, (B, H, W): where some class has a higher probability than ``min_score``."""

    @abstractmethod
    def divergence(self, teacher: Any, images: Sequence[int], content: Tensor) -> Tensor:
        """The KL divergence of the class probabilities on ``images`` from those of ``teacher``, which ran on just them.

        ``content`` is (len(images), 4): the box of each that is not padding.
        """

    def _metas(self, images: Sequence[int]) -> list[dict]:
        """Metadata under which the heads leave boxes in the pixels of the input."""
        metas = [self.samples[image].metainfo for image in images]
        return [meta | {'ori_shape': meta['img_shape'], 'scale_factor': (1.0, 1.0)} for meta in metas]


def heads_class(detector: nn.Module) -> type[Heads]:
    """Choose the adapter for a detector, or raise if there is none."""
    if hasattr(detector, 'roi_head') and hasattr(detector, 'rpn_head'):
        return TwoStageHeads
    head = getattr(detector, 'bbox_head', None)
    if isinstance(head, BaseDenseHead) and _scores_classes_alone(head):
        return DenseHeads
    raise TypeError(
        f'{type(detector).__name__} with {type(head).__name__} cannot be adapted. Use a two-stage detector, or a '
        'one-stage detector whose class scores are sigmoids that need no objectness, such as YOLOv8, RTMDet or FCOS.'
    )


def _scores_classes_alone(head: BaseDenseHead) -> bool:
    objectness = getattr(head, 'loss_obj', None) or getattr(head, 'loss_conf', None)
    return objectness is None and getattr(getattr(head, 'loss_cls', None), 'use_sigmoid', False)


class DenseHeads(Heads):
    """Runs the head once on the whole batch, so that its BatchNorm sees both domains."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.head = self.detector.bbox_head
        self.outputs = [[level.float() for level in output] for output in self.head(self.features)]
        self.loss_owner = type(self.head).loss_by_feat.__qualname__.split('.')[0]

    def loss(self, labels: Sequence[Labels]) -> Losses:
        images = [each.image for each in labels]
        logits, *others = _select(self.outputs, images)
        if any(len(each.ignored) for each in labels):
            logits = [
                torch.where(self._ignored_cells(labels, level)[:, None], level.detach(), level) for level in logits
            ]
        with torch.autocast(logits[0].device.type, enabled=False):
            losses = self.head.loss_by_feat(logits, *others, [each.objects for each in labels], self._metas(images))
        # These mmyolo heads scale their losses up, which would change the balance with our other terms.
        scale = {'YOLOv8Head': len(images) * get_world_size(), 'YOLOv6Head': get_world_size()}.get(self.loss_owner)
        return {name: loss / scale for name, loss in losses.items()} if scale else losses

    @torch.no_grad()
    def detect(self, images: Sequence[int], min_score: float) -> list[InstanceData]:
        # In training, mmyolo's heads add an output that only their loss reads.
        outputs = self.outputs[:2] if hasattr(self.head, 'head_module') else self.outputs
        settings = ConfigDict(self.head.test_cfg, score_thr=min_score, multi_label=False)
        with torch.autocast(outputs[0][0].device.type, enabled=False):
            return self.head.predict_by_feat(
                *_select(outputs, images), batch_img_metas=self._metas(images), cfg=settings, rescale=False
            )

    def foreground(self, min_score: float) -> list[Tensor]:
        return [logits.detach().amax(1).sigmoid() > min_score for logits in self.outputs[0]]

    def divergence(self, teacher: 'DenseHeads', images: Sequence[int], content: Tensor) -> Tensor:
        total = mass = content.new_zeros(())
        for logits, wanted in zip(_select(self.outputs[:1], images)[0], teacher.outputs[0], strict=True):
            real, target = cells_in_boxes(content[:, None].unbind(), logits.shape[2:], self.size), wanted.sigmoid()
            cross_entropy, entropy = (
                F.binary_cross_entropy_with_logits(each, target, real[:, None].float(), reduction='sum')
                for each in (logits, wanted)
            )
            total, mass = total + cross_entropy - entropy, mass + (target * real[:, None]).sum()
        return total / mass.clamp(min=len(images))

    def _ignored_cells(self, labels: Sequence[Labels], level: Tensor) -> Tensor:
        ignored = cells_in_boxes([each.ignored for each in labels], level.shape[2:], self.size)
        return ignored & ~cells_in_boxes([each.objects.bboxes for each in labels], level.shape[2:], self.size)


class TwoStageHeads(Heads):
    """The region heads run on the chosen images only."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.rpn_outputs = self.detector.rpn_head(self.features)
        self._detections: dict[int, InstanceData] = {}

    def loss(self, labels: Sequence[Labels]) -> Losses:
        rpn, images = self.detector.rpn_head, [each.image for each in labels]
        outputs, metas = _select(self.rpn_outputs, images), self._metas(images)
        boxes = [
            InstanceData(bboxes=each.objects.bboxes, labels=torch.zeros_like(each.objects.labels)) for each in labels
        ]
        losses = rpn.loss_by_feat(*outputs, boxes, metas, [InstanceData(bboxes=each.ignored) for each in labels])
        proposals = self._propose(images, self.detector.train_cfg.get('rpn_proposal', self.detector.test_cfg.rpn))
        proposals = [found[~_mostly_ignored(found.bboxes, each)] for found, each in zip(proposals, labels, strict=True)]
        samples = [
            DetDataSample(metainfo=meta, gt_instances=each.objects) for meta, each in zip(metas, labels, strict=True)
        ]
        losses = {name if 'rpn' in name else f'rpn_{name}': loss for name, loss in losses.items()}
        return losses | self.detector.roi_head.loss([level[images] for level in self.features], proposals, samples)

    @torch.no_grad()
    def detect(self, images: Sequence[int], min_score: float) -> list[InstanceData]:
        if new := [image for image in images if image not in self._detections]:
            settings, features = self.detector.test_cfg, [level[new] for level in self.features]
            proposals = self._propose(new, settings.rpn)
            found = self.detector.roi_head.predict_bbox(
                features, self._metas(new), proposals, settings.rcnn, rescale=False
            )
            self._detections.update(zip(new, found, strict=True))
        return [self._detections[image][self._detections[image].scores > min_score] for image in images]

    def foreground(self, min_score: float) -> list[Tensor]:
        boxes = [found.bboxes for found in self.detect(range(len(self.samples)), min_score)]
        return [cells_in_boxes(boxes, level.shape[2:], self.size) for level in self.features]

    def divergence(self, teacher: 'TwoStageHeads', images: Sequence[int], content: Tensor) -> Tensor:
        everything = range(len(images))
        regions = [found[:_DISTILLED] for found in teacher._propose(everything, self.detector.test_cfg.rpn)]
        if not any(len(found) for found in regions):
            return content.new_zeros(())
        with torch.no_grad():
            wanted = teacher._class_log_probabilities(everything, regions)
        return F.kl_div(self._class_log_probabilities(images, regions), wanted, reduction='batchmean', log_target=True)

    def _class_log_probabilities(self, images: Sequence[int], regions: Sequence[InstanceData]) -> Tensor:
        features, samples = [level[list(images)] for level in self.features], [self.samples[i] for i in images]
        logits = self.detector.roi_head.forward(features, regions, samples)[0]
        return (logits if isinstance(logits, Tensor) else torch.cat(logits)).float().log_softmax(1)

    @torch.no_grad()
    def _propose(self, images: Sequence[int], settings: ConfigDict) -> list[InstanceData]:
        outputs = _select([[level.float() for level in output] for output in self.rpn_outputs], images)
        return self.detector.rpn_head.predict_by_feat(*outputs, batch_img_metas=self._metas(images), cfg=settings)


def cells_in_boxes(boxes: Sequence[Tensor], grid: Sequence[int], size: Sequence[int]) -> Tensor:
    """(B, *grid): the cells whose centre lies in one of that image's xyxy boxes. The grid spans ``size`` pixels."""
    padded = nn.utils.rnn.pad_sequence([each.float() for each in boxes], batch_first=True)[..., None]
    y, x = (
        (torch.arange(cells, device=padded.device) + 0.5) * pixels / cells
        for cells, pixels in zip(grid, size, strict=True)
    )
    left, top, right, bottom = padded.unbind(2)
    return ((top <= y) & (y < bottom)).float().mT @ ((left <= x) & (x < right)).float() > 0


def _select(outputs: Sequence[Sequence[Tensor]], images: Sequence[int]) -> list[list[Tensor]]:
    index = torch.tensor(images, device=outputs[0][0].device)
    return [[level.index_select(0, index) for level in output] for output in outputs]


def _mostly_ignored(proposals: Tensor, labels: Labels) -> Tensor:
    """Proposals that lie mostly in an ignored box, and match no object."""
    ignored = (bbox_overlaps(proposals, labels.ignored, mode='iof') > 0.5).any(1)
    return ignored & ~(bbox_overlaps(proposals, labels.objects.bboxes) >= 0.5).any(1)
