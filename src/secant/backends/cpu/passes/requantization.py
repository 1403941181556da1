"""Rules that make 8-bit activations cheap to quantize and dequantize, and the elementwise primitives for that.

- Activations take the one 8-bit dtype that the CPU multiplies. The other differs from it only in its highest bit.
- Integers that are only scaled, added, multiplied and clipped before they are quantized again are multiplied by the
  ratio of their scale to the new one, as integer runtimes do. That saves a division, and can move a tie by one step.
- Ops that only move numbers, and max pooling, run on the bytes.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.kernels.instructions import byte_dtype
from secant.backends.llvm.targets import current_target
from secant.base.dtypes import DType, extremes, float32, int8, int32, uint8
from secant.base.errors import DTypeError
from secant.base.sizes import hint, is_one
from secant.compiler.rewriting import Rules, made_by, uniform_number
from secant.compiler.scalar.floats import ROUNDER, at_most, bits
from secant.compiler.scalar.forms import define
from secant.compiler.scalar.program import Scalar
from secant.compiler.scalar.program import select as select_scalar
from secant.core.primitive import Primitive
from secant.core.registry import primitives
from secant.core.value import ArrayType, Concrete, Value
from secant.interpreters.staging import Staged
from secant.primitives import elementwise
from secant.primitives.elementwise import add, isnan, maximum, minimum, multiply, select, where
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to
from secant.quantization.conversion import quantize
from secant.quantization.products import BYTES
from secant.quantization.scheme import Plain, Scheme, scheme_of

FLOAT32 = frozenset({float32})
DEEPEST = 4  # of the ops that a rule looks back through

from_composites = Rules()  # these come before the composites are decomposed
rules = Rules()  # and these after transposes have moved out of the way


def elementwise_primitive(name: str, takes: Sequence[Collection[DType]], gives: Callable[[DType], DType]) -> Primitive:
    def type_rule(*operands: ArrayType, **_: Any) -> ArrayType:
        if len(operands) != len(takes) or any(x.dtype not in own for x, own in zip(operands, takes)):
            raise DTypeError(f"{name} does not take {', '.join(map(str, operands))}.")
        return ArrayType(broadcast_shapes(*(x.shape for x in operands)), gives(operands[0].dtype))

    return Primitive(name, type_rule, family="elementwise")


def _other(dtype: DType) -> DType:
    return int8 if dtype == uint8 else uint8


def _steps_to_byte(dtype: DType) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda steps, zero: bits(steps + (zero + ROUNDER)).cast(dtype)


# Steps are the float32 distances of bytes from their zero point, which is a float32 too.
flip_byte = elementwise_primitive("flip_byte", [BYTES], _other)
from_byte = elementwise_primitive("from_byte", [BYTES, FLOAT32], lambda _: float32)
round_between = elementwise_primitive("round_between", [FLOAT32] * 3, lambda _: float32)
TO_BYTE = {
    uint8: elementwise_primitive("to_uint8", [FLOAT32] * 2, lambda _: uint8),
    int8: elementwise_primitive("to_int8", [FLOAT32] * 2, lambda _: int8),
}
TO_BYTE_NAMES = frozenset(primitive.name for primitive in TO_BYTE.values())
# It stands for `quantize` until its rule sees what its operand is made of. A NaN becomes `nan_byte`.
quantize_to_byte = elementwise_primitive("quantize_to_byte", [FLOAT32] * 3, lambda _: byte_dtype(current_target()))

define(BYTES, flip_byte=lambda x: (x ^ x.like(128 if x.dtype == uint8 else -128)).view(_other(x.dtype)))
define(
    FLOAT32,
    from_byte=lambda byte, zero: byte.cast(float32) - zero,
    round_between=lambda x, low, high: at_most(select_scalar(x > low, x, low), high).unary("round"),
    to_uint8=_steps_to_byte(uint8),
    to_int8=_steps_to_byte(int8),
)


def known_numbers(x: Value) -> np.ndarray | None:
    return x.buffer if isinstance(x, Concrete) else x.known if isinstance(x, Staged) else None


def _flipped(x: Value) -> Value:
    if known_numbers(x) is None:
        return flip_byte(x)
    return (x.astype(int32) + (128 if x.dtype == int8 else -128)).astype(_other(x.dtype))


def as_native_bytes(x: Value) -> Value:
    """8-bit values or their zero point, moved by 128 if the CPU multiplies the other dtype."""
    return x if x.dtype == byte_dtype(current_target()) else _flipped(x)


def _scalars(x: Value, parameters: tuple[Value, ...], scheme: Scheme, dtype: DType) -> tuple[Value, Value] | None:
    """The scale and the native zero point, if x is no constant, and has one of each in a plain scheme of this dtype."""
    is_plain = dtype in BYTES and scheme._replace(zero_point=None, layout=Plain()) == scheme_of(dtype)
    if not is_plain or not isinstance(scheme.layout, Plain) or known_numbers(x) is not None or is_one(x.size):
        return None
    scale, zero = parameters[0], scheme.named([x, *parameters]).zero_point or x.like(0).astype(dtype)
    if (
        scale.dtype != float32
        or zero.dtype != dtype
        or not all(is_one(y.size) and y.ndim <= x.ndim for y in parameters)
    ):
        return None
    return reshape_to(scale, ()), as_native_bytes(reshape_to(zero, ())).astype(float32)


@from_composites.on("quantize")
def quantize_natively(_: Primitive, x: Value, *parameters: Value, scheme: Scheme, dtype: DType) -> Value | None:
    if x.dtype != float32 or not (scalars := _scalars(x, parameters, scheme, dtype)):
        return None
    native = byte_dtype(current_target())
    result = quantize_to_byte(x, *scalars, nan_byte=extremes(native)[0] - extremes(dtype)[0])
    return result if dtype == native else flip_byte(result)


@from_composites.on("dequantize")
def dequantize_natively(_: Primitive, x: Value, *parameters: Value, scheme: Scheme, dtype: DType) -> Value | None:
    if dtype != float32 or not (scalars := _scalars(x, parameters, scheme, x.dtype)):
        return None
    scale, zero = scalars
    return from_byte(as_native_bytes(x), zero) * scale


@rules.on(flip_byte.name)
def flip_back(_: Primitive, x: Value) -> Value | None:
    if made := made_by(x, flip_byte):
        return made.operands[0]
    return before_moving(x, _flipped, lambda source: bool(made_by(source, flip_byte)))


@rules.on(quantize_to_byte.name)
def requantize(_: Primitive, x: Value, scale: Value, zero: Value, nan_byte: int) -> Value:
    dtype, step = byte_dtype(current_target()), uniform_number(scale)
    low, high = (limit - zero for limit in extremes(dtype))

    def quantized(part: Value) -> Value:
        if known_numbers(part) is None:
            return quantize_to_byte(part, scale, zero, nan_byte=nan_byte)
        return quantize.decomposition(part, scale, zero, scheme=scheme_of(dtype), dtype=dtype)

    if _is_ordinary(step):
        if (source := _dequantized(x)) and (source.scale, source.zero) == (step, uniform_number(zero)):
            return source.bytes
        if moved := before_moving(x, quantized, lambda part: bool(_dequantized(part))):
            return moved
        if ratio := _divided(x, scale, (low, high), DEEPEST):
            return broadcast_to(TO_BYTE[dtype](round_between(*ratio), zero), x.shape)
    steps = x / scale
    return TO_BYTE[dtype](round_between(select(isnan(steps), nan_byte - zero, steps), low, high), zero)


def _is_ordinary(scale: float | None) -> bool:
    """Whether it is known, positive, and so moderate that no product or ratio with it leaves float32's range."""
    return scale is not None and 2.0**-40 < scale < 2.0**40


