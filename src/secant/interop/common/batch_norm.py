"""Batch norm's statistics in training, for every format."""

from collections.abc import Iterable

from secant import ops
from secant.base import dtypes
from secant.tensor import Buffer, Tensor
from secant.transforms.derivatives import stop_gradient


def moments(x: Tensor, kept: Iterable[int], mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The mean and the variance over all axes but `kept`, of the elements that `mask` lets through."""
    wide, over = ops.astype(x, dtypes.promote(x.dtype, dtypes.float32)), tuple(sorted({*range(x.ndim)} - {*kept}))
    if mask is None:
        return ops.mean(wide, axis=over), ops.var(wide, axis=over)
    live = ops.astype(ops.broadcast_to(mask, x.shape), wide.dtype)
    share = live / ops.maximum(ops.sum(live, axis=over, keepdims=True), 1)
    mean = ops.sum(wide * share, axis=over, keepdims=True)
    return ops.squeeze(mean, axis=over), ops.sum(ops.square(wide - mean) * share, axis=over)


def blended(running: Tensor, now: Tensor, momentum: float) -> Tensor:
    """The next value of a running statistic, which keeps the share `momentum` of the last."""
    return ops.astype(running * momentum + ops.reshape(now, running.shape) * (1 - momentum), running.dtype)


def track(running: Iterable[Tensor], now: Iterable[Tensor], momentum: float) -> None:
    """Move the running statistics towards those of this batch. One that the graph computes has nowhere to be kept."""
    for cell, statistic in zip(running, now, strict=True):
        if isinstance(cell, Buffer):
            cell[...] = blended(cell, stop_gradient(statistic), momentum)
