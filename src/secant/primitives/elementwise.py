"""Elementwise primitives, each beside its derivative. Operands share a dtype and broadcast as in NumPy.

A derivative is a function of the operands and then the result. It is applied with `chain`, which is 0 where either
factor is 0: so a branch that `where` did not select adds nothing, even where its derivative is NaN.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import ALL, COMPLEX, EXACT, FLOATS, INEXACT, INTEGERS, NUMERIC, ORDERED, REAL, DType
from secant.core.primitive import Primitive
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Linear, Value, constant
from secant.primitives.rules import (
    Tangents,
    add_tangents,
    bilinear,
    broadcast_shapes,
    broadcast_to,
    common_dtype,
    if_linear,
    lane_by_lane,
    linear,
    sum_to,
)

Partial = Callable[..., Value]


class Elementwise(Primitive):
    """A primitive with one partial derivative for each operand. One that is left out is zero."""

    def __init__(
        self, name: str, accepts: frozenset[DType], *partials: Partial, gives: Callable[[DType], DType] | None = None
    ) -> None:
        super().__init__(name, self._type, family="elementwise")
        self.accepts, self._partials, self._gives = accepts, partials, gives
        gradients[name] = self._derivative
        lane_by_lane(self)

    def _type(self, *types: ArrayType) -> ArrayType:
        shape, dtype = broadcast_shapes(*(type.shape for type in types)), common_dtype(types, self.accepts)
        return ArrayType(shape, self._gives(dtype) if self._gives else dtype)

    def _derivative(self, primals: Sequence[Value], tangents: Tangents) -> tuple[Value, Value | None]:
        result = self(*primals)
        terms = [chain(dx, partial(*primals, result)) for dx, partial in zip(tangents, self._partials) if dx]
        tangent = add_tangents(terms)
        return result, tangent and broadcast_to(tangent, result.shape)


def predicate(name: str, accepts: frozenset[DType]) -> Elementwise:
    return Elementwise(name, accepts, gives=lambda _: dtypes.bool_)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    """`where`, with a Python scalar allowed for one of the branches."""
    known = if_true if isinstance(if_true, Value) else if_false
    return where(condition, known.like(if_true), known.like(if_false))


def _share(x: Value, other: Value, result: Value) -> Value:
    """How much of a maximum or minimum is due to x. A tie is shared equally."""
    return select(x.equals(result), select(other.equals(result), 0.5, x.like(1)), 0)


# Arithmetic
add = Elementwise("add", NUMERIC)
subtract = Elementwise("subtract", NUMERIC)
negative = Elementwise("negative", NUMERIC)
chain = Elementwise("chain", INEXACT)
multiply = Elementwise("multiply", NUMERIC, lambda x, y, z: y, lambda x, y, z: x)
divide = Elementwise("divide", INEXACT, lambda x, y, z: reciprocal(y), lambda x, y, z: -z / y)
reciprocal: Elementwise = Elementwise("reciprocal", INEXACT, lambda x, y: -(y * y))
sqrt = Elementwise("sqrt", INEXACT, lambda x, y: 0.5 / y)
rsqrt = Elementwise("rsqrt", INEXACT, lambda x, y: -0.5 * y / x)
pow: Elementwise = Elementwise(
    "pow", NUMERIC, lambda x, y, z: chain(y, pow(x, y - 1)), lambda x, y, z: chain(z, log(x))
)
hypot = Elementwise("hypot", FLOATS, lambda x, y, z: chain(x, 1 / z), lambda x, y, z: chain(y, 1 / z))
floor_divide = Elementwise("floor_divide", REAL)
remainder = Elementwise("remainder", REAL, lambda x, y, z: x.like(1), lambda x, y, z: -floor_divide(x, y))
fmod = Elementwise("fmod", REAL, lambda x, y, z: x.like(1), lambda x, y, z: round((z - x) / y))
maximum = Elementwise("maximum", ORDERED, _share, lambda x, y, z: _share(y, x, z))
minimum = Elementwise("minimum", ORDERED, _share, lambda x, y, z: _share(y, x, z))

# Exponentials and logarithms
exp = Elementwise("exp", INEXACT, lambda x, y: y)
expm1 = Elementwise("expm1", INEXACT, lambda x, y: exp(x))
log: Elementwise = Elementwise("log", INEXACT, lambda x, y: reciprocal(x))
log1p = Elementwise("log1p", INEXACT, lambda x, y: reciprocal(1 + x))
log2 = Elementwise("log2", INEXACT, lambda x, y: math.log2(math.e) / x)
log10 = Elementwise("log10", INEXACT, lambda x, y: math.log10(math.e) / x)
logaddexp = Elementwise("logaddexp", FLOATS, lambda x, y, z: sigmoid(x - y), lambda x, y, z: sigmoid(y - x))
sigmoid: Elementwise = Elementwise("sigmoid", FLOATS, lambda x, y: y * (1 - y))
erf = Elementwise("erf", FLOATS, lambda x, y: 2 / math.sqrt(math.pi) * exp(-(x * x)))

# Trigonometric and hyperbolic functions
sin = Elementwise("sin", INEXACT, lambda x, y: cos(x))
cos: Elementwise = Elementwise("cos", INEXACT, lambda x, y: -sin(x))
tan = Elementwise("tan", INEXACT, lambda x, y: 1 + y * y)
asin = Elementwise("asin", INEXACT, lambda x, y: rsqrt((1 - x) * (1 + x)))
acos = Elementwise("acos", INEXACT, lambda x, y: -rsqrt((1 - x) * (1 + x)))
atan = Elementwise("atan", INEXACT, lambda x, y: reciprocal(1 + x * x))
atan2 = Elementwise("atan2", FLOATS, lambda y, x, z: _over_norm(x, y), lambda y, x, z: -_over_norm(y, x))
sinh = Elementwise("sinh", INEXACT, lambda x, y: cosh(x))
cosh: Elementwise = Elementwise("cosh", INEXACT, lambda x, y: sinh(x))
tanh = Elementwise("tanh", INEXACT, lambda x, y: (1 - y) * (1 + y))
asinh = Elementwise("asinh", INEXACT, lambda x, y: reciprocal(cosh(y)))
acosh = Elementwise("acosh", INEXACT, lambda x, y: rsqrt(x - 1) * rsqrt(x + 1))
atanh = Elementwise("atanh", INEXACT, lambda x, y: reciprocal((1 - x) * (1 + x)))

# Signs and rounding. `round` takes a half to the even neighbour.
abs = Elementwise("abs", NUMERIC, gives=dtypes.real_part)
sign = Elementwise("sign", NUMERIC)
copysign = Elementwise("copysign", FLOATS, lambda x, y, z: sign(x) * sign(z))
nextafter = Elementwise("nextafter", FLOATS, lambda x, y, z: x.like(1))
floor = Elementwise("floor", FLOATS)
ceil = Elementwise("ceil", FLOATS)
trunc = Elementwise("trunc", FLOATS)
round: Elementwise = Elementwise("round", INEXACT)

# Complex numbers
real = Elementwise("real", COMPLEX, gives=dtypes.real_part)
imag = Elementwise("imag", COMPLEX, gives=dtypes.real_part)
conj = Elementwise("conj", COMPLEX)
complex = Elementwise("complex", FLOATS - dtypes.HALVES, gives=dtypes.complex_of)

# Comparisons and bits. On bool the bitwise ops are the logical ones.
equal = predicate("equal", ALL)
not_equal = predicate("not_equal", ALL)
less = predicate("less", ORDERED)
less_equal = predicate("less_equal", ORDERED)
isnan = predicate("isnan", INEXACT)
isinf = predicate("isinf", INEXACT)
isfinite = predicate("isfinite", INEXACT)
signbit = predicate("signbit", FLOATS)
bitwise_and = Elementwise("bitwise_and", EXACT)
bitwise_or = Elementwise("bitwise_or", EXACT)
bitwise_xor = Elementwise("bitwise_xor", EXACT)
bitwise_invert = Elementwise("bitwise_invert", EXACT)
bitwise_left_shift = Elementwise("bitwise_left_shift", INTEGERS)
bitwise_right_shift = Elementwise("bitwise_right_shift", INTEGERS)


def _where_type(condition: ArrayType, x: ArrayType, y: ArrayType) -> ArrayType:
    common_dtype([condition], dtypes.BOOL)
    return ArrayType(broadcast_shapes(condition.shape, x.shape, y.shape), common_dtype([x, y]))


where = lane_by_lane(Primitive("where", _where_type, family="elementwise"))

# A float becomes an integer by truncation, saturating, with NaN as 0. A complex number loses its imaginary part.
convert = lane_by_lane(Primitive("convert", lambda x, dtype: ArrayType(x.shape, dtype), family="elementwise"))


def _over_norm(a: Value, b: Value) -> Value:
    """a / (a² + b²), without the overflow of the squares."""
    norm = hypot(a, b)
    return a / norm / norm


def _routed(*routes: Callable[[Value], Value]) -> Callable[..., Tangents]:
    """The transpose of a linear elementwise op, from what it does to each operand's cotangent."""
    return lambda ct, *operands: [
        sum_to(route(ct), operand.shape) if isinstance(operand, Linear) else None
        for route, operand in zip(routes, operands)
    ]


