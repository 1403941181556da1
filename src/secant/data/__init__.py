"""Data for training: examples that are mapped, split, shuffled and batched, and sharded among the ranks."""

import sys as _sys

from secant.base import equivalents as _equivalents
from secant.data.audio_files import read_audio
from secant.data.dataset import Batches, Dataset
from secant.data.image_folders import images
from secant.data.image_pipeline import read_image

__all__ = ["Batches", "Dataset", "images", "read_audio", "read_image"]

_equivalents.advise_in(_sys.modules[__name__])
