"""Tracking structural zeros, so that only they, and no computed zero, cancel an infinite partial derivative.

The tangents of a `jvp` and the cotangents of a backward pass each carry a mask that is not yet computed. Only a
`scale_singular` asks for one, so a program with no singular op computes none.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import INEXACT
from secant.base.errors import TraceError
from secant.core.cells import Frame
from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients
from secant.core.tracing import Interpreter
from secant.core.value import Concrete, Linear, Value
from secant.interpreters import forward, zero_tracking_graphs
from secant.interpreters.staging import Staged, Staging
from secant.interpreters.subgraphs import spread
from secant.interpreters.zero_masks import (
    ALL_LIVE,
    KEEP_ALL_LIVE,
    PRODUCTS,
    SUMS,
    WHOLE,
    Lazy,
    Live,
    Tracked,
    dense,
    is_live,
    nonzeros,
    propagated,
)
from secant.primitives.bounds import is_finite, is_nonzero
from secant.primitives.elementwise import divide, multiply, reciprocal, scale, scale_live, scale_singular
from secant.primitives.rules import Tangents

SINGULAR = (scale_singular, multiply, divide)  # the last two come from a user's rule, which may multiply by anything
FUSED = frozenset({"attention_backward"})  # linear composites that stay whole for the sake of their kernels

_ALWAYS_KEEP_ALL_LIVE = SUMS | KEEP_ALL_LIVE | {"scale", "negative"}


def may_be_singular(primitive: Primitive) -> bool:
    """Of an op on tangents."""
    return primitive in SINGULAR or primitive.many_results


class Tracking(Interpreter):
    def seeded(self, tangents: Tangents) -> list[Value | None]:
        """The caller's tangents, whose zeros are structural."""
        return [x and Tracked(self, x, ALL_LIVE if is_nonzero(x) else Lazy(lambda x=x: is_live(x))) for x in tangents]

    def untracked(self, values: Sequence[Any]) -> list[Any]:
        return [x.value if x is not None and x.interpreter is self else x for x in values]

    def masks(self, values: Sequence[Any]) -> list[Lazy | None]:
        return [x.live if x.interpreter is self else None for x in values]

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        values: list[Value] = []
        masks: list[Lazy | None] = []
        is_all_live = True
        for x in operands:  # one plain loop, since every eager op on a tangent comes here
            if type(x) is Tracked and x.interpreter is self:
                values.append(x.value)
                masks.append(x.live)
                is_all_live = is_all_live and x.live is ALL_LIVE
            else:
                values.append(x)
                masks.append(None)
        if is_all_live and primitive.name in _ALWAYS_KEEP_ALL_LIVE:
            return Tracked(self, primitive(*values, **params), ALL_LIVE)
        if primitive is is_live:
            return dense(operands[0].live.get(), operands[0].shape) | is_live(*values)  # type: ignore[attr-defined]
        if primitive is multiply and not masks[0]:
            values, masks = values[::-1], masks[::-1]
        if primitive in SINGULAR and masks[0] and not masks[1]:
            return Tracked(self, _singular_product(primitive, values[0], values[1], masks[0], params), masks[0])
        if primitive.name in zero_tracking_graphs.RULES:
            return self._control(primitive, values, masks, params)
        if isinstance(primitive, Composite) and primitive.name not in WHOLE:
            if primitive.name not in gradients and primitive.name not in FUSED:
                return primitive.decomposition(*operands, **params)
            return self._composite(primitive, values, masks, params)
        result = primitive(*values, **params)
        if primitive.many_results:
            return [Tracked(self, x, ALL_LIVE) if x.dtype in INEXACT else x for x in result]
        return Tracked(self, result, _mask(primitive, values, masks, params)) if result.dtype in INEXACT else result

    def _control(self, primitive: Primitive, values: list[Value], masks: list[Lazy | None], params: Any) -> list[Value]:
        def bind(lives: Sequence[Live | None], for_masks: bool) -> list[Any]:
            return zero_tracking_graphs.RULES[primitive.name](primitive, values, lives, _run, for_masks, **params)

        if zero_tracking_graphs.holds_singular(params):
            results = bind(_computed(masks), False)
        else:
            results = primitive(*values, **params)
        flags = zero_tracking_graphs.flows(primitive, list(map(bool, masks)), params, results)
        return self._with_masks(results, flags, _of_masks(lambda lives: bind(lives, True), masks))

    def _composite(self, composite: Composite, values: list[Value], masks: list[Lazy | None], params: Any) -> Any:
        """It stays whole, for the sake of its own derivative or kernel."""

        def listed(function: Callable[..., Any]) -> Callable[[list[Value]], list[Value]]:
            return lambda xs: function(*xs, **params) if composite.many_results else [function(*xs, **params)]

        results = self.around(listed(composite), listed(composite.decomposition), values, masks)
        return results if composite.many_results else results[0]

    def around(self, function: Any, tracked: Any, values: list[Value], masks: list[Lazy | None]) -> list[Value]:
        """`function` of the plain values. If a mask of its results is asked for, `tracked` runs to find it."""
        results = function(values)

        def find(lives: list[Live | None]) -> list[Live]:
            try:
                with Frame():  # what it writes is written already
                    found, found_lives = _run(tracked, values, lives)
            except TraceError:
                return [True] * len(results)
            return [nonzeros(x) if live is None else live for x, live in zip(found, found_lives)]

        return self._with_masks(results, [x.dtype in INEXACT for x in results], _of_masks(find, masks))

    def _with_masks(self, results: Sequence[Value], flags: Sequence[bool], lives: Lazy) -> list[Value]:
        return [
            Tracked(self, x, Lazy(operator.itemgetter(i), [lives])) if flag else x
            for i, (x, flag) in enumerate(zip(results, flags, strict=True))
        ]


