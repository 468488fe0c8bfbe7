from .averaging import AveragingHook
from .exact_resume import ExactResumeHook
from .loops import HoldOutTestLoop, HoldOutTrainLoop, HoldOutValLoop
from .memory import KeepMemoryHook
from .optimizers import NoDecayConstructor
from .patch_refining import PatchRefiningHook
from .precision import FastOptimWrapper
from .results import ResultsHook
from .selection import LabelFreeSelectionHook
from .swad import SWADHook
from .training_guard import TrainingGuardHook

__all__ = [
    'AveragingHook', 'ExactResumeHook', 'FastOptimWrapper', 'HoldOutTestLoop', 'HoldOutTrainLoop', 'HoldOutValLoop',
    'KeepMemoryHook', 'LabelFreeSelectionHook',
    'NoDecayConstructor', 'PatchRefiningHook', 'ResultsHook', 'SWADHook',
    'TrainingGuardHook',
]  # fmt: skip
