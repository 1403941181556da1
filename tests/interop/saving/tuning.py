"""Models whose weights are no longer those of their files."""

import numpy as np

import secant as sc


def load(path, **options):
    return sc.load(path, device="reference", **options)


def tuned(model):
    rng = np.random.default_rng(0)
    moved = {name: np.asarray(x) + rng.uniform(0.01, 0.1, x.shape) for name, x in model.parameters().items()}
    assert moved
    model.load_state_dict(moved, strict=False)
    return model