class _Source(NamedTuple):
    bytes: Value
    scale: float
    zero: float


def _dequantized(x: Value) -> _Source | None:
    """What x was dequantized from, if the scale and the zero point are known."""
    product = made_by(x, multiply)
    made, scale = (
        (made_by(product.operands[0], from_byte), uniform_number(product.operands[1])) if product else (None, 0)
    )
    zero = uniform_number(made.operands[1]) if made and _is_ordinary(scale) else None
    return _Source(made.operands[0], scale, zero) if made and zero is not None else None


# Ops that commute with any function that never decreases -> how many of their first operands hold numbers
MOVES = {"pad": 2, "concat": None} | dict.fromkeys(
    ("reshape", "transpose", "slice", "broadcast", "take", "windows", "reduce_max"), 1
)


def before_moving(x: Value, function: Callable[[Value], Value], is_source: Callable[[Value], bool]) -> Value | None:
    """function(x), if x only moves the numbers of sources: the same op on the function of its operands."""

    def moving(value: Value) -> tuple[Primitive, list[Value], list[Value], dict[str, Any]] | None:
        for name, count in MOVES.items():
            if made := made_by(value, primitives[name]):
                numbers = made.operands[:count]
                return primitives[name], numbers, made.operands[len(numbers) :], made.params
        return None

    def is_moved(value: Value, depth: int) -> bool:
        if (known := known_numbers(value)) is not None:
            return known.size == 1 and not math.isnan(known.item())
        move = moving(value) if depth else None
        return is_source(value) or bool(move and all(is_moved(part, depth - 1) for part in move[1]))

    if not (move := moving(x)) or not is_moved(x, 2 * DEEPEST):
        return None
    primitive, numbers, others, params = move
    return primitive(*map(function, numbers), *others, **params)


