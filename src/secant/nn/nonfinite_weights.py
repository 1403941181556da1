"""Finding the weights that have diverged to NaN or infinity, so that they do not replace a good file."""

from typing import Any

import numpy as np

from secant.base.dtypes import INEXACT
from secant.nn.module import Module
from secant.tensor import Parameter


def has_nan(x: Any) -> bool:
    return x.dtype in INEXACT and bool(np.isnan(np.asarray(x)).any())


def has_non_finite(x: Any) -> bool:
    return x.dtype in INEXACT and not np.isfinite(np.asarray(x)).all()


def suspect_weights(model: Module) -> dict[str, bool]:
    """The weights with a NaN, and the parameters with an infinity, each with whether it has a NaN.

    An infinite buffer, such as a mask, is normal. The others may be intended too: only an earlier file can tell.
    """
    found = {name: weight for name, weight in model.named_weights().items() if has_non_finite(weight)}
    return {name: has_nan(x) for name, x in found.items() if isinstance(x, Parameter) or has_nan(x)}
