"""Matrix multiplications and normalizations."""

from typing import Any, Literal

from secant import linalg, nn, ops
from secant.base import dtypes
from secant.base.errors import ShapeError
from secant.base.sizes import hints, product, same_shape
from secant.interop.common.batch_norm import blended, moments, track
from secant.interop.common.checks import axis_of
from secant.interop.formats.onnx.ops.common import axes_of, in_float32, onnx_op
from secant.interop.formats.onnx.tensors import FLOAT, dtype_of
from secant.interop.graph.op_table import Flag, Ints, Statistic, Weight
from secant.tensor import Tensor


@onnx_op("MatMul", since=1)
def matmul(a: Weight, b: Weight) -> Tensor:
    return a @ b


@onnx_op("Gemm", since=7)
@in_float32
def gemm(
    a: Weight,
    b: Weight,
    c: Weight | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    if b.ndim != 2:
        raise ShapeError(f"B must be a matrix, not {hints(b.shape)}.")
    y = _scaled((a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b), alpha)
    return ops.astype(y if c is None or beta == 0 else y + _scaled(c, beta), a.dtype)


@onnx_op("Einsum", since=12)
def einsum(*operands: Weight, equation: str) -> Tensor:
    return ops.astype(ops.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@onnx_op("GroupedMatMul", since=29)
@in_float32
def grouped_matmul(
    x: Tensor, weights: Weight, groups: Tensor, bias: Weight | None = None, *, transB: int = 0
) -> Tensor:
    """With few rows, gather each one's matrix. With many, multiply by every matrix and select, to avoid copies."""
    weights = weights.mT if transB else weights
    if groups.size <= weights.shape[0]:
        y = (x[:, None, None] @ weights[groups])[:, :, 0]
    else:
        y = (x @ weights)[groups, ops.arange(x.shape[0])[:, None]]
    return y if bias is None else y + bias[groups]


@onnx_op("Det", since=11)
def determinant(x: Tensor) -> Tensor:
    return ops.astype(linalg.det(_stashed(x, FLOAT)), x.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if x.dtype in dtypes.FLOATS else ops.astype(x, dtypes.float64) * factor


@onnx_op("BatchNormalization", since=14, outputs=3)
def batch_normalization_in_either_mode(
    x: Tensor,
    scale: Weight,
    bias: Weight,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Flag = 0,
    learning: bool = False,
) -> list[Tensor]:
    if not training_mode:
        return [
            batch_normalization(x, scale, bias, mean, variance, epsilon=epsilon, momentum=momentum, learning=learning)
        ]
    now = moments(x, [1])
    running = [blended(old, new, momentum) for old, new in zip((mean, variance), now)]
    if learning:
        track((mean, variance), now, momentum)
    return [batch_normalization(x, scale, bias, *now, epsilon=epsilon), *running]


@onnx_op("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Weight,
    bias: Weight,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    learning: bool = False,
) -> Tensor:
    # Without `spatial` each position has statistics of its own, as if it were a channel.
    channels = x if spatial and x.ndim > 1 else ops.reshape(x, (x.shape[0], product(x.shape[1:])))
    if learning:
        running, (mean, variance) = (mean, variance), moments(channels, [1])
        track(running, (mean, variance), momentum)
    mean, variance, scale, bias = (ops.reshape(vector, (vector.size,)) for vector in (mean, variance, scale, bias))
    y = nn.batch_norm(channels, mean, variance, scale, bias, eps=epsilon)
    return ops.reshape(ops.astype(y, x.dtype), x.shape)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """x in the dtype that a norm computes in, unless its own is wider."""
    return ops.astype(x, dtypes.promote(x.dtype, dtype_of(stash_type)))


@onnx_op("LayerNormalization", since=17, outputs=3)
def layer_normalization(
    x: Tensor,
    scale: Weight,
    bias: Weight | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = FLOAT,
    output_count: int,
) -> list[Tensor]:
    axis, wide = axis_of(axis, x.ndim), _stashed(x, stash_type)
    shape = x.shape[axis:]
    if all(weight is None or same_shape(weight.shape, shape) for weight in (scale, bias)):
        y = nn.layer_norm(wide, shape, scale, bias, eps=epsilon)
    else:  # the weights broadcast
        y = nn.layer_norm(wide, shape, eps=epsilon) * scale + (0 if bias is None else bias)
    statistics = []
    if output_count > 1:
        over: dict[str, Any] = {"axis": tuple(range(axis, x.ndim)), "keepdims": True}
        statistics = [ops.mean(wide, **over), ops.rsqrt(ops.var(wide, **over) + epsilon)]
    return [ops.astype(y, x.dtype), *(ops.astype(statistic, dtype_of(stash_type)) for statistic in statistics)]


@onnx_op("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Weight, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = FLOAT
) -> Tensor:
    normalized = nn.rms_norm(_stashed(x, stash_type), x.shape[axis_of(axis, x.ndim) :], eps=epsilon)
    return ops.astype(normalized, scale.dtype) * scale  # the specification rounds before it scales


@onnx_op("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Weight, bias: Weight, *, epsilon: float = 1e-5) -> Tensor:
    return group_normalization(x, scale, bias, num_groups=int(x.shape[1]), epsilon=epsilon)


@onnx_op("GroupNormalization", since=18)
def group_normalization_by_group(
    x: Tensor, scale: Weight, bias: Weight, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    """Until version 21 the weights had an element for each group, not for each channel."""
    grouped = _grouped(x, num_groups)
    return ops.reshape(instance_normalization(grouped, scale, bias, epsilon=epsilon), x.shape)


@onnx_op("GroupNormalization", since=21)
@in_float32
def group_normalization(
    x: Tensor, scale: Weight, bias: Weight, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = FLOAT
) -> Tensor:
    grouped = _grouped(_stashed(x, stash_type), num_groups)
    normal = ops.astype(ops.reshape(nn.layer_norm(grouped, grouped.shape[2:], eps=epsilon), x.shape), x.dtype)
    by_channel = (x.shape[1], *(1,) * (x.ndim - 2))
    return normal * ops.reshape(scale, by_channel) + ops.reshape(bias, by_channel)


def _grouped(x: Tensor, groups: int) -> Tensor:
    if groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"the channels of {hints(x.shape)} do not split into {groups} groups.")
    return ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])))


@onnx_op("MeanVarianceNormalization", since=9)
@in_float32
def mean_variance_normalization(x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    over: dict[str, Any] = {"axis": axes_of(axes or None, x.ndim), "keepdims": True}
    return (x - ops.mean(x, **over)) / (ops.std(x, **over) + epsilon)


@onnx_op("LpNormalization", since=1)
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    wide = _stashed(x, FLOAT)
    total = ops.sum(ops.abs(wide) if p == 1 else wide * wide, axis=axis, keepdims=True)
    return ops.astype(ops.where(total == 0, 0, wide / (total if p == 1 else ops.sqrt(total))), x.dtype)


@onnx_op("LRN", since=1)
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = _stashed(x, FLOAT)
    before, after = (min(reach, int(x.shape[1]) - 1) for reach in ((size - 1) // 2, size // 2))  # no more are there
    squares = ops.pad(wide * wide, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
    neighbours = [squares[:, first : first + x.shape[1]] for first in range(before + after + 1)]
    return ops.astype(wide / (bias + alpha / size * sum(neighbours[1:], neighbours[0])) ** beta, x.dtype)
