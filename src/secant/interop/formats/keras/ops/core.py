"""Dense layers, embeddings, changes of shape, and the layers that merge several inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from secant import nn, ops
from secant.base.dtypes import FLOATS, INTEGERS, int32
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import Axes, DataFormat, each, floating, layer
from secant.interop.graph.op_table import Carried, Ints, Measured, Weight
from secant.tensor import Tensor


@layer("Identity")
def identity(x: Carried) -> Tensor:
    return x


@layer("autocast")
def autocast(x: Carried, *, dtype: str) -> Tensor:
    return x.astype(dtype) if x.dtype in FLOATS else x


@layer("Dense")
def dense(x: Tensor, kernel: Weight, bias: Weight | None = None, *, units: int, use_bias: bool = True) -> Tensor:
    y = floating(x, kernel) @ kernel
    return y if bias is None else y + bias


@layer("EinsumDense")
def einsum_dense(
    x: Tensor, kernel: Weight, bias: Weight | None = None, *, equation: str, output_shape: Any, bias_axes: Any = None
) -> Tensor:
    y = ops.einsum(equation, floating(x, kernel), kernel)
    return y if bias is None else y + bias  # Keras stores it shaped to broadcast, also over a "..." at the end


@layer("Embedding")
def embedding(
    x: Tensor, embeddings: Weight, *, input_dim: int, output_dim: int, mask_zero: bool = False, sparse: bool = False
) -> Tensor:
    if x.dtype in FLOATS:
        x = ops.where(ops.isnan(x), -1, x)  # cast as it is, a NaN would become the valid id 0
    return nn.embedding(x if x.dtype in INTEGERS else x.astype(int32), embeddings)


@layer("Masking")
def masking(x: Tensor, *, mask_value: float = 0.0) -> Tensor:
    x = floating(x)
    return ops.where(ops.any(x != mask_value, axis=-1, keepdims=True), x, 0)


@layer("Flatten")
def flatten(x: Tensor, *, data_format: DataFormat = "channels_last") -> Tensor:
    if data_format == "channels_first" and x.ndim > 2:
        x = ops.moveaxis(x, 1, -1)
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


@layer("Reshape")
def reshape(x: Tensor, *, target_shape: tuple[int | None, ...]) -> Tensor:
    rest = math.prod(x.shape[1:]) // math.prod(size for size in target_shape if size not in (None, -1) and size)
    return x.reshape([x.shape[0], *(rest if size is None or size == -1 else size for size in target_shape)])


@layer("Permute")
def permute(x: Tensor, *, dims: Ints) -> Tensor:
    return ops.permute_dims(x, (0, *dims))


@layer("RepeatVector")
def repeat_vector(x: Tensor, *, n: int) -> Tensor:
    return ops.broadcast_to(x[:, None], (x.shape[0], n, x.shape[1]))


@layer("TimeDistributed.fold")
def fold_time(x: Tensor) -> Tensor:
    return x.reshape([x.shape[0] * x.shape[1], *x.shape[2:]])


@layer("TimeDistributed")
def unfold_time(y: Tensor, x: Measured) -> Tensor:
    return y.reshape([*x.shape[:2], *y.shape[1:]])


MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": ops.add,
    "Subtract": ops.subtract,
    "Multiply": ops.multiply,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
}


def aligned(inputs: tuple[Tensor, ...]) -> list[Tensor]:
    """An input of a lower rank gains axes after its first, not before it as in NumPy."""
    rank = max(x.ndim for x in inputs)
    return [x.reshape([x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]]) if 0 < x.ndim < rank else x for x in inputs]


def _register_merge(name: str) -> None:
    @layer(name)
    def merge(first: Tensor, *others: Tensor) -> Tensor:
        return functools.reduce(MERGES[name], aligned((first, *others)))


for _name in MERGES:
    _register_merge(_name)


@layer("Average")
def average(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(ops.add, aligned((first, *others))) / (1 + len(others))


@layer("Concatenate")
def concatenate(first: Tensor, *others: Tensor, axis: int = -1) -> Tensor:
    return ops.concat([first, *others], axis=axis)


def unit_length(x: Tensor, axis: Axes, least_norm: float = 1e-6) -> Tensor:
    return x * ops.rsqrt(ops.maximum(ops.sum(x * x, axis=axis, keepdims=True), least_norm**2))


@layer("Dot")
def dot(first: Tensor, second: Tensor, *, axes: Axes, normalize: bool = False, writer: Writer) -> Tensor:
    pair = [ops.moveaxis(x, axis, -1) for x, axis in zip((first, second), each(axes, 2), strict=True)]
    pair = [unit_length(x, -1, 1e-7 if writer.version >= (3, 0) else 1e-6) if normalize else x for x in pair]
    left, right = (x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]) for x in pair)
    kept = [size for x in pair for size in x.shape[1:-1]]
    return (left @ ops.swapaxes(right, 1, 2)).reshape([first.shape[0], *(kept or [1])])


@layer("Bidirectional")
def merge_directions(
    forward: Tensor, backward: Tensor, *, merge_mode: Literal["concat", "sum", "mul", "ave"] = "concat"
) -> Tensor:
    merges: dict[str, Callable[..., Tensor]] = {
        "concat": concatenate,
        "sum": ops.add,
        "mul": ops.multiply,
        "ave": average,
    }
    return merges[merge_mode](forward, backward)