def _sum_of_terms(primitive: Primitive, second_alone: Callable[[Value], Value]) -> None:
    """Register add or subtract. Beside a constant, the one tangent passes through with no arithmetic."""

    def derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
        result, (dx, dy) = primitive(*primals), tangents
        return result, broadcast_to(primitive(dx, dy) if dx and dy else dx or second_alone(dy), result.shape)

    gradients[primitive.name] = derivative
    transposes[primitive.name] = _routed(lambda ct: ct, second_alone)


_sum_of_terms(add, lambda dy: dy)
_sum_of_terms(subtract, negative)
linear(negative, _routed(negative))
linear(conj, _routed(conj))
linear(real, _routed(lambda ct: complex(ct, ct.like(0))))
linear(imag, _routed(lambda ct: complex(ct.like(0), -ct)))
linear(complex, _routed(real, lambda ct: -imag(ct)))
linear(convert, lambda ct, x, dtype: [ct.astype(x.dtype)])
bilinear(chain, lambda ct, x, y: _routed(lambda ct: chain(ct, y), lambda ct: chain(x, ct))(ct, x, y))

# A user's own derivative rule multiplies and divides its tangents in the ordinary way.
transposes["multiply"] = transposes["chain"]
transposes["divide"] = lambda ct, x, y: [sum_to(chain(ct, reciprocal(y)), x.shape), None]


