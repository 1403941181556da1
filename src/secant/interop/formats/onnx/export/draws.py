"""Random draws. A file keeps no generator between calls, so each call takes a new state from the runtime's own.

The draws are then hashed from that state, as they are in secant. So every distribution is the same as here, and a
gradient sees the numbers that its forward pass drew.
"""

from contextvars import ContextVar

from secant.base.dtypes import float32, uint64
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.nodes import Operator, onnx_node
from secant.interpreters.staging import Staging

SEEDING_OP = "RandomUniform"
BITS = 24  # that a float32 holds

is_unseeded = ContextVar("is_unseeded", default=False)  # whether the runtime seeds all the draws of this file


def fresh_state(staging: Staging) -> Value:
    """It is recorded in `staging`, even if a trace inside that one is the first to draw."""
    inner, this_thread.staging = this_thread.staging, staging
    try:
        high, low = _random_bits(), _random_bits()
        return high * 2 ** (64 - BITS) + low * 2 ** (64 - 2 * BITS)  # draws count up in the lowest bits
    finally:
        this_thread.staging = inner


def _random_bits() -> Value:
    # Its own label keeps the node from being merged with one like it.
    scope = this_thread.staging.scope
    scope.seeding_nodes += 1
    label = f"seed_{scope.seeding_nodes}"
    operator = Operator(SEEDING_OP, (("shape", ()), ("high", 2.0**BITS)), label=label)
    return onnx_node(operator=operator, results=(ArrayType((), float32),))[0].astype(uint64)
