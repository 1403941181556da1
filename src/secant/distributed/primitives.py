"""The collectives as primitives. Each sends its operands, which have one dtype, as a single message.

They are effects, so compiled code keeps every one and their order, and they run on the host between its kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients, kernels, transposes
from secant.core.value import Value
from secant.distributed.world import agreed_to
from secant.interpreters.batching import Lanes
from secant.primitives.rules import Tangents

LARGEST_MESSAGE = 2**30  # bytes; MPI counts in 32 bits


def _collective(name: str) -> Primitive:
    primitive = Primitive(name, lambda *types, **_: list(types), family="host", many_results=True, effect=True)
    batchers[name] = lambda operands, is_batched, **params: Lanes(primitive(*operands, **params), list(is_batched))
    return primitive


sum_over_ranks = _collective("sum_over_ranks")
copy_from_rank = _collective("copy_from_rank")  # (*operands, root)


def _summed_where_given(tangents: Sequence[Value | None]) -> Tangents:
    given = [tangent for tangent in tangents if tangent is not None]
    sums = iter(sum_over_ranks(*given) if given else ())
    return [tangent and next(sums) for tangent in tangents]


gradients["sum_over_ranks"] = lambda primals, tangents: (sum_over_ranks(*primals), _summed_where_given(tangents))
transposes["sum_over_ranks"] = lambda cotangents, *_: _summed_where_given(cotangents)


@kernels.register(("reference", "sum_over_ranks"))
def _sum_over_ranks(*arrays: np.ndarray) -> list[np.ndarray]:
    from mpi4py import MPI

    return _exchanged(arrays, "sum", lambda world, part: world.Allreduce(MPI.IN_PLACE, part))


@kernels.register(("reference", "copy_from_rank"))
def _copy_from_rank(*arrays: np.ndarray, root: int) -> list[np.ndarray]:
    return _exchanged(arrays, f"copy from rank {root}", lambda world, part: world.Bcast(part.view(np.uint8), root))


def _exchanged(arrays: Sequence[np.ndarray], verb: str, exchange: Callable[[Any, np.ndarray], None]) -> list[Any]:
    world = agreed_to(f"{verb} {arrays[0].dtype} of the shapes {', '.join(str(array.shape) for array in arrays)}")
    message = np.concatenate([array.reshape(-1) for array in arrays])
    step = LARGEST_MESSAGE // message.itemsize
    for start in range(0, message.size, step):
        exchange(world, message[start : start + step])
    parts = np.split(message, np.cumsum([array.size for array in arrays[:-1]], dtype=np.int64))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays)]
