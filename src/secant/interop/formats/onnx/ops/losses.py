"""Losses over classes, which lie along axis 1."""

from typing import Literal

from secant import ops
from secant.base import dtypes
from secant.interop.formats.onnx.ops.activations import log_softmax
from secant.interop.formats.onnx.ops.common import from_zero, in_float32, onnx_op
from secant.tensor import Tensor

Reduction = Literal["none", "sum", "mean"]


@onnx_op("NegativeLogLikelihoodLoss", since=12)
@in_float32
def negative_log_likelihood(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    counts = ops.ones_like(target, dtype=dtypes.bool_) if ignore_index is None else target != ignore_index
    classes = from_zero(ops.where(counts, target, 0), x.shape[1], "target", axis=1)
    shares = ops.astype(counts if weight is None else ops.where(counts, weight[classes], 0), x.dtype)
    losses = ops.where(counts, -ops.take_along_axis(x, classes[:, None], axis=1)[:, 0] * shares, 0)
    if reduction == "none":
        return losses
    return ops.sum(losses) if reduction == "sum" else ops.sum(losses) / ops.sum(shares)


@onnx_op("SoftmaxCrossEntropyLoss", since=12, outputs=2)
@in_float32
def softmax_cross_entropy(
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> list[Tensor]:
    logs = log_softmax(scores, 1)
    return [negative_log_likelihood(logs, target, weight, ignore_index=ignore_index, reduction=reduction), logs]
