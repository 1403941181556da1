"""Interval analysis: what is certain about a value's elements. It shows that an op is far from its singular points.

A concrete value's elements are read. A staged value is bounded from the last few ops that made it. NaNs are ignored.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import COMPLEX, FLOATS, bool_
from secant.base.sizes import Symbolic
from secant.core.backend import to_host
from secant.core.graph import Node, Var
from secant.core.registry import primitives
from secant.core.value import Concrete, Value, from_host

DEPTH = 12  # how many ops the analysis follows back from a value
FEW_ELEMENTS = 32  # up to which Python finds an extreme sooner than NumPy


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf


@functools.singledispatch
def source(value: Value) -> Concrete | Var | None:
    """Where a value's numbers come from, beneath any transforms. Each interpreter registers its own values."""
    return value if isinstance(value, Concrete) else None


def _source(value: Value) -> Concrete | Var | None:
    return value if type(value) is Concrete else source(value)  # dispatching costs more than most eager checks


def least(x: Value) -> float:
    """A lower bound of the elements."""
    found = _source(x)
    return _extreme(found, "min") if isinstance(found, Concrete) else _interval(found, DEPTH).low


def greatest(x: Value) -> float:
    """An upper bound of the elements."""
    found = _source(x)
    return _extreme(found, "max") if isinstance(found, Concrete) else _interval(found, DEPTH).high


def is_nonzero(x: Value) -> bool:
    found = _source(x)
    if isinstance(found, Concrete) and isinstance(found.buffer, np.ndarray):
        return np.count_nonzero(found.buffer) == found.buffer.size if found.buffer.size < 256 else _all(found.buffer)
    return least(x) > 0 or greatest(x) < 0


def is_finite(x: Value) -> bool:
    return -math.inf < least(x) and greatest(x) < math.inf


def _all(array: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return not (array == 0).any()


def _extreme(x: Concrete, which: str) -> float:
    unknown = -math.inf if which == "min" else math.inf
    if x.dtype in COMPLEX or not x.size:
        return unknown if x.size else -unknown
    if not isinstance(x.buffer, np.ndarray) and x.ndim:  # only one number leaves the device
        x = primitives[f"reduce_{which}"].execute([x], {"axes": tuple(range(x.ndim))}, x.device)
    array = to_host(x)
    if array.size <= FEW_ELEMENTS:
        numbers = array.ravel().tolist()
        return unknown if any(map(math.isnan, numbers)) else float((min if which == "min" else max)(numbers))
    with np.errstate(invalid="ignore"):
        number = float(getattr(array, which)())
    return unknown if math.isnan(number) else number


def _interval(var: Var | None, depth: int) -> Interval:
    if var is None or var.dtype in COMPLEX:
        return Interval()
    if var.constant is not None:
        return Interval(*(_extreme(from_host(var.constant), which) for which in ("min", "max")))
    if var.dtype == bool_:
        return Interval(0, 1)
    node = var.node
    if node is None or not depth or node.primitive.name not in RULES:
        return Interval()
    low, high = RULES[node.primitive.name](node, lambda i: _interval(node.inputs[i], depth - 1))
    if var.dtype not in FLOATS:
        return Interval(low, high) if node.primitive.name in ("iota", *MOVES) else Interval()  # integers wrap around
    with np.errstate(over="ignore"):  # rounded as the op's own result is, which may underflow
        low, high = np.array([low, high], float).astype(var.dtype).astype(float).tolist()
    return Interval(-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)


Operand = Callable[[int], Interval]  # the interval of a node's operand, by its place


def _producer(var: Var, name: str) -> Node | None:
    while var.node and var.node.primitive.name == "stop_gradient":
        var = var.node.inputs[0]
    return var.node if var.node and var.node.primitive.name == name else None


def _peak_axes(difference: Node | None) -> tuple[int, ...] | None:
    """The axes, if this is x - max(x), as in a softmax."""
    peak = difference and _producer(difference.inputs[1], "reduce_max")
    if not difference or not peak:
        return None
    x = peak.inputs[0]
    stopped = x.node.inputs[0] if x.node and x.node.primitive.name == "stop_gradient" else x
    return peak.params["axes"] if difference.inputs[0] in (x, stopped) else None


def _subtract(node: Node, of: Operand) -> Any:
    if _peak_axes(node) is not None:
        return -math.inf, 0
    x, y = of(0), of(1)
    return x.low - y.high, x.high - y.low


def _magnitude(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), max(-x.low, x.high))


