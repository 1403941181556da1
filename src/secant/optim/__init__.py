"""Optimizers, with PyTorch's names and defaults, and schedules for their learning rate."""

import sys as _sys

from secant.base import equivalents as _equivalents
from secant.optim.lbfgs import LBFGS as LBFGS
from secant.optim.optimizer import Optimizer as Optimizer
from secant.optim.rules import *
from secant.optim.schedules import *

_equivalents.advise_in(_sys.modules[__name__])
_equivalents.advise(Optimizer, _equivalents.OPTIMIZER)
_equivalents.advise(LBFGS, _equivalents.OPTIMIZER)
