"""Elementwise primitives, each beside its derivative. Operands share a dtype and broadcast as in NumPy.

A partial derivative is a function of the operands and then the result. A rule multiplies a tangent by it with one of
three products, which differ only in what they make of 0 times infinity:

- `scale(tangent, partial)` is 0 where the tangent is. That is right wherever the op is smooth.
- `chain(tangent, mask)` is 0 where either is. It is for a factor whose zeros are structural: a constant, or a choice.
- `scale_singular(tangent, partial)` is for an op that may be at a singular point. It is 0 where the tangent is a
  structural zero, and NaN where a computed zero meets an infinity. `interpreters/zero_tracking.py` tells the two apart.
"""

import functools
import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import ml_dtypes

from secant.base import dtypes
from secant.base.dtypes import ALL, COMPLEX, EXACT, FLOATS, INEXACT, INTEGERS, NUMERIC, ORDERED, REAL, DType
from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Linear, Value, constant
from secant.primitives.bounds import greatest, is_nonzero, least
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
Product = Callable[[Value, Value], Value]


class Zeros(IntEnum):
    """Where a differentiated value's zeros may come from, which decides whether they are structural."""

    COMPUTED = 0
    UNKNOWN = 1
    SELECTED = 2  # by `where`, a mask or the like


class Slope(NamedTuple):
    """A partial derivative that may need `chain` or `scale_singular` instead of `scale`."""

    partial: Partial
    is_smooth: Callable[..., bool] | None = None  # of the operands: whether no element can be at a singular point
    is_choice: bool = False  # whether its zeros are structural
    vanishes_with: int | None = None  # an operand whose zeros are its zeros too

    def product(self, primals: Sequence[Value]) -> Product:
        return chain if self.is_choice else scale if not self.is_smooth or self.is_smooth(*primals) else scale_singular


def choice(partial: Partial) -> Slope:
    return Slope(partial, is_choice=True)


def singular_at_zero(partial: Partial) -> Slope:
    return Slope(partial, is_nonzero)


def smooth_between(low: float, high: float, partial: Partial) -> Slope:
    return Slope(partial, lambda x: least(x) > low and (high == math.inf or greatest(x) < high))


@functools.cache
def _overflow_exponent(dtype: DType) -> float:
    return math.log(ml_dtypes.finfo(dtype).max)


def exponential(partial: Partial, both_ways: bool = False) -> Slope:
    """The slope of a function that overflows where exp does."""

    def is_smooth(x: Value) -> bool:
        limit = _overflow_exponent(x.dtype)
        return greatest(x) < limit and (not both_ways or least(x) > -limit)

    return Slope(partial, is_smooth)


def _smooth_if_real(partial: Partial) -> Slope:
    return Slope(partial, lambda x: x.dtype not in COMPLEX)


def _chain_where(condition: Value, product: Product, tangent: Value, partial: Value) -> Value:
    """`chain` where the condition holds, and the product elsewhere. A plain 0 there would hide the partial's own
    derivative from an outer transform."""
    return where(condition, chain(tangent, partial), product(select(condition, 0, tangent), partial))


def chain_at_zeros(x: Value, product: Product, tangent: Value, partial: Value) -> Value:
    """The product, for a partial that is structurally 0 where x is."""
    return product(tangent, partial) if is_nonzero(x) else _chain_where(x.equals(0), product, tangent, partial)


def _chain_unless_zero(x: Value, tangent: Value, partial: Value) -> Value:
    return chain(tangent, partial) if is_nonzero(x) else _chain_where(~x.equals(0), scale, tangent, partial)


