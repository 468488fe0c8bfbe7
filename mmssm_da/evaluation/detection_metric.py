"""One metric for every detection benchmark."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import METRICS
from tabulate import tabulate

from .average_precision import FORMS, Matches, average_precisions, match
from .details import Details


@METRICS.register_module()
class DetectionMetric(BaseMetric):
    """AP50 in its COCO, VOC 11-point and VOC area forms, and COCO's mAP, as percentages.

    Each is the mean over the classes that have a box. ``per_class`` has the table. The ground truth is each
    sample's ``instances``, in the pixels of the file, which ``DetectionDataset`` supplies in test mode.
    """

    default_prefix = ''

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if 'instances' not in sample:
                raise ValueError(
                    "DetectionMetric needs a DetectionDataset with test_mode=True, or 'instances' in the meta_keys."
                )
            found, truth = sample['pred_instances'], sample['instances']
            self.results.append(
                match(
                    found['bboxes'].float().numpy(force=True),
                    found['scores'].float().numpy(force=True),
                    found['labels'].numpy(force=True),
                    np.array([each['bbox'] for each in truth]).reshape(-1, 4),
                    np.array([each['bbox_label'] for each in truth]),
                    np.array([each.get('kind', each['ignore_flag']) for each in truth]),
                )._asdict()
            )

    def compute_metrics(self, results: Sequence[dict]) -> dict[str, Any]:
        classes = self.dataset_meta['classes']
        images = [Matches(**fields) for fields in results]
        table = 100 * average_precisions(images, len(classes))
        boxes = np.bincount(np.concatenate([image.true_labels for image in images]), minlength=len(classes))
        if not boxes.any():
            raise ValueError(
                f'None of the {len(images)} images has a box of the classes {classes}, so AP is undefined.'
            )
        means = table[boxes > 0].mean(0)
        rows = [[name, count, *(row if count else ())] for name, count, row in zip(classes, boxes, table, strict=True)]
        text = tabulate(
            [*rows, ['mean', boxes.sum(), *means]], ['class', 'boxes', *FORMS], floatfmt='.1f', disable_numparse=[0]
        )
        print_log(f'AP on {len(images)} images:\n{text}', 'current')
        per_class = {
            name: dict(zip(FORMS, row.round(2).tolist(), strict=True))
            for name, count, row in zip(classes, boxes, table, strict=True)
            if count
        }
        return {**dict(zip(FORMS, means.tolist(), strict=True)), 'per_class': Details(per_class)}
