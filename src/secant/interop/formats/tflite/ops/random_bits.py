"""StableHLO's generator of random bits, which models from JAX hold. It is a pure function, so its bits are LiteRT's."""

import math
from typing import Literal

from secant import ops
from secant.base.dtypes import DType, uint64
from secant.base.errors import ShapeError
from secant.base.sizes import ceil_divide, hints
from secant.interop.formats.tensorflow.ops.draws import philox_rounds
from secant.interop.formats.tflite.ops.common import lite_op
from secant.interop.graph.op_table import Ints
from secant.primitives.random import threefry
from secant.tensor import Tensor, wrap

LOW = 2**32 - 1


@lite_op("STABLEHLO_RNG_BIT_GENERATOR", outputs=2)
def random_bits(
    state: Tensor, *, dtype: DType, shape: Ints, algorithm: Literal["DEFAULT", "PHILOX", "THREEFRY"] = "DEFAULT"
) -> list[Tensor]:
    """The next state, and the bits. The state is a key, a counter and, for Philox, perhaps the counter's high half."""
    if state.dtype != uint64 or state.shape not in [(2,), (3,)] or dtype.itemsize not in (4, 8):
        raise ShapeError(f"a state of {state.dtype} and {hints(state.shape)} gives no bits of {dtype}.")
    key, counter, *high = ops.unstack(state)
    count = math.prod(shape) * dtype.itemsize // 4  # of 32-bit words
    blocks = ceil_divide(count, 2 if algorithm == "THREEFRY" else 4)
    counters = counter + ops.arange(blocks, dtype=uint64)
    if algorithm == "THREEFRY":
        pairs = wrap(threefry(key.value, counters.value))
        block = [pairs & LOW, pairs >> 32]
    else:
        block = philox_rounds(key, counters, high[0] if high else key)
    words = ops.reshape(ops.stack(block, axis=1), (-1,))[:count]
    bits = words if dtype.itemsize == 4 else words[::2] | words[1::2] << 32
    return [ops.stack([key, counter + blocks, *high]), ops.reshape(ops.astype(bits, dtype), shape)]