class Elementwise(Primitive):
    """A primitive with one partial derivative for each operand. One that is left out is zero."""

    def __init__(
        self,
        name: str,
        accepts: frozenset[DType],
        *partials: Partial | Slope,
        gives: Callable[[DType], DType] | None = None,
    ) -> None:
        super().__init__(name, self._type, family="elementwise")
        self.accepts, self._gives = accepts, gives
        self._slopes = [partial if isinstance(partial, Slope) else Slope(partial) for partial in partials]
        gradients[name] = self._derivative
        lane_by_lane(self)

    def _type(self, *types: ArrayType) -> ArrayType:
        shape, dtype = broadcast_shapes(*(type.shape for type in types)), common_dtype(types, self.accepts)
        return ArrayType(shape, self._gives(dtype) if self._gives else dtype)

    def _derivative(
        self, primals: Sequence[Value], tangents: Tangents, zeros: Sequence[Zeros] = ()
    ) -> tuple[Value, Value | None]:
        result, terms = self(*primals), []
        for dx, slope in zip(tangents, self._slopes):
            if dx:
                product, other = slope.product(primals), slope.vanishes_with
                if other is not None and (not tangents[other] or (zeros and zeros[other] is Zeros.SELECTED)):
                    product = functools.partial(chain_at_zeros, primals[other], product)
                terms.append(product(dx, slope.partial(*primals, result)))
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
scale = Elementwise("scale", INEXACT)
chain = Elementwise("chain", INEXACT)
multiply = Elementwise("multiply", NUMERIC)
divide = Elementwise(
    "divide",
    INEXACT,
    lambda x, y, z: reciprocal(y),
    Slope(lambda x, y, z: -z / y, lambda x, y: is_nonzero(y), vanishes_with=0),
)
reciprocal: Elementwise = Elementwise("reciprocal", INEXACT, singular_at_zero(lambda x, y: -(y * y)))
sqrt = Elementwise("sqrt", INEXACT, singular_at_zero(lambda x, y: 0.5 / y))
rsqrt = Elementwise("rsqrt", INEXACT, singular_at_zero(lambda x, y: -0.5 * y / x))
pow: Elementwise = Elementwise(
    "pow",
    NUMERIC,
    Slope(lambda x, y, z: scale(y, pow(x, y - 1)), lambda x, y: least(y) >= 1 or is_nonzero(x), vanishes_with=1),
    Slope(lambda x, y, z: scale(z, log(x)), lambda x, y: least(y) > 0 or is_nonzero(x), vanishes_with=0),
)
hypot = Elementwise(
    "hypot",
    FLOATS,
    Slope(lambda x, y, z: norm_slope(z, lambda z: x / z), lambda x, y: is_nonzero(x) or is_nonzero(y)),
    Slope(lambda x, y, z: norm_slope(z, lambda z: y / z), lambda x, y: is_nonzero(x) or is_nonzero(y)),
)
floor_divide = Elementwise("floor_divide", REAL)
remainder = Elementwise("remainder", REAL, lambda x, y, z: x.like(1), choice(lambda x, y, z: -floor_divide(x, y)))
fmod = Elementwise("fmod", REAL, lambda x, y, z: x.like(1), choice(lambda x, y, z: round((z - x) / y)))
maximum = Elementwise("maximum", ORDERED, choice(_share), choice(lambda x, y, z: _share(y, x, z)))
minimum = Elementwise("minimum", ORDERED, choice(_share), choice(lambda x, y, z: _share(y, x, z)))

# Exponentials and logarithms
exp = Elementwise("exp", INEXACT, exponential(lambda x, y: y))
expm1 = Elementwise("expm1", INEXACT, exponential(lambda x, y: exp(x)))
log: Elementwise = Elementwise("log", INEXACT, singular_at_zero(lambda x, y: reciprocal(x)))
log1p = Elementwise("log1p", INEXACT, smooth_between(-1, math.inf, lambda x, y: reciprocal(1 + x)))
log2 = Elementwise("log2", INEXACT, singular_at_zero(lambda x, y: math.log2(math.e) / x))
log10 = Elementwise("log10", INEXACT, singular_at_zero(lambda x, y: math.log10(math.e) / x))
logaddexp = Elementwise("logaddexp", FLOATS, lambda x, y, z: sigmoid(x - y), lambda x, y, z: sigmoid(y - x))
sigmoid: Elementwise = Elementwise("sigmoid", FLOATS, lambda x, y: y * (1 - y))
erf = Elementwise("erf", FLOATS, lambda x, y: 2 / math.sqrt(math.pi) * exp(-(x * x)))

# Trigonometric and hyperbolic functions
sin = Elementwise("sin", INEXACT, lambda x, y: cos(x))
cos: Elementwise = Elementwise("cos", INEXACT, lambda x, y: -sin(x))
tan = Elementwise("tan", INEXACT, lambda x, y: 1 + y * y)
asin = Elementwise("asin", INEXACT, smooth_between(-1, 1, lambda x, y: rsqrt((1 - x) * (1 + x))))
acos = Elementwise("acos", INEXACT, smooth_between(-1, 1, lambda x, y: -rsqrt((1 - x) * (1 + x))))
atan = Elementwise("atan", INEXACT, _smooth_if_real(lambda x, y: reciprocal(1 + x * x)))
atan2 = Elementwise(
    "atan2",
    FLOATS,
    Slope(lambda y, x, z: _over_norm(x, y), lambda y, x: is_nonzero(x) or is_nonzero(y)),
    Slope(lambda y, x, z: -_over_norm(y, x), lambda y, x: is_nonzero(x) or is_nonzero(y)),
)
sinh = Elementwise("sinh", INEXACT, exponential(lambda x, y: cosh(x), both_ways=True))
cosh: Elementwise = Elementwise("cosh", INEXACT, exponential(lambda x, y: sinh(x), both_ways=True))
tanh = Elementwise("tanh", INEXACT, lambda x, y: (1 - y) * (1 + y))
asinh = Elementwise("asinh", INEXACT, _smooth_if_real(lambda x, y: reciprocal(cosh(y))))
acosh = Elementwise("acosh", INEXACT, smooth_between(1, math.inf, lambda x, y: rsqrt(x - 1) * rsqrt(x + 1)))
atanh = Elementwise("atanh", INEXACT, smooth_between(-1, 1, lambda x, y: reciprocal((1 - x) * (1 + x))))

# Signs and rounding. `round` takes a half to the even neighbour.
abs = Elementwise("abs", NUMERIC, gives=dtypes.real_part)
sign = Elementwise("sign", NUMERIC)
copysign = Elementwise("copysign", FLOATS, choice(lambda x, y, z: sign(x) * sign(z)))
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


