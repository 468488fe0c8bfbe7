from .detection_metric import DetectionMetric
from .domain_accuracy import DomainAccuracy

__all__ = ['DetectionMetric', 'DomainAccuracy']
