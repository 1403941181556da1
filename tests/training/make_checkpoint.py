"""Write a checkpoint from the middle of an epoch. Run it once for each new format version, and keep the old files.

python tests/training/make_checkpoint.py
"""

import contextlib
from pathlib import Path

import numpy as np

import secant as sc
from secant.training.checkpoint_file import VERSION


def train(path, start=0.0, target=lambda: 8.0):
    model = sc.nn.Module()
    model.weight = sc.nn.Parameter([start])
    data = sc.data.Dataset(np.zeros(2, np.float32)).batches(1).map(lambda x: x + target())
    options = {"epochs": 2, "early_stopping": 5, "checkpoint": path, "checkpoint_every": 1, "progress": False}
    optimizer = sc.optim.SGD(model, lr=0.25)
    return model, sc.fit(model, data, loss=lambda m, x: sc.mean((m.weight - x) ** 2), optimizer=optimizer, **options)


if __name__ == "__main__":
    with contextlib.suppress(IndexError):
        train(Path(__file__).with_name(f"version{VERSION}.safetensors"), target=[8.0, 8.0, 8.0].pop)