def _singular_product(primitive: Primitive, tangent: Value, factor: Value, mask: Lazy, params: Any) -> Value:
    partial = reciprocal(factor) if primitive is divide else factor
    # A partial that an outer transform differentiates may be finite and yet have no derivative.
    if isinstance(partial, Concrete | Staged) and is_finite(partial):
        return primitive(tangent, factor) if primitive is not scale_singular else scale(tangent, partial)
    live = mask.get()
    return scale_live(tangent, partial, *([] if live is True else [live]), **params)


def _computed(masks: Sequence[Lazy | None]) -> list[Live | None]:
    return [mask.get() if mask else None for mask in masks]


def _of_masks(function: Callable[[list[Live | None]], Any], masks: Sequence[Lazy | None]) -> Lazy:
    flags = list(map(bool, masks))
    return Lazy(lambda *lives: function(spread(lives, flags)), list(filter(None, masks)))


def _mask(primitive: Primitive, values: Sequence[Value], masks: Sequence[Lazy | None], params: Any) -> Lazy:
    name, own = primitive.name, list(filter(None, masks))
    if (name in SUMS or name in KEEP_ALL_LIVE) and ALL_LIVE in own:
        return ALL_LIVE
    if name == "chain" and len(own) == 1:
        factor = values[1 if masks[0] else 0]
        if not factor.ndim and is_nonzero(factor):
            return own[0]
    elif len(own) == 1 and (name in PRODUCTS or (primitive.family == "elementwise" and len(values) == 1)):
        return own[0]
    operands = [Linear(x.type) if mask else x for x, mask in zip(values, masks)]
    return _of_masks(lambda lives: propagated(primitive, operands, lives, params), masks)


def _run(
    function: Callable[[list[Value]], Sequence[Value]], values: Sequence[Value], lives: Sequence[Live | None]
) -> tuple[list[Value], list[Live | None]]:
    """A function's results and their masks."""
    with Tracking() as tracking:
        masks = [None if live is None else ALL_LIVE if live is True else Lazy(None, result=live) for live in lives]
        results = function([Tracked(tracking, x, mask) if mask else x for x, mask in zip(values, masks, strict=True)])
        return tracking.untracked(results), _computed(tracking.masks(results))


def opaquely(function: Callable[[list[Value]], list[Value]], values: list[Value]) -> list[Value]:
    """A user's backward function of plain cotangents, so that it can look at them and keep them."""
    tracking = next((x.interpreter for x in values if isinstance(x, Tracked)), None)
    if not isinstance(tracking, Tracking):
        return function(values)
    return tracking.around(
        lambda xs: opaquely(function, xs), function, tracking.untracked(values), tracking.masks(values)
    )


def jvp(function: forward.FlatFunction, primals: Sequence[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
    """The results and their tangents, from the caller's own. Zeros among those are structural."""
    if any(isinstance(x, Staged) and not isinstance(x.interpreter, Staging) for x in tangents):
        return forward.jvp(function, primals, tangents)  # they are on a tape, whose backward pass will track
    with Tracking() as tracking:
        results, moved = forward.jvp(function, primals, tracking.seeded(tangents))
        return tracking.untracked(results), tracking.untracked(moved)
