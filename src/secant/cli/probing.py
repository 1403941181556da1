"""What a public op is made of, found by tracing it on small arguments."""

import inspect
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.errors import SecantError
from secant.core.graph import Graph
from secant.transforms import grad, trace
from secant.transforms.spec import Spec

# Tensors of these shapes and dtypes are tried in turn, the same for each argument.
SHAPES = ((2, 2), (2,), (2, 2, 2), (2, 2, 2, 2), (2, 2, 2, 2, 2), (1, 2, 2, 3))
DTYPES = (dtypes.float32, dtypes.int32, dtypes.bool_)

# The required arguments that are not such tensors
ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(["k", "n", "kernel_size", "repeats", "shift", "num_segments", "pad_width", "normalized_shape"], 2),
    **dict.fromkeys(["block_size", "frame_length", "frame_step", "indices_or_sections", "num_classes"], 2),
    **dict.fromkeys(["running_mean", "running_var"], np.ones(2, np.float32)),
    **dict.fromkeys(["block_shape", "size"], (2, 2)),
    **dict.fromkeys(["axis", "axis1", "source", "num_lower", "num_upper"], 0),
    **dict.fromkeys(["axis2", "destination"], 1),
    **dict.fromkeys(["indices", "segment_ids", "ids"], np.array([0, 1])),
    "axes": (1, 0),
    "condition": np.array([True, False]),
    "dtype": dtypes.float64,
    "q": 0.5,
    "repetitions": (2, 2),
    "shape": (1, 2, 2),
}


def traced(function: Callable[..., Any]) -> Graph | None:
    """The function's graph on the first small arguments that it accepts, or None if it accepts none."""
    parameters = inspect.signature(function).parameters.values()
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]

    def call(*tensors: Any) -> Any:
        given = iter(tensors)
        arguments = [ARGUMENTS[p.name] if p.name in ARGUMENTS else next(given) for p in required]
        return function(*([x, x] if p.name == "arrays" else x for p, x in zip(required, arguments)))

    count = sum(p.name not in ARGUMENTS for p in required)
    for dtype, shape in itertools.product(DTYPES, SHAPES) if count else ():
        with suppress(SecantError, TypeError, ValueError):
            return trace(call, *[Spec(shape, dtype)] * count).graph
    return None


def derivative(function: Callable[..., Any], count: int) -> Graph | None:
    """The gradient by each of `count` arguments, for a function of single numbers."""
    with suppress(SecantError, TypeError, ValueError):
        return trace(grad(function, argnums=tuple(range(count))), *[Spec(())] * count).graph
    return None
