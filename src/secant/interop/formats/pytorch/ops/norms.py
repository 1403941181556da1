"""Normalization. The native ops also give a mean and 1 / deviation, which the trace drops if nothing reads them."""

from collections.abc import Sequence
from typing import Any

from secant import linalg, nn, ops
from secant.base.errors import UnsupportedError
from secant.base.sizes import Size, product
from secant.interop.common.batch_norm import blended, moments, track
from secant.interop.formats.pytorch.ops.common import aten, widened
from secant.interop.formats.pytorch.ops.shapes import Sizes
from secant.interop.graph.op_table import Statistic
from secant.tensor import Tensor

Optional = Tensor | None


def _statistics(x: Tensor, over: Sequence[int], eps: float) -> list[Tensor]:
    (wide,) = widened(x)
    return [ops.mean(wide, tuple(over), True), ops.rsqrt(ops.var(wide, tuple(over), True) + eps)]


def _unbiased(variance: Tensor, count: Size) -> Tensor:
    return variance * count / (count - 1)


def _next_share(batches: Optional, like: Tensor) -> Tensor:
    """Count a batch, and give its share of a cumulative average."""
    if batches is None:
        raise UnsupportedError(
            "an exported program does not say whether this batch norm had momentum=None or momentum=0. Load the "
            "module itself with example=, export it with another momentum, or fine-tune the model in eval mode."
        )
    batches[...] = batches + 1
    return 1 / ops.astype(batches, like.dtype)


@aten("layer_norm")
def layer_norm(
    x: Tensor, normalized_shape: Sizes, weight: Optional = None, bias: Optional = None, eps: float = 1e-5
) -> Tensor:
    return nn.layer_norm(x, tuple(normalized_shape), weight, bias, eps)


@aten("native_layer_norm")
def native_layer_norm(x: Tensor, normalized_shape: Sizes, weight: Optional, bias: Optional, eps: float) -> list[Tensor]:
    return [layer_norm(x, normalized_shape, weight, bias, eps), *_statistics(x, range(-len(normalized_shape), 0), eps)]


@aten("rms_norm")
def rms_norm(x: Tensor, normalized_shape: Sizes, weight: Optional = None, eps: float | None = None) -> Tensor:
    return nn.rms_norm(x, tuple(normalized_shape), weight, eps)


@aten("group_norm")
def group_norm(x: Tensor, num_groups: int, weight: Optional = None, bias: Optional = None, eps: float = 1e-5) -> Tensor:
    return nn.group_norm(x, num_groups, weight, bias, eps)


@aten("native_group_norm")
def native_group_norm(
    x: Tensor, weight: Optional, bias: Optional, N: Size, C: Size, HxW: Size, group: int, eps: float
) -> list[Tensor]:
    statistics = _statistics(ops.reshape(x, (N, group, C // group * HxW)), [2], eps)
    return [group_norm(x, group, weight, bias, eps), *(statistic[..., 0] for statistic in statistics)]


@aten("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    momentum: float | None,
    eps: float,
    running_mean: Statistic | None = None,
    running_var: Statistic | None = None,
    training: bool = False,
    batches: Statistic | None = None,
    learning: bool = False,
) -> list[Tensor]:
    if running_mean is not None and not training and not learning:
        nothing = ops.zeros(0, x.dtype)
        return [nn.batch_norm(x, running_mean, running_var, weight, bias, eps=eps), nothing, nothing]
    mean, variance = moments(x, [1])
    if running_mean is not None and running_var is not None:
        share: Any = _next_share(batches, mean) if momentum is None else momentum
        track((running_mean, running_var), (mean, _unbiased(variance, x.size // x.shape[1])), 1 - share)
    return [nn.batch_norm(x, mean, variance, weight, bias, eps=eps), mean, ops.rsqrt(variance + eps)]


@aten("_native_batch_norm_legit_functional")
def batch_norm_with_next_statistics(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    running = [ops.copy(running_mean), ops.copy(running_var)]  # so that no buffer is written
    results = batch_norm(x, weight, bias, momentum, eps, running[0], running[1], training)
    if training:
        mean, variance = moments(x, [1])
        now = mean, _unbiased(variance, x.size // x.shape[1])
        running = [blended(old, new, 1 - momentum) for old, new in zip(running, now)]
    return [*results, *running]


@aten("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Statistic | None,
    running_var: Statistic | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    learning: bool = False,
) -> Tensor:
    if not use_input_stats and not learning:
        return nn.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is not None and running_var is not None:
        mean, variance = (ops.mean(moment, 0) for moment in moments(x, [0, 1]))
        track((running_mean, running_var), (mean, _unbiased(variance, product(x.shape[2:]))), 1 - momentum)
    return nn.group_norm(x, int(x.shape[1]), weight, bias, eps)


@aten("_weight_norm", "_weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> list[Tensor]:
    """A dimension of -1 stands for none, and not for the last."""
    norms = linalg.vector_norm(*widened(v), axis=tuple(one for one in range(v.ndim) if one != dim), keepdims=True)
    return [v * (g / norms), norms]
