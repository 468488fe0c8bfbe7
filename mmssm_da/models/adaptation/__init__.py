from .detector import DomainAdaptiveDetector
from .objectives import ImageAlignment, InstanceAlignment, PseudoLabels

__all__ = ['DomainAdaptiveDetector', 'ImageAlignment', 'InstanceAlignment', 'PseudoLabels']