@gradients.register("convert")
def _convert_derivative(primals: Sequence[Value], tangents: Any, dtype: DType) -> tuple[Value, Value | None]:
    return primals[0].astype(dtype), tangents[0].astype(dtype) if dtype in INEXACT else None


@gradients.register("where")
def _where_derivative(primals: Sequence[Value], tangents: Tangents) -> tuple[Value, Value]:
    result, (_, dx, dy) = where(*primals), tangents
    zero = constant(0, result.dtype)
    return result, broadcast_to(where(primals[0], dx or zero, dy or zero), result.shape)


@transposes.register("where")
def _where_transpose(ct: Value, condition: Value, x: Any, y: Any) -> Tangents:
    return [
        None,
        if_linear(x, lambda: sum_to(select(condition, ct, 0), x.shape)),
        if_linear(y, lambda: sum_to(select(condition, 0, ct), y.shape)),
    ]


@gradients.register("abs")
def _abs_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    (x,), (dx,) = primals, tangents
    return abs(x), real(chain(dx, conj(sign(x)))) if x.dtype in COMPLEX else chain(dx, sign(x))


@gradients.register("sign")
def _sign_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value | None]:
    (x,), (dx,) = primals, tangents
    y = sign(x)
    if x.dtype not in COMPLEX:
        return y, None
    turn = imag(chain(dx, select(x.equals(0), 0, reciprocal(x))))  # x / |x| moves only round the unit circle
    return y, chain(turn.astype(x.dtype), 1j * y)
