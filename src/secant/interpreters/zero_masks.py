"""Which elements of a tangent are live, and which are structural zeros. A structural zero, such as a `where`'s side
that was not chosen, is 0 at every nearby point too. Each linear op propagates this mask, which is computed on demand.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from secant.base.dtypes import INEXACT, bool_, float32
from secant.base.sizes import Shape, is_one
from secant.core.primitive import Composite, Primitive
from secant.core.tracing import Interpreter
from secant.core.value import ArrayType, Typed, Value, constant
from secant.primitives.bounds import is_nonzero
from secant.primitives.elementwise import not_equal, where
from secant.primitives.indexing import take
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import broadcast_to, full, lane_by_lane, reshape_to

# A bool Value that broadcasts to the tangent's shape, or True if every element is live.
Live: TypeAlias = Value | bool

MOST_DEFERRED = 1000  # ops in a chain of uncomputed masks, which keeps their operands alive


class Lazy:
    """A deferred call of `function` on the results of other Lazy objects."""

    __slots__ = ("_function", "_inputs", "depth", "result")

    def __init__(self, function: Callable[..., Any] | None, inputs: Sequence[Lazy] = (), result: Any = None) -> None:
        self._function, self._inputs, self.result = function, inputs, result
        self.depth: int = 1 + max((lazy.depth for lazy in inputs), default=0)
        if self.depth > MOST_DEFERRED:
            self.get()

    def get(self) -> Any:
        pending = [self]  # not by recursion, which a long program would exhaust
        while pending:
            lazy = pending[-1]
            if waiting := [other for other in lazy._inputs if other._function]:
                pending += waiting
                continue
            if lazy._function:
                lazy.result = lazy._function(*(other.result for other in lazy._inputs))
                lazy._function, lazy._inputs, lazy.depth = None, (), 1
            pending.pop()
        return self.result


ALL_LIVE = Lazy(None, result=True)


class Tracked(Value):
    """A tangent or a cotangent, with its mask."""

    __slots__ = ("interpreter", "live", "value")

    def __init__(self, interpreter: Interpreter, value: Value, live: Lazy) -> None:
        self.interpreter, self.type, self.value, self.live = interpreter, value.type, value, live

    @property
    def device(self) -> str | None:  # type: ignore[override]
        return self.value.device


def _is_live(x: Value) -> Value:
    return not_equal(x, x.like(0))


# x != 0, for a tangent that comes from outside. It is an op of its own, since an outer transform may know better.
is_live = lane_by_lane(Composite(_is_live, lambda x: ArrayType(x.shape, bool_)))


def nonzeros(x: Value) -> Live:
    return True if is_nonzero(x) else is_live(x)


def dense(live: Live, shape: Shape) -> Value:
    return broadcast_to(constant(True, bool_) if isinstance(live, bool) else live, shape)


PRODUCTS = frozenset({"multiply", "chain", "scale", "scale_singular", "scale_live"})
SUMS = frozenset({"add", "subtract", "complex"})
MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "dynamic_slice", "take", "windows", "place"})
MERGES = frozenset({"pad", "concat", "update_slice", "dynamic_update_slice"})
ACCUMULATIONS = frozenset({"reduce_sum", "scatter", "overlap_add"})
FOURIER = frozenset({"fft", "ifft", "rfft", "irfft"})

# The composites that have a rule here. Others are tracked through their decompositions.
WHOLE = PRODUCTS | {"matmul_by_constant", "softmax_cotangent"}

# These give each element of the result a share of some element of their tangent.
KEEP_ALL_LIVE = MOVES | {"reduce_sum", "matmul"}


def propagated(
    primitive: Primitive, operands: Sequence[Any], lives: Sequence[Live | None], params: dict[str, Any]
) -> Live:
    """The mask of an op's result. `lives` has None for an operand that is no tangent. The others are only types."""
    name, masks = primitive.name, [live for live in lives if live is not None]

    def mask_of(i: int) -> Live:
        return nonzeros(operands[i]) if (live := lives[i]) is None else live

    def on_masks(dtype: Any) -> Value:
        stand_ins = [
            dense(mask_of(i), x.shape).astype(dtype) if x.dtype in INEXACT else x for i, x in enumerate(operands)
        ]
        return primitive(*stand_ins, **params)

    if name == "where":
        if lives[1] is lives[2] is True:
            return True
        return where(operands[0], *(_as_value(mask_of(i)) for i in (1, 2)))
    if name == "chain" and len(masks) == 1:
        return _both(mask_of(0), mask_of(1))
    if name in SUMS:
        return _any_of([mask_of(0), mask_of(1)])
    if primitive.family == "elementwise" or name in PRODUCTS:
        return _any_of(masks)
    if name in KEEP_ALL_LIVE and masks[0] is True:
        return True
    if name in MOVES | MERGES or (name == "scatter" and not params["add"]):
        return on_masks(bool_)
    if name == "scatter" and is_one(operands[1].size):  # one row, which a loop can then update in place
        before, added, axis = dense(mask_of(0), operands[0].shape), dense(mask_of(2), operands[2].shape), params["axis"]
        return primitive(before, operands[1], take(before, operands[1], axis=axis) | added, axis=axis, add=False)
    if name in ACCUMULATIONS:
        return on_masks(float32) > 0
    if name == "matmul_by_constant":
        return _by_constant(operands, [mask_of(0), mask_of(1)], on_masks)
    if any(live is True for live in masks):
        return True
    if len(masks) == 1:
        place = next(i for i, live in enumerate(lives) if live is not None)
        mask = dense(masks[0], operands[place].shape)
        if primitive.family == "product" and name != "matmul":
            ones = [mask.astype(float32) if i == place else full(x.shape, 1, float32) for i, x in enumerate(operands)]
            return primitive(*ones, **params) > 0
        if name == "recurrence" and not place:
            return primitive(mask.astype(float32), constant(1, float32), **params) > 0
        if (axes := _mixed_axes(primitive, place, mask.ndim, params)) is not None:
            return _any_along(mask, axes)
    anywhere = [_any_along(mask, range(mask.ndim)) for mask in masks if isinstance(mask, Value)]
    return _any_of([reshape_to(mask, ()) for mask in anywhere])


def _mixed_axes(primitive: Primitive, place: int, rank: int, params: dict[str, Any]) -> Sequence[int] | None:
    """The axes along which any element of an operand may reach any element of the result, if it keeps the others."""
    if primitive.name in ("matmul", "solve"):
        return [rank - 1 - place]
    if primitive.name in FOURIER or primitive.name == "softmax_cotangent":
        return [params["axis"] % rank]
    if primitive.name == "cofactors":
        return [rank - 2, rank - 1]
    return params["axes"] if primitive.family == "reduction" else None


def _by_constant(operands: Sequence[Typed], masks: Sequence[Live], on_masks: Callable[[Any], Value]) -> Live:
    for place, mask in enumerate(masks):
        if masks[1 - place] is True:
            shape = operands[place].shape
            return True if mask is True else _any_along(dense(mask, shape), [len(shape) - 1 - place])
    return on_masks(float32) > 0


def _as_value(live: Live) -> Value:
    return live if isinstance(live, Value) else constant(live, bool_)


def _any_along(mask: Value, axes: Sequence[int]) -> Value:
    return reduce_sum(mask.astype(float32), axes=tuple(axes)) > 0 if axes else mask


def _any_of(masks: Sequence[Any]) -> Live:
    return True if any(mask is True for mask in masks) else functools.reduce(lambda a, b: a if a is b else a | b, masks)


def _both(first: Any, second: Any) -> Live:
    return second if first is True else first if second is True else first & second