def _product(x: Interval, y: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in x for b in y]
    return Interval(min(corners), max(corners))


def _inverse(x: Interval) -> Interval:
    return Interval(*(1 / end if end else math.inf for end in x[::-1])) if x.low >= 0 else Interval()


def _multiply(node: Node, of: Operand) -> Interval:
    if node.inputs[0] is node.inputs[1]:
        return _product(*[_magnitude(of(0))] * 2)
    return _product(of(0), of(1))


def _pow(node: Node, of: Operand) -> Any:
    base, exponent = of(0), of(1)
    is_even = exponent.low == exponent.high and exponent.low % 2 == 0
    if exponent.low != exponent.high or exponent.low <= 0 or not (is_even or base.low >= 0):
        return Interval()
    with np.errstate(over="ignore"):
        return np.array(_magnitude(base), float) ** exponent.low


def _sum(node: Node, of: Operand) -> Any:
    weights = _producer(node.inputs[0], "exp")
    if weights and _peak_axes(_producer(weights.inputs[0], "subtract")) == node.params["axes"]:
        return 1, math.inf
    return 0 if of(0).low >= 0 else -math.inf, math.inf


def _where(node: Node, of: Operand) -> Any:
    condition, _, second = node.inputs
    bound, other = of(1), of(2)
    if test := _producer(condition, "less"):  # as `clip` writes it
        if test.inputs[0] is second:
            limit = _interval(test.inputs[1], 0)
            other = Interval(max(other.low, limit.low), other.high)
        elif test.inputs[1] is second:
            limit = _interval(test.inputs[0], 0)
            other = Interval(other.low, min(other.high, limit.high))
    return min(bound.low, other.low), max(bound.high, other.high)


def _monotonic(function: Callable[[np.ndarray], np.ndarray], start: float = -math.inf) -> Callable[..., Any]:
    def rule(node: Node, of: Operand) -> Any:
        with np.errstate(over="ignore"):
            return function(np.maximum(np.array(of(0), float), start))

    return rule


MOVES = ("reshape", "transpose", "broadcast", "slice", "stop_gradient", "take", "reduce_max", "reduce_min")

RULES: dict[str, Callable[[Node, Operand], Any]] = {
    **dict.fromkeys((*MOVES, "convert", "dynamic_slice", "windows"), lambda node, of: of(0)),
    **dict.fromkeys(("sin", "cos", "tanh", "erf", "sign"), lambda node, of: (-1, 1)),
    **dict.fromkeys(("sigmoid", "softmax"), lambda node, of: (0, 1)),
    "add": lambda node, of: [x + y for x, y in zip(of(0), of(1))],
    "subtract": _subtract,
    "negative": lambda node, of: [-end for end in of(0)[::-1]],
    "multiply": _multiply,
    "divide": lambda node, of: _product(of(0), _inverse(of(1))),
    "pow": _pow,
    "abs": lambda node, of: _magnitude(of(0)),
    "maximum": lambda node, of: map(max, of(0), of(1)),
    "minimum": lambda node, of: map(min, of(0), of(1)),
    "relu": _monotonic(np.positive, 0),
    "sqrt": _monotonic(np.sqrt, 0),
    "norm_root": lambda node, of: (0, math.inf),
    "exp": _monotonic(np.exp),
    "reduce_sum": _sum,
    "where": _where,
    "pad": lambda node, of: (min(of(0).low, of(1).low), max(of(0).high, of(1).high)),
    "iota": lambda node, of: (0 if isinstance(start := node.params["start"], Symbolic) else start, math.inf),
}
