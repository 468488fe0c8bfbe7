from . import readers
from .detection import DetectionDataset
from .digit_domains import DigitDomains
from .domain_folders import DomainFolders
from .dual_domain import DualDomainDataset
from .record import DataError
from .samplers import DualDomainSampler, MultiDomainSampler

__all__ = [
    'DataError', 'DetectionDataset', 'DigitDomains', 'DomainFolders', 'DualDomainDataset', 'DualDomainSampler',
    'MultiDomainSampler', 'readers',
]  # fmt: skip
