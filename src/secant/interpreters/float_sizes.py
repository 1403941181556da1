"""Sizes that pass through floats, as in `floor(float(height) * 2)`, which exporters write for resizing and padding.

While the numbers are small, such arithmetic is exact. So it is done on fractions, and the sizes stay symbolic.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from secant.base.dtypes import float32, float64, int32, int64
from secant.base.sizes import Size, Symbolic, ceil_divide, hint, must_reach
from secant.core.backend import backend_of
from secant.core.graph import Node, Var
from secant.core.registry import kernels

LARGEST = 2**23  # float32 holds every integer up to here, and rounds no fraction of one to an integer
MOST_ELEMENTS = 64  # of an array of sizes
MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "concat"})


class _Inexact(Exception):
    """Fractions cannot stand for this arithmetic."""


@dataclass(frozen=True, eq=False)
class _Ratio:
    numerator: Size
    denominator: int = 1

    def __post_init__(self) -> None:
        if not 0 <= hint(self.numerator) <= LARGEST or not 0 < self.denominator <= LARGEST:
            raise _Inexact
        must_reach(self.numerator, 0)
        must_reach(LARGEST, self.numerator)


def _unrounded(combine: Callable[[_Ratio, _Ratio], _Ratio]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    """A float holds a fraction exactly only if its denominator is a power of two."""

    def checked(x: _Ratio, y: _Ratio) -> _Ratio:
        if x.denominator.bit_count() > 1 or y.denominator.bit_count() > 1:
            raise _Inexact
        return combine(x, y)

    return checked


def _termwise(combine: Callable[[Any, Any], Any]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    return lambda x, y: _Ratio(
        combine(x.numerator * y.denominator, y.numerator * x.denominator), x.denominator * y.denominator
    )


def _divide(x: _Ratio, y: _Ratio) -> _Ratio:
    if isinstance(y.numerator, Symbolic):
        raise _Inexact
    return _Ratio(x.numerator * y.denominator, x.denominator * y.numerator)


def _floor(x: _Ratio) -> _Ratio:
    return _Ratio(x.numerator // x.denominator)


_ARITHMETIC: dict[str, Callable[..., _Ratio]] = {
    "add": _unrounded(_termwise(operator.add)),
    "subtract": _unrounded(_termwise(operator.sub)),
    "multiply": _unrounded(lambda x, y: _Ratio(x.numerator * y.numerator, x.denominator * y.denominator)),
    "divide": _unrounded(_divide),
    "floor": _floor,
    "trunc": _floor,
    "ceil": lambda x: _Ratio(ceil_divide(x.numerator, x.denominator)),
}


def exact_sizes(nodes: Sequence[Node], result: Var) -> np.ndarray | None:
    """The integers that these nodes, which read no input, compute. None unless that is exact and some are symbolic."""
    if result.dtype not in (int32, int64):
        return None
    found: dict[Var, np.ndarray] = {}
    try:
        for node in nodes:
            if node.primitive.many_results:
                return None
            operands = [found[var] if var.constant is None else _each(_constant, var.constant) for var in node.inputs]
            found[node.outputs[0]] = _evaluated(node, operands)
    except _Inexact:
        return None
    sizes = _each(operator.attrgetter("numerator"), found[result]) if result in found else np.empty(0)
    return sizes if any(isinstance(size, Symbolic) for size in sizes.flat) else None


def _evaluated(node: Node, operands: list[np.ndarray]) -> np.ndarray:
    name, output = node.primitive.name, node.outputs[0]
    is_small = not any(isinstance(size, Symbolic) for size in output.shape) and hint(output.size) <= MOST_ELEMENTS
    if not is_small or output.dtype not in (int32, int64, float32, float64):
        raise _Inexact
    if name == "iota" and output.size == 1:
        return np.full(output.shape, _Ratio(node.params["start"]), object)
    if name == "convert" and output.dtype.kind == "i":
        return _each(_floor, *operands)
    if name == "convert":
        return _each(lambda x: _ARITHMETIC["multiply"](x, _Ratio(1)), *operands)
    if name in _ARITHMETIC:
        return _each(_ARITHMETIC[name], *operands)
    if name not in MOVES or any(isinstance(size, Symbolic) for size in node.params.get("starts", ())):
        raise _Inexact
    backend_of["reference"]  # starting it registers its kernels
    return np.asarray(kernels["reference", name](*operands, **node.params), object)


def _constant(number: Any) -> _Ratio:
    if not isinstance(number, int | float) or not math.isfinite(number):
        raise _Inexact
    return _Ratio(*number.as_integer_ratio())


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    spread = np.broadcast_arrays(*arrays)
    results = np.empty(spread[0].size, object)
    for place, elements in enumerate(zip(*(array.ravel().tolist() for array in spread))):
        results[place] = function(*elements)
    return results.reshape(spread[0].shape)
