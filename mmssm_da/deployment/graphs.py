"""What an exported file computes: class probabilities, or boxes and their scores, and then NMS."""

from typing import Any

import onnx
import torch
from torch import Tensor, nn

from mmssm_da.ops.onnx import OPSET

_NMS = """
<ir_version: {ir_version}, opset_import: ["": {opset}]>
nms (float[batch, anchors, 4] all_boxes, float[batch, anchors, classes] all_scores) => (float[found, 7] detections)
<int64[1] most = {{{most}}}, float[1] overlap = {{{overlap:.9f}}}, float[1] least = {{{least:.9f}}},
 int64[2] whose = {{0, 1}}, int64[2] which = {{0, 2}}, int64[1] last = {{1}}>
{{
    by_class = Transpose<perm = [0, 2, 1]>(all_scores)
    chosen = NonMaxSuppression(all_boxes, by_class, most, overlap, least)
    image_and_class = Gather<axis = 1>(chosen, whose)
    image_and_anchor = Gather<axis = 1>(chosen, which)
    names = Cast<to = 1>(image_and_class)
    flat_score = GatherND(by_class, chosen)
    score = Unsqueeze(flat_score, last)
    box = GatherND(all_boxes, image_and_anchor)
    detections = Concat<axis = 1>(names, score, box)
}}
"""


class ClassifierGraph(nn.Module):
    outputs = ('scores',)

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.model(images).softmax(1),)


class DetectorGraph(nn.Module):
    """(B, anchors, 4) xyxy boxes in the pixels of the input, and their (B, anchors, classes) scores."""

    outputs = ('boxes', 'scores')

    def __init__(self, model: Any) -> None:
        super().__init__()
        if hasattr(model, 'roi_head'):
            raise ValueError('A two-stage detector cannot be exported. YOLO-World, YOLOv8 and RTMDet can.')
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.bbox_head
        outputs = head(self.model.extract_feat(images))
        if len(outputs) != 2:
            raise ValueError(f'{type(head).__name__} gives more than scores and boxes, and cannot be exported.')
        logits, offsets = (
            torch.cat([level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, width) for level in levels], 1)
            for levels, width in zip(outputs, (head.num_classes, 4), strict=True)
        )
        priors, scores = head.prior_generator, logits.sigmoid()
        sizes = [level.shape[2:] for level in outputs[0]]
        if hasattr(head, 'head_module'):  # mmyolo's heads regress in units of the stride, and do not clip.
            points = torch.cat(priors.grid_priors(sizes, device=images.device, with_stride=True))
            boxes = head.bbox_coder.decode(points[None, :, :2], offsets, points[:, 2])
            if not head.test_cfg.get('multi_label') and head.num_classes > 1:
                scores = scores * (scores == scores.amax(2, keepdim=True))
            return boxes, scores
        anchors = torch.cat(priors.grid_priors(sizes, device=images.device)).expand(images.shape[0], -1, -1)
        boxes = head.bbox_coder.decode(anchors, offsets)
        corner = torch.stack([images.new_full((), images.shape[axis]) for axis in (3, 2, 3, 2)])
        return boxes.clamp(min=0).minimum(corner), scores


def with_nms(model: onnx.ModelProto, test_cfg: Any, score_threshold: float) -> onnx.ModelProto:
    """Add ``detections``, the first output: a row of image, class, score, left, top, right and bottom for each."""
    nms = test_cfg.get('nms', {})
    if nms.get('type') != 'nms' or nms.get('class_agnostic'):
        raise ValueError(f'Only plain NMS within each class can be exported, not {dict(nms)}.')
    limits = {'most': int(test_cfg['max_per_img']), 'overlap': nms['iou_threshold'], 'least': score_threshold}
    tail = onnx.parser.parse_model(_NMS.format(ir_version=model.ir_version, opset=OPSET, **limits))
    tail = onnx.compose.add_prefix(tail, 'nms_', rename_outputs=False)
    links = [('boxes', 'nms_all_boxes'), ('scores', 'nms_all_scores')]
    merged = onnx.compose.merge_graphs(model.graph, tail.graph, links, outputs=['boxes', 'scores', 'detections'])
    merged.output.sort(key=lambda output: output.name != 'detections')
    model.graph.CopyFrom(merged)
    return model
