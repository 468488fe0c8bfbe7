from .detector import DomainAdaptiveDetector
from .objectives import ImageAlignment, InstanceAlignment
from .self_training import PseudoLabels, Teacher

__all__ = ['DomainAdaptiveDetector', 'ImageAlignment', 'InstanceAlignment', 'PseudoLabels', 'Teacher']
