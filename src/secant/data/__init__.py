"""Data for training: examples that are mapped, split, shuffled and batched, and sharded among the ranks."""

from secant.data.dataset import Batches, Dataset
from secant.data.image_folders import images

__all__ = ["Batches", "Dataset", "images"]
