"""Running a model on made-up inputs, so that it is compiled before the real ones come."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ArgumentError
from secant.core.cells import assign_all
from secant.interop.graph.source import Contained
from secant.tensor import Tensor
from secant.transforms.precompiling import Sizes, for_each_combination, shape_at
from secant.transforms.recording import CALLS_TO_WARM_UP
from secant.transforms.spec import Spec

MOST_ELEMENTS = 2**30  # of a made-up input


def made_up(name: str, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """Floats from 0 to 1, and ones for the rest, which suit an index, a count and a mask alike."""
    if math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
        raise ArgumentError(f"the input {name!r} would have the shape {shape}, which is too large to make up.")
    if dtype in dtypes.FLOATS:
        return np.asarray(np.random.default_rng(0).random(shape, np.float32), dtype)
    return np.full(shape, "text") if dtype.kind == "U" else np.ones(shape, dtype)


def run_at_every_size(
    model: Callable[..., Any], inputs: Mapping[str, Any], sizes: Sizes | None, state: Iterable[Tensor]
) -> None:
    """Each Spec among the inputs is made up. What the model writes to its state is taken back."""
    specs = {name: spec for name, spec in inputs.items() if isinstance(spec, Spec)}
    if unknown := [name for name, spec in specs.items() if isinstance(spec, Contained) or spec.shape is None]:
        raise ArgumentError(
            f"precompile: the input {unknown[0]!r} declares no shape to make up. Give an example or a Spec, as in "
            f"model.precompile({{{unknown[0]!r}: example}})."
        )
    # A reader names a dimension after its input and axis if the file does not. Those of one axis are usually equal.
    unnamed = {f"{name}_{axis}": axis for name, spec in specs.items() for axis in range(len(spec.shape or ()))}

    def run(dims: Mapping[str, int]) -> None:
        examples = {name: made_up(name, shape_at(spec, dims), spec.dtype) for name, spec in specs.items()}
        for _ in range(CALLS_TO_WARM_UP):
            model({**inputs, **examples})

    before = [(cell, cell.value) for cell in state]
    try:
        for_each_combination(list(specs.values()), sizes, run, lambda name: unnamed.get(name, name))
    finally:
        changed = [(cell, value) for cell, value in before if cell.value is not value]
        assign_all([cell for cell, _ in changed], [value for _, value in changed])