def _tangent_product(decomposition: Callable[..., Value]) -> Primitive:
    def type_rule(tangent: ArrayType, partial: ArrayType, *live: ArrayType, **params: Any) -> ArrayType:
        return multiply.type_rule(tangent, partial)

    return lane_by_lane(Composite(decomposition, type_rule))


@_tangent_product
def scale_singular(tangent: Value, partial: Value, is_kink: bool = False) -> Value:
    """Tracking replaces this with `scale_live`. A tangent that it never sees holds only structural zeros.

    At a kink the partial is finite, and only its own derivative is not.
    """
    return scale(tangent, partial)


@_tangent_product
def scale_live(tangent: Value, partial: Value, *live: Value, is_kink: bool = False) -> Value:
    """The IEEE product, but 0 for a zero of the tangent that is not `live`. With no mask, all are live."""
    if is_kink:
        return scale(tangent, partial)  # so only a program with a higher derivative computes the mask
    return select(live[0] | not_equal(tangent, tangent.like(0)), tangent * partial, 0) if live else tangent * partial


def norm_slope(norm: Value, slope: Callable[[Value], Value]) -> Value:
    """`slope(norm)`, and the subgradient 0 where the norm is 0. That 0 is written as a square root, which has no
    finite derivative either: so the curvature at the kink never comes out as 0."""
    is_zero = norm.equals(0)
    return where(is_zero, sqrt(norm), slope(select(is_zero, 1, norm)))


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


def _product_transpose(product: Primitive) -> Callable[..., Tangents]:
    def transpose(ct: Value, x: Any, y: Any, *live: Value, **params: Any) -> Tangents:
        routed = _routed(lambda ct: product(ct, y, **params), lambda ct: product(ct, x, **params))
        return [*routed(ct, x, y), *[None] * len(live)]

    return transpose


bilinear(chain, _product_transpose(chain))
transposes["scale"] = _product_transpose(scale)
transposes["scale_singular"] = transposes["scale_live"] = _product_transpose(scale_singular)

# A user's own derivative rule multiplies and divides its tangents in the ordinary way.
transposes["multiply"] = transposes["scale_singular"]
transposes["divide"] = lambda ct, x, y: [sum_to(scale_singular(ct, reciprocal(y)), x.shape), None]


def _product_rule(result: Value, *terms: Value | None) -> tuple[Value, Value | None]:
    tangent = add_tangents(terms)
    return result, tangent and broadcast_to(tangent, result.shape)


@gradients.register("multiply")
def _multiply_derivative(
    primals: Sequence[Value], tangents: Tangents, zeros: Sequence[Zeros] = (Zeros.COMPUTED,) * 2
) -> tuple[Value, Value | None]:
    """Where y is 0 and x is continuous, (xy)' is xy' whatever x' is. So one factor's zeros can count as
    structural; we pick the factor more likely to have such zeros. Where both are 0, one term must stay."""
    (x, y), (dx, dy) = primals, tangents
    if not (dx and dy):
        return _product_rule(x * y, dx and chain(dx, y), dy and chain(dy, x))
    if x is y or not any(zeros):
        return _product_rule(x * y, scale(dx, y), scale(dy, x))
    if zeros[0] > zeros[1]:
        return _product_rule(x * y, scale(dx, y), chain(dy, x))
    is_tie = zeros[0] is Zeros.SELECTED
    return _product_rule(x * y, chain(dx, y), _chain_unless_zero(y, dy, x) if is_tie else scale(dy, x))


@gradients.register("scale")
def _scale_derivative(primals: Sequence[Value], tangents: Tangents) -> tuple[Value, Value | None]:
    (x, y), (dx, dy) = primals, tangents
    return _product_rule(scale(x, y), dx and (scale if dy else chain)(dx, y), dy and chain(dy, x))


@gradients.register("scale_live")
def _scale_live_derivative(primals: Sequence[Value], tangents: Tangents, **params: Any) -> tuple[Value, Value | None]:
    """The partial need not be continuous here, so only a structural zero of the tangent hides its derivative."""
    (x, y, *live), (dx, dy, *_) = primals, tangents
    by_partial = dy and (chain(dy, x) if not dx else _chain_where(~live[0], scale, dy, x) if live else scale(dy, x))
    return _product_rule(scale_live(*primals, **params), dx and scale_singular(dx, y, **params), by_partial)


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
    y = abs(x)
    if x.dtype not in COMPLEX:
        return y, chain(dx, sign(x))
    if is_nonzero(x):
        return y, real(scale(dx, conj(sign(x))))
    direction = where(y.equals(0), sqrt(y).astype(x.dtype), conj(sign(x)))  # as in `norm_slope`
    return y, real(scale_singular(dx, direction, is_kink=True))


@gradients.register("sign")
def _sign_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value | None]:
    (x,), (dx,) = primals, tangents
    y = sign(x)
    if x.dtype not in COMPLEX:
        return y, None
    angle = imag(chain(dx, select(x.equals(0), 0, reciprocal(x))))  # x / |x| moves only around the unit circle
    return y, chain(angle.astype(x.dtype), 1j * y)
