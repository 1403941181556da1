"""Activations in int16, for CPUs with no instruction that multiplies bytes exactly.

Such a CPU multiplies pairs of int16 as fast as it can widen products of bytes. So a convolution reads the steps of its
input, which are the bytes less their zero point, and the layer before stores those and never makes the bytes.
"""

from secant.backends.cpu.kernels.instructions import dot_for
from secant.backends.cpu.passes.requantization import (
    FLOAT32,
    TO_BYTE,
    before_moving,
    elementwise_primitive,
    from_byte,
    known_numbers,
)
from secant.backends.llvm.targets import current_target
from secant.base.dtypes import float32, int8, int16, uint8
from secant.compiler.rewriting import Rules, made_by, rewrite, uniform_number
from secant.compiler.scalar.forms import define
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.rules import reshape_to
from secant.quantization.products import BYTES, centered

byte_to_int16 = elementwise_primitive("byte_to_int16", [BYTES, FLOAT32], lambda _: int16)
steps_to_int16 = elementwise_primitive("steps_to_int16", [FLOAT32], lambda _: int16)  # they are whole and in range
define(
    FLOAT32,
    byte_to_int16=lambda byte, zero: byte.cast(int16) - zero.cast(int16),
    steps_to_int16=lambda steps: steps.cast(int16),
)

_rules = Rules()


def prefers_int16() -> bool:
    return not dot_for(current_target(), uint8, int8)


def int16_steps(x: Value, zero: Value) -> Value:
    """For bytes and their one zero point, both of the CPU's own 8-bit dtype."""
    return _widened(x, reshape_to(zero, ()).astype(float32))


def _widened(x: Value, zero: Value) -> Value:
    return byte_to_int16(x, zero) if known_numbers(x) is None else centered(x, zero, int16)


def without_bytes(graph: Graph) -> Graph:
    """A pass of its own, since the rules of `requantization.py` look for the ops that it removes."""
    return rewrite(graph, _rules) if any(node.primitive is byte_to_int16 for node in graph.nodes) else graph


def _steps_before(x: Value, zero: Value) -> Value | None:
    """The float32 steps that the bytes were made from, if that was with this zero point."""
    made, number = made_by(x, TO_BYTE[x.dtype]), uniform_number(zero)
    if made and number is not None and uniform_number(made.operands[1]) == number:
        return made.operands[0] if made.operands[0].shape == x.shape else None
    return None


@_rules.on(byte_to_int16.name)
def skip_bytes(_: Primitive, x: Value, zero: Value) -> Value | None:
    if steps := _steps_before(x, zero):
        return steps_to_int16(steps)
    if zero.ndim:
        return None
    return before_moving(x, lambda part: _widened(part, zero), lambda part: bool(_steps_before(part, zero)))


@_rules.on(from_byte.name)
def read_int16(_: Primitive, x: Value, zero: Value) -> Value | None:
    """So that a residual connection reads what was stored for a convolution."""
    steps = _steps_before(x, zero)
    return steps and steps_to_int16(steps).astype(float32)
