from .optimizers import NoDecayConstructor
from .precision import FastOptimWrapper
from .training_guard import TrainingGuardHook

__all__ = ['FastOptimWrapper', 'NoDecayConstructor', 'TrainingGuardHook']
