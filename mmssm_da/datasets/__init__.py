from . import readers
from .detection import DetectionDataset
from .dual_domain import DualDomainDataset
from .record import DataError
from .samplers import DualDomainSampler, MultiDomainSampler

__all__ = ['DataError', 'DetectionDataset', 'DualDomainDataset', 'DualDomainSampler', 'MultiDomainSampler', 'readers']
