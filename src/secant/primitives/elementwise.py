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
    linear,
    sum_to,
)

Partial = Callable[..., Value] | None


def elementwise(
    name: str, accepts: frozenset[DType], *partials: Partial, gives: Callable[[DType], DType] = lambda dtype: dtype
) -> Primitive:
    """A primitive with one partial derivative for each operand. One that is None or left out is zero."""

    def type_rule(*types: ArrayType) -> ArrayType:
        return ArrayType(broadcast_shapes(*(type.shape for type in types)), gives(common_dtype(types, accepts)))

    def derivative(primals: Sequence[Value], tangents: Tangents) -> tuple[Value, Value | None]:
        result = primitive(*primals)
        terms = [chain(dx, partial(*primals, result)) for dx, partial in zip(tangents, partials) if dx and partial]
        tangent = add_tangents(terms)
        return result, tangent and broadcast_to(tangent, result.shape)

    primitive = Primitive(name, type_rule, family="elementwise")
    gradients[name] = derivative
    return primitive


def predicate(name: str, accepts: frozenset[DType]) -> Primitive:
    return elementwise(name, accepts, gives=lambda _: dtypes.bool_)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    """`where`, with a Python scalar allowed for one of the branches."""
    known = if_true if isinstance(if_true, Value) else if_false
    return where(condition, known.like(if_true), known.like(if_false))


def _share(x: Value, other: Value, result: Value) -> Value:
    """How much of a maximum or minimum is due to x. A tie is shared equally."""
    return select(x.equals(result), select(other.equals(result), 0.5, x.like(1)), 0)


# Arithmetic
add = elementwise("add", NUMERIC)
subtract = elementwise("subtract", NUMERIC)
negative = elementwise("negative", NUMERIC)
chain = elementwise("chain", INEXACT)
multiply = elementwise("multiply", NUMERIC, lambda x, y, z: y, lambda x, y, z: x)
divide = elementwise("divide", INEXACT, lambda x, y, z: reciprocal(y), lambda x, y, z: -z / y)
reciprocal = elementwise("reciprocal", INEXACT, lambda x, y: -(y * y))
sqrt = elementwise("sqrt", INEXACT, lambda x, y: 0.5 / y)
rsqrt = elementwise("rsqrt", INEXACT, lambda x, y: -0.5 * y / x)
pow = elementwise("pow", NUMERIC, lambda x, y, z: chain(y, pow(x, y - 1)), lambda x, y, z: chain(z, log(x)))
hypot = elementwise("hypot", FLOATS, lambda x, y, z: chain(x, 1 / z), lambda x, y, z: chain(y, 1 / z))
floor_divide = elementwise("floor_divide", REAL)
remainder = elementwise("remainder", REAL, lambda x, y, z: x.like(1), lambda x, y, z: -floor_divide(x, y))
fmod = elementwise("fmod", REAL, lambda x, y, z: x.like(1), lambda x, y, z: round((z - x) / y))
maximum = elementwise("maximum", ORDERED, _share, lambda x, y, z: _share(y, x, z))
minimum = elementwise("minimum", ORDERED, _share, lambda x, y, z: _share(y, x, z))

# Exponentials and logarithms
exp = elementwise("exp", INEXACT, lambda x, y: y)
expm1 = elementwise("expm1", INEXACT, lambda x, y: exp(x))
log = elementwise("log", INEXACT, lambda x, y: reciprocal(x))
log1p = elementwise("log1p", INEXACT, lambda x, y: reciprocal(1 + x))
log2 = elementwise("log2", INEXACT, lambda x, y: math.log2(math.e) / x)
log10 = elementwise("log10", INEXACT, lambda x, y: math.log10(math.e) / x)
logaddexp = elementwise("logaddexp", FLOATS, lambda x, y, z: sigmoid(x - y), lambda x, y, z: sigmoid(y - x))
sigmoid = elementwise("sigmoid", FLOATS, lambda x, y: y * (1 - y))
erf = elementwise("erf", FLOATS, lambda x, y: 2 / math.sqrt(math.pi) * exp(-(x * x)))

# Trigonometric and hyperbolic functions
sin = elementwise("sin", INEXACT, lambda x, y: cos(x))
cos = elementwise("cos", INEXACT, lambda x, y: -sin(x))
tan = elementwise("tan", INEXACT, lambda x, y: 1 + y * y)
asin = elementwise("asin", INEXACT, lambda x, y: rsqrt((1 - x) * (1 + x)))
acos = elementwise("acos", INEXACT, lambda x, y: -rsqrt((1 - x) * (1 + x)))
atan = elementwise("atan", INEXACT, lambda x, y: reciprocal(1 + x * x))
atan2 = elementwise("atan2", FLOATS, lambda y, x, z: _over_norm(x, y), lambda y, x, z: -_over_norm(y, x))
sinh = elementwise("sinh", INEXACT, lambda x, y: cosh(x))
cosh = elementwise("cosh", INEXACT, lambda x, y: sinh(x))
tanh = elementwise("tanh", INEXACT, lambda x, y: (1 - y) * (1 + y))
asinh = elementwise("asinh", INEXACT, lambda x, y: reciprocal(cosh(y)))
acosh = elementwise("acosh", INEXACT, lambda x, y: rsqrt(x - 1) * rsqrt(x + 1))
atanh = elementwise("atanh", INEXACT, lambda x, y: reciprocal((1 - x) * (1 + x)))

# Signs and rounding. `round` takes a half to the even neighbour.
abs = elementwise("abs", NUMERIC, gives=dtypes.real_part)
sign = elementwise("sign", NUMERIC)
copysign = elementwise("copysign", FLOATS, lambda x, y, z: sign(x) * sign(z))
nextafter = elementwise("nextafter", FLOATS, lambda x, y, z: x.like(1))
floor = elementwise("floor", FLOATS)
ceil = elementwise("ceil", FLOATS)
trunc = elementwise("trunc", FLOATS)
round = elementwise("round", INEXACT)

# Complex numbers
real = elementwise("real", COMPLEX, gives=dtypes.real_part)
imag = elementwise("imag", COMPLEX, gives=dtypes.real_part)
conj = elementwise("conj", COMPLEX)
complex = elementwise("complex", FLOATS - dtypes.HALVES, gives=dtypes.complex_of)

# Comparisons and bits. On bool the bitwise ops are the logical ones.
equal = predicate("equal", ALL)
not_equal = predicate("not_equal", ALL)
less = predicate("less", ORDERED)
less_equal = predicate("less_equal", ORDERED)
isnan = predicate("isnan", INEXACT)
isinf = predicate("isinf", INEXACT)
isfinite = predicate("isfinite", INEXACT)
signbit = predicate("signbit", FLOATS)
bitwise_and = elementwise("bitwise_and", EXACT)
bitwise_or = elementwise("bitwise_or", EXACT)
bitwise_xor = elementwise("bitwise_xor", EXACT)
bitwise_invert = elementwise("bitwise_invert", EXACT)
bitwise_left_shift = elementwise("bitwise_left_shift", INTEGERS)
bitwise_right_shift = elementwise("bitwise_right_shift", INTEGERS)


def _where_type(condition: ArrayType, x: ArrayType, y: ArrayType) -> ArrayType:
    common_dtype([condition], dtypes.BOOL)
    return ArrayType(broadcast_shapes(condition.shape, x.shape, y.shape), common_dtype([x, y]))


where = Primitive("where", _where_type, family="elementwise")

# A float becomes an integer by truncation, saturating, with NaN as 0. A complex number loses its imaginary part.
convert = Primitive("convert", lambda x, dtype: ArrayType(x.shape, dtype), family="elementwise")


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
