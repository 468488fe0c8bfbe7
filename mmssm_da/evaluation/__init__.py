from .detection_metric import DetectionMetric

__all__ = ['DetectionMetric']
