"""Regression losses."""

import math

from secant import ops
from secant.base.errors import ArgumentError
from secant.nn.checks import has_shape, named_in_errors
from secant.nn.losses.common import paired, reduced, weighted, wide
from secant.ops._support.conversion import TensorLike
from secant.primitives.indexing import require
from secant.tensor import Tensor
from secant.transforms.derivatives import stop_gradient

__all__ = ["gaussian_nll_loss", "huber_loss", "l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss"]


def _error(x: TensorLike, target: TensorLike) -> Tensor:
    output, wanted = paired(x=x, target=target)
    return output - wanted


@named_in_errors
def mse_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared difference.

    >>> sc.nn.mse_loss([1.0, 2.0], [1.0, 4.0])
    Tensor(2., dtype=float32)
    """
    return reduced(ops.square(_error(x, target)), reduction)


@named_in_errors
def l1_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute difference.

    >>> sc.nn.l1_loss([1.0, 2.0], [1.0, 4.0])
    Tensor(1., dtype=float32)
    """
    return reduced(abs(_error(x, target)), reduction)


@named_in_errors
def huber_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond.

    >>> sc.nn.huber_loss([1.0, 5.0], [0.0, 0.0], reduction="none", delta=2)
    Tensor([0.5, 8. ], dtype=float32)
    """
    if not delta > 0:
        raise ArgumentError(f"the width of the squared part must be more than 0, not {delta}.")
    error = _error(x, target)
    return reduced(ops.where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta)), reduction)


@named_in_errors
def smooth_l1_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute difference, with a parabola in place of its kink up to `beta`.

    >>> sc.nn.smooth_l1_loss([1.0, 5.0], [0.0, 0.0], reduction="none", beta=2)
    Tensor([0.25, 4.  ], dtype=float32)
    """
    if not beta:
        return l1_loss(x, target, reduction=reduction)
    return huber_loss(x, target, reduction=reduction, delta=beta) / beta


@named_in_errors
def poisson_nll_loss(
    x: TensorLike,
    target: TensorLike,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts whose mean is exp(x), or x itself unless `log_input`.

    `full` adds Stirling's formula for the term that does not depend on x.

    >>> sc.nn.poisson_nll_loss([0.0], [3])
    Tensor(1., dtype=float32)
    """
    output, counts = paired(x=x, target=target)
    losses = ops.exp(output) - counts * output if log_input else output - counts * ops.log(output + eps)
    if full:
        stirling = counts * ops.log(counts) - counts + 0.5 * ops.log(2 * math.pi * counts)
        losses = losses + ops.where(counts > 1, stirling, 0)
    return reduced(losses, reduction)


@named_in_errors
def gaussian_nll_loss(
    x: TensorLike,
    target: TensorLike,
    var: TensorLike,
    *,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of a target whose mean is x and whose variance is `var`, or `eps` if that is more.

    `var` may lack the last axis. `full` adds the constant term.

    >>> sc.nn.gaussian_nll_loss([0.0], [2.0], [1.0])
    Tensor(2., dtype=float32)
    """
    error = _error(x, target)
    variance = wide(var, "var", error)
    if variance.ndim and has_shape(variance, error.shape[:-1]):
        variance = variance[..., None]
    require((~(variance < 0)).value, "var must not be negative.", "gaussian_nll_loss")
    variance = variance + stop_gradient(ops.maximum(eps - variance, 0))  # a variance that is too small can still grow
    losses = 0.5 * (ops.log(variance) + weighted(error * error, 1 / variance, "var"))
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
