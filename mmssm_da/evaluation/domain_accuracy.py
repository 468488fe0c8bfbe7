"""Classification accuracy by domain and by class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import METRICS
from tabulate import tabulate

from .details import Details


@METRICS.register_module()
class DomainAccuracy(BaseMetric):
    """``accuracy`` is the unweighted mean of the domains' percentages, as in DomainBed."""

    default_prefix = ''

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            self.results.append([sample.get('domain_name', 'all'), int(sample['gt_label']), int(sample['pred_label'])])

    def compute_metrics(self, results: Sequence[list]) -> dict[str, Any]:
        domains, labels, predictions = map(np.array, zip(*results, strict=True))
        right, classes = 100.0 * (labels == predictions), self.dataset_meta['classes']
        per_domain = {domain: right[domains == domain].mean().item() for domain in np.unique(domains).tolist()}
        per_class = {classes[label]: right[labels == label].mean().item() for label in np.unique(labels)}
        tables = (
            tabulate(scores.items(), [title, 'accuracy'], floatfmt='.1f', disable_numparse=[0])
            for title, scores in (('class', per_class), ('domain', per_domain))
        )
        print_log(f'Accuracy on {len(labels)} images:\n' + '\n\n'.join(tables), 'current')
        return {
            'accuracy': float(np.mean(list(per_domain.values()))),
            'per_domain': Details(per_domain),
            'per_class': Details(per_class),
        }
