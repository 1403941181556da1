"""Training without a loop of your own, and checkpoints for those who write one."""

from secant.training.checkpoints import load_checkpoint, save_checkpoint
from secant.training.fitting import fit as fit
from secant.training.history import History
from secant.training.metrics import accuracy
from secant.training.stopping import EarlyStopping

__all__ = ["EarlyStopping", "History", "accuracy", "load_checkpoint", "save_checkpoint"]
