"""Losses. Those of `nn` take the same arguments, but name the reduction that ATen numbers."""

import functools
from collections.abc import Callable
from typing import Any

from secant import nn
from secant.interop.formats.pytorch.ops.common import aten
from secant.tensor import Tensor

REDUCTIONS = ("none", "mean", "sum")

# These ops round their operands to the recorded dtype, which autocast makes float32.
loss = functools.partial(aten, autocasts=True)


def _of_pairs(function: Callable[..., Tensor], x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return function(x, target, reduction=REDUCTIONS[reduction])


for _name in ("mse_loss", "l1_loss", "soft_margin_loss"):
    loss(_name)(functools.partial(_of_pairs, getattr(nn, _name)))


@loss("cross_entropy_loss")
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return nn.cross_entropy(
        x, target, weight, ignore_index=ignore_index, reduction=REDUCTIONS[reduction], label_smoothing=label_smoothing
    )


@loss("nll_loss", "nll_loss2d", "nll_loss_nd")
def nll_loss(x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignore_index: int = -100) -> Tensor:
    return nn.nll_loss(x, target, weight, ignore_index=ignore_index, reduction=REDUCTIONS[reduction])


@loss("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1) -> Tensor:
    return nn.binary_cross_entropy(x, target, weight, reduction=REDUCTIONS[reduction])


@loss("binary_cross_entropy_with_logits")
def with_logits(x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1) -> Tensor:
    return nn.binary_cross_entropy_with_logits(
        x, target, weight, reduction=REDUCTIONS[reduction], pos_weight=pos_weight
    )


@loss("smooth_l1_loss")
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Tensor:
    return nn.smooth_l1_loss(x, target, reduction=REDUCTIONS[reduction], beta=beta)


@loss("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    return nn.huber_loss(x, target, reduction=REDUCTIONS[reduction], delta=delta)


@loss("kl_div")
def kl_div(x: Tensor, target: Tensor, reduction: int = 1, log_target: bool = False) -> Tensor:
    return nn.kl_div(x, target, reduction=REDUCTIONS[reduction], log_target=log_target)


@loss("hinge_embedding_loss")
def hinge_embedding_loss(x: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Tensor:
    return nn.hinge_embedding_loss(x, target, margin, reduction=REDUCTIONS[reduction])


def _with_margin(
    function: Callable[..., Tensor],
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    reduction: int = 1,
) -> Tensor:
    return function(input1, input2, target, margin, reduction=REDUCTIONS[reduction])


for _name in ("margin_ranking_loss", "cosine_embedding_loss"):
    loss(_name)(functools.partial(_with_margin, getattr(nn, _name)))


@loss("triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Tensor:
    return nn.triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, reduction=REDUCTIONS[reduction])


@loss("poisson_nll_loss")
def poisson_nll_loss(x: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int) -> Tensor:
    return nn.poisson_nll_loss(x, target, log_input, full, eps=eps, reduction=REDUCTIONS[reduction])


@loss("ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    return nn.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, REDUCTIONS[reduction], zero_infinity)