def _divided(x: Value, scale: Value, limits: tuple[Value, Value], depth: int) -> tuple[Value, Value, Value] | None:
    """x / scale without dividing each element, and the limits narrowed by those that x was clipped to."""
    if depth and (clip := _clipped(x)):
        inner, bound, is_upper = clip
        low, high = limits
        edge = minimum(maximum(bound / scale, low), high)
        return _divided(inner, scale, (low, edge) if is_upper else (edge, high), depth - 1)
    made = made_by(x, multiply) if depth else None
    if made and not _is_whole(made.operands[0]) and _is_ordinary(factor := uniform_number(made.operands[1])):
        return _divided(made.operands[0], scale / factor, limits, depth - 1) if is_one(made.operands[1].size) else None
    steps = _sum_divided(x, scale, depth)
    return (steps, *limits) if steps else None


def _sum_divided(x: Value, scale: Value, depth: int) -> Value | None:
    if _is_whole(x):
        return x * (1 / scale)
    if made := made_by(x, multiply):
        whole, factor = made.operands
        if (first := _dequantized(whole)) and (second := _dequantized(factor)):  # as in a gate, or SiLU
            steps = [from_byte(each.bytes, scale.like(each.zero)) for each in (first, second)]
            return steps[0] * steps[1] * (first.scale * second.scale / scale)
        return whole * (factor / scale) if _is_whole(whole) and hint(factor.size) <= hint(whole.size) else None
    if not depth or not (made := made_by(x, add)):
        return None
    # A bias is smaller than the sum, or else a constant, and dividing it is done ahead.
    terms = [_sum_divided(term, scale, depth - 1) for term in made.operands]
    is_bias = [sum(not is_one(size) for size in term.shape) <= 1 for term in made.operands]
    if not any(terms) or not all(term or flag for term, flag in zip(terms, is_bias)):
        return None
    return add(*(term or operand / scale for term, operand in zip(terms, made.operands)))


def _is_whole(x: Value) -> bool:
    """Whether it holds the steps of bytes, or integer sums."""
    made = made_by(x, elementwise.convert)
    return bool(made_by(x, from_byte) or (made and made.operands[0].dtype == int32))


def _clipped(x: Value) -> tuple[Value, Value, bool] | None:
    """If x is a value clipped on one side by a known number: the value, that bound, and whether it is the upper one."""
    for primitive in (maximum, minimum):
        if (made := made_by(x, primitive)) and _is_bound(made.operands[1]):
            return made.operands[0], reshape_to(made.operands[1], ()), primitive is minimum
    if not (made := made_by(x, where)) or not (test := made_by(made.operands[0], elementwise.less_equal)):
        return None
    _, bound, inner = made.operands
    for is_upper in (False, True):  # as ReLU spells it: where(x <= 0, 0, x), and ReLU6: where(6 <= x, 6, relu(x))
        tested, limit = test.operands[::-1] if is_upper else test.operands
        if _is_bound(bound) and uniform_number(limit) == uniform_number(bound):
            lower = _clipped(inner) if is_upper else None
            is_nested = lower and not lower[2] and uniform_number(lower[1]) < uniform_number(bound)
            if _is_same(tested, inner) or (lower and is_nested and _is_same(tested, lower[0])):
                return inner, reshape_to(bound, ()), is_upper
    return None


def _is_bound(x: Value) -> bool:
    return is_one(x.size) and (number := uniform_number(x)) is not None and not math.isnan(number)


def _is_same(x: Value, y: Value) -> bool:
    return isinstance(x, Staged) and isinstance(y, Staged) and x.var is y.var
