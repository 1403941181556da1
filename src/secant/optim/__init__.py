"""Optimizers, with PyTorch's names and defaults, and schedules for their learning rate."""

from secant.optim.optimizer import Optimizer as Optimizer
from secant.optim.rules import *
from secant.optim.schedules import *
