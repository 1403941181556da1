"""Matmuls, biases, norms and losses, and what Grappler and TensorFlow.js fuse to them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError, UnsupportedError
from secant.base.sizes import hints
from secant.interop.common.batch_norm import moments, track
from secant.interop.common.checks import require_shape
from secant.interop.common.gather import gathered
from secant.interop.formats.tensorflow.ops.common import size_tensor, tf_op
from secant.interop.formats.tensorflow.ops.elementwise import prelu
from secant.interop.graph.op_table import Function, Statistic, Use, Weight
from secant.interop.graph.source import SourceNode
from secant.tensor import Tensor

Layout = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]

KERAS_MOMENTUM = 0.99  # for a batch norm that was exported for inference, which keeps none of its own

# The attributes `grad_*` and `*_is_sparse` are hints about speed.


@tf_op("MatMul")
def matmul(
    a: Weight,
    b: Weight,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Tensor:
    if (a.ndim, b.ndim) != (2, 2):
        raise ShapeError(f"{hints(a.shape)} and {hints(b.shape)} must be matrices.")
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@tf_op("SparseMatMul")
def matmul_in_float32(
    a: Weight,
    b: Weight,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Tensor:
    a, b = ops.astype(a, dtypes.float32), ops.astype(b, dtypes.float32)
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def adjoint_of(x: Tensor) -> Tensor:
    return ops.conj(x.mT) if x.dtype in dtypes.COMPLEX else x.mT


@tf_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    x: Weight,
    y: Weight,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    Tout: Any = None,
    grad_x: bool = False,
    grad_y: bool = False,
) -> Tensor:
    if Tout is not None:
        x, y = ops.astype(x, Tout), ops.astype(y, Tout)
    return (adjoint_of(x) if adj_x else x) @ (adjoint_of(y) if adj_y else y)


@tf_op("Einsum")
def einsum(*operands: Weight, equation: str) -> Tensor:
    return ops.astype(ops.einsum(equation, *operands), operands[0].dtype)


def _by_channel(vector: Tensor, x: Tensor, layout: str) -> Tensor:
    """The vector shaped to broadcast along the channels of x."""
    return ops.reshape(vector, (vector.size, *[1] * (x.ndim - 2))) if layout.startswith("NC") else vector


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(x: Tensor, bias: Weight, *, data_format: Layout = "NHWC") -> Tensor:
    require_shape(bias, (x.shape[1 if data_format.startswith("NC") else -1],), "the bias")
    return x + _by_channel(bias, x, data_format)


@tf_op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", outputs=6)
def batch_norm(
    x: Tensor,
    scale: Weight,
    offset: Weight,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: Layout = "NHWC",
    is_training: bool = True,
    learning: bool = False,
) -> list[Tensor]:
    """The result, the running statistics, those that were used, and a placeholder for cuDNN's scratch space."""
    channels = 1 if data_format.startswith("NC") else x.ndim - 1
    used = running = [mean, variance]
    if is_training or learning:
        used = list(moments(x, [channels]))
        count = ops.astype(size_tensor(x.size // x.shape[channels]), scale.dtype)
        running = [used[0], used[1] * count / ops.maximum(count - 1, 1)]
        if not is_training:
            track((mean, variance), running, 1 - exponential_avg_factor or KERAS_MOMENTUM)
        elif exponential_avg_factor != 1:
            running = [old + exponential_avg_factor * (new - old) for old, new in zip((mean, variance), running)]
    y = nn.batch_norm(ops.moveaxis(x, channels, 1), used[0], used[1], scale, offset, eps=epsilon)
    return [ops.astype(ops.moveaxis(y, 1, channels), x.dtype), *running, *used, ops.zeros((), dtype=scale.dtype)]


@tf_op("BatchNormWithGlobalNormalization")
def first_batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    beta: Weight,
    gamma: Weight,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    scale = gamma if scale_after_normalization else ops.ones_like(gamma)
    return batch_norm(x, scale, beta, mean, variance, epsilon=variance_epsilon, is_training=False)[0]


@tf_op("LRN")
def local_response_norm(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    size = 2 * depth_radius + 1
    return ops.moveaxis(nn.local_response_norm(ops.moveaxis(x, -1, 1), size, alpha * size, beta, bias), 1, -1)


@tf_op("SoftmaxCrossEntropyWithLogits", outputs=2)
def cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    """The loss of each row, and its gradient."""
    logs = nn.log_softmax(logits)
    return [-ops.sum(labels * logs, axis=-1), ops.exp(logs) - labels]


@tf_op("SparseSoftmaxCrossEntropyWithLogits", outputs=2)
def cross_entropy_by_class(logits: Tensor, labels: Tensor) -> list[Tensor]:
    if logits.ndim != 2:
        raise ShapeError(f"the logits must be a matrix, not {hints(logits.shape)}.")
    logs, classes = nn.log_softmax(logits), ops.arange(logits.shape[1])
    loss = -gathered(logs, labels, 1, batch_dims=1)
    return [loss, ops.exp(logs) - ops.astype(labels[:, None] == classes, logits.dtype)]


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Elu": nn.elu,
    "GeluApproximate": lambda x: nn.gelu(x, "tanh"),
    "GeluExact": nn.gelu,
    "Relu": nn.relu,
    "Relu6": nn.relu6,
    "Sigmoid": ops.sigmoid,
    "Tanh": ops.tanh,
}


_FUSED_USES = {
    **dict.fromkeys(["Add", "BiasAdd", "Prelu"], (Use.WEIGHT,)),
    "FusedBatchNorm": (Use.WEIGHT, Use.WEIGHT, Use.DATA, Use.DATA),  # its statistics neither train nor are updated
}


def with_fused_uses(function: Function) -> Function:
    """For an op whose last inputs are those of its `fused_ops`."""

    def last_uses(node: SourceNode) -> list[Use]:
        return [use for name in node.attributes.get("fused_ops", ()) for use in _FUSED_USES.get(name, ())]

    function.last_uses = last_uses  # type: ignore[attr-defined]
    return function


def fused(
    y: Tensor, names: Sequence[str], extra: Sequence[Tensor], layout: str, epsilon: float, slope: float
) -> Tensor:
    """Apply the named ops to y in order. Each takes its further inputs from `extra`."""
    steps: dict[str, tuple[int, Callable[..., Tensor]]] = {name: (0, step) for name, step in ACTIVATIONS.items()}
    steps |= {
        "Add": (1, ops.add),
        "BiasAdd": (1, lambda x, bias: x + _by_channel(bias, x, layout)),
        "FusedBatchNorm": (4, lambda *xs: batch_norm(*xs, epsilon=epsilon, data_format=layout, is_training=False)[0]),  # type: ignore[arg-type]
        "LeakyRelu": (0, lambda x: nn.leaky_relu(x, slope)),
        "NoOp": (0, lambda x: x),  # TensorFlow.js writes it for a bias that is absent
        "Prelu": (1, prelu),
    }
    if unknown := [name for name in names if name not in steps]:
        raise UnsupportedError(f"{unknown[0]} is not supported among fused_ops.")
    if sum(steps[name][0] for name in names) != len(extra):
        raise ModelError(f"the fused ops {tuple(names)} do not take {len(extra)} more inputs.")
    for name in names:
        count, step = steps[name]
        y, extra = step(y, *extra[:count]), extra[count:]
    return y


@tf_op("_FusedMatMul")
@with_fused_uses
def fused_matmul(
    a: Weight,
    b: Weight,
    *extra: Weight,
    transpose_a: bool = False,
    transpose_b: bool = False,
    num_args: int = 0,
    fused_ops: tuple[str, ...] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Tensor:
    y = matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return fused(y, fused_ops, extra, "NHWC", epsilon, leakyrelu_alpha)
