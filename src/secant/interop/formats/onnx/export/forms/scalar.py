"""Any elementwise primitive that ONNX has no op for, as its scalar program: ONNX is one more target that renders it.

The programs look at the bits of floats, which ONNX cannot do, so those are worked out by arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from secant.base.dtypes import FLOATS, DType, float64, int64
from secant.base.sizes import Shape
from secant.base.trees import flatten, unflatten
from secant.compiler.scalar import program_for
from secant.compiler.scalar.program import Loop, Scalar
from secant.core.registry import primitives
from secant.core.value import ArrayType, Value, constant, from_host
from secant.interop.formats.onnx.export.draws import is_unseeded
from secant.interop.formats.onnx.export.forms.elementwise import cast, quotient
from secant.interop.formats.onnx.export.nodes import form, forms
from secant.interpreters.loops import while_loop
from secant.interpreters.subgraphs import subgraph
from secant.primitives import elementwise as p
from secant.primitives.elementwise import select
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import broadcast_to, reshape_to
from secant.primitives.special import exp2

# While a program is rendered, a complex number is a pair of Values.
Rendered = Any

STEPS: dict[str, Callable[..., Rendered]] = {
    **{name: primitives[name] for name in ("add", "subtract", "multiply", "less", "less_equal", "equal", "not_equal")},
    **{name: primitives[name] for name in ("abs", "sqrt", "floor", "ceil", "trunc", "round", "isnan")},
    **{name: primitives[f"bitwise_{name}"] for name in ("and", "or", "xor")},
    "divide": lambda x, y: x / y if x.dtype in FLOATS else quotient(x, y),
    "negate": p.negative,
    "remainder": p.fmod,
    "shift_left": p.bitwise_left_shift,
    "shift_right": p.bitwise_right_shift,
    "multiply_add": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: (a.astype(float64) * b.astype(float64) + c.astype(float64)).astype(a.dtype),
    "select": p.where,
    "rare": p.where,
    "real": lambda z: z[0],
    "imag": lambda z: z[1],
    "complex": lambda *parts: parts,
}


def rendered(name: str, operands: Sequence[Rendered], dtypes: Sequence[DType], shape: Shape) -> Rendered:
    return _Renderer(operands, shape).value(program_for(name, *dtypes))


class _Renderer:
    def __init__(self, operands: Sequence[Rendered], shape: Shape, carried: Sequence[Value] = ()) -> None:
        self._leaves, self._shape = {"input": operands, "carried": carried}, shape
        self._done: dict[Scalar | Loop, Rendered] = {}

    def value(self, scalar: Scalar) -> Rendered:
        if scalar not in self._done:
            self._done[scalar] = self._step(scalar)
        return self._done[scalar]

    def _step(self, scalar: Scalar) -> Rendered:
        step, detail = scalar.step, scalar.detail
        if step in self._leaves:
            return self._leaves[step][detail]
        if step == "constant":
            return from_host(np.array(detail))
        if step == "repeat":
            if detail not in self._done:
                self._done[detail] = self._loop(detail)
            return self._done[detail][scalar.operands[0].detail]
        if step == "fast_path":
            return self.value(scalar.operands[0])
        if step not in STEPS and isinstance(detail, Scalar):
            return self.value(detail)
        operands = list(map(self.value, scalar.operands))
        if step == "library":
            return primitives[detail](*operands)
        if step in ("cast", "view"):
            return (cast if step == "cast" else _viewed)(operands[0], scalar.dtype)
        return STEPS[step](*operands)

    def _loop(self, loop: Loop) -> list[Value]:
        """A masked loop: iterate until every element has finished. Finished elements keep their values."""
        (inputs, structure), shape = flatten(self._leaves["input"]), self._shape
        start = [broadcast_to(self.value(first), shape) for first in loop.first]

        def goes_on(fixed: list[Value], state: list[Value]) -> list[Value]:
            going = _Renderer(unflatten(structure, fixed), shape, state).value(loop.condition).astype(int64)
            return [reshape_to(reduce_sum(going, axes=tuple(range(going.ndim))), ()) > 0]

        def iteration(fixed: list[Value], state: list[Value]) -> list[Value]:
            inner = _Renderer(unflatten(structure, fixed), shape, state)
            return [p.where(inner.value(loop.condition), inner.value(new), x) for new, x in zip(loop.updates, state)]

        graphs = {"condition": subgraph(goes_on, inputs, start), "body": subgraph(iteration, inputs, start)}
        return while_loop(*inputs, *start, **graphs, fixed=len(inputs))


def _viewed(x: Value, dtype: DType) -> Value:
    if x.dtype in FLOATS:
        return _bits_of(x).astype(dtype)
    if dtype in FLOATS:
        return _float_of(x.astype(np.dtype(f"i{dtype.itemsize}")).astype(int64), dtype)
    return x.astype(dtype)


def _bits_of(x: Value) -> Value:
    """As an int64. A NaN loses its sign and its payload."""
    info, size = ml_dtypes.finfo(x.dtype), p.abs(x).astype(float64)
    normal = select(p.isfinite(size), p.maximum(size, size.like(float(info.smallest_normal))), 1)
    guess = p.minimum(p.round(p.log2(normal)), size.like(info.maxexp - 1))
    exponent = guess - (normal < exp2(guess)).astype(float64)
    significand = cast(select(p.isfinite(size), size, 0) / exp2(exponent) * 2.0**info.nmant, int64)
    bits = cast(exponent - info.minexp, int64) * 2**info.nmant + significand
    infinity = (2**info.nexp - 1) << info.nmant
    bits = select(p.isnan(x), infinity + 2 ** (info.nmant - 1), select(p.isinf(x), infinity, bits))
    return select(p.signbit(x), bits + -(2 ** (info.bits - 1)), bits)


def _float_of(bits: Value, dtype: DType) -> Value:
    info = ml_dtypes.finfo(dtype)
    magnitude = select(bits < 0, bits - -(2 ** (info.bits - 1)), bits)
    field = quotient(magnitude, constant(2**info.nmant, int64))
    fraction = (magnitude - field * 2**info.nmant).astype(float64) * 2.0**-info.nmant
    is_normal = field > 0
    exponent = select(is_normal, field - 1, 0).astype(float64) + info.minexp
    size = (fraction + is_normal.astype(float64)) * exp2(exponent)
    size = select(field.equals(2**info.nexp - 1), select(fraction > 0, math.nan, size.like(math.inf)), size)
    return (size * select(bits < 0, size.like(-1), 1)).astype(dtype)


def _by_program(name: str) -> Callable[..., Value]:
    def by_program(result: ArrayType, *operands: Value) -> Value:
        return broadcast_to(rendered(name, operands, [x.dtype for x in operands], result.shape), result.shape)

    return by_program


SPELT_OUT = (
    "nextafter",
    "erfc",
    "erfcx",
    "ndtr",
    "erfinv",
    "erfcinv",
    "lgamma",
    "tgamma",
    "digamma",
    "zeta",
    "i0e",
    "i1e",
    "gamma_variate",
    "poisson_variate",
    "binomial_variate",
)
forms.update({name: _by_program(name) for name in SPELT_OUT})


@form("threefry")
def _hashed(result: ArrayType, key: Value, counter: Value) -> Value:
    """Threefry takes 200 nodes. Where no seed asks for its own numbers, SplitMix64 (Steele et al., 2014) takes 20."""
    if not is_unseeded.get():
        return _by_program("threefry")(result, key, counter)
    return broadcast_to(_mixed(_mixed(key) + counter * 0x9E3779B97F4A7C15), result.shape)


def _mixed(x: Value) -> Value:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = p.bitwise_xor(x, p.bitwise_right_shift(x, x.like(shift))) * factor
    return p.bitwise_xor(x, p.bitwise_right_shift(x, x.like(31)))
