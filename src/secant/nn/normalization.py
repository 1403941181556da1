"""Normalization."""

import numpy as np

from secant.base.dtypes import FLOATS
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, hints, must_equal, must_reach, product
from secant.composites.activations import nn_composite
from secant.composites.norms import standardize
from secant.composites.precision import wide_dtype, widened
from secant.core.value import Value
from secant.nn.checks import has_shape, named_in_errors
from secant.nn.spatial import per_axis
from secant.ops._support.arguments import ShapeLike, as_shape, number_as, possible, promoted_if_given
from secant.ops._support.borders import padded
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import averaged
from secant.primitives.convolution import windows
from secant.primitives.elementwise import pow, rsqrt
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["batch_norm", "group_norm", "layer_norm", "local_response_norm", "rms_norm"]


@op(method=False)
def layer_norm(
    x: TensorLike, normalized_shape: ShapeLike, weight: TensorLike = None, bias: TensorLike = None, eps: float = 1e-5
) -> Tensor:
    """x with a mean of 0 and a variance of 1 over its last axes, whose sizes are given, then scaled and shifted.

    >>> print(f"{sc.nn.layer_norm([1.0, 2.0, 3.0], 3)[2]:.4f}")
    1.2247
    """
    value, axes, learnt = _over_last_axes(x, normalized_shape, weight=weight, bias=bias)
    return wrap(_layer_norm(value, _epsilon(eps, value), *learnt.values(), axes=axes, affine=tuple(learnt)))


@nn_composite
def _layer_norm(x: Value, eps: Value, *learnt: Value, axes: tuple[int, ...], affine: tuple[str, ...]) -> Value:
    """`affine` names the operands after `eps`: "weight", "bias", both or neither."""
    standard = standardize(widened(x), eps, axes=axes, centres=True)
    return _scaled_and_shifted(standard, dict(zip(affine, learnt))).astype(x.dtype)


@op(method=False)
def batch_norm(
    x: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    weight: TensorLike = None,
    bias: TensorLike = None,
    *,  # PyTorch has `training` in this place
    eps: float = 1e-5,
) -> Tensor:
    """Each channel (axis 1) of x standardised by the statistics given, then scaled and shifted, as in inference.

    >>> sc.nn.batch_norm([[3.0, 3.0]], [1.0, 2.0], [4.0, 1.0], eps=0)
    Tensor([[1., 1.]], dtype=float32)
    """
    required = {"x": x, "running_mean": running_mean, "running_var": running_var}
    values = promoted_if_given(required, {"weight": weight, "bias": bias}, FLOATS)
    value = values.pop("x")
    if value.ndim < 2:
        raise ShapeError(f"x must be (batch, channels, …), but has the shape {hints(value.shape)}.")
    channel = _each_of_shape(values, value.shape[1:2], "one number a channel")
    return wrap(_batch_norm(value, _epsilon(eps, value), *channel.values(), affine=tuple(channel)[2:]))


@nn_composite
def _batch_norm(x: Value, eps: Value, mean: Value, variance: Value, *learnt: Value, affine: tuple[str, ...]) -> Value:
    # The work on each channel comes first, so that it can be done once, and x costs one multiply and one add.
    channel = dict(zip(affine, map(widened, learnt)))
    scale = rsqrt(widened(variance) + eps)
    scale = scale * channel["weight"] if "weight" in channel else scale
    offset = widened(mean) * scale
    shift = channel["bias"] - offset if "bias" in channel else -offset
    shape = (x.shape[1], *(1,) * (x.ndim - 2))
    return (widened(x) * reshape_to(scale, shape) + reshape_to(shift, shape)).astype(x.dtype)


@op(method=False)
def local_response_norm(x: TensorLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """x / (k + alpha * m) ** beta, where m is the mean square of `size` neighbouring channels (axis 1).

    Channels past the ends count as zeros, and an even size reaches further back than forward.

    >>> sc.nn.local_response_norm([[3.0, 4.0]], 3, alpha=3, beta=0.5, k=0)
    Tensor([[0.6, 0.8]], dtype=float32)
    """
    (value,), size = promoted({"x": x}, FLOATS), per_axis(size, 1, "size")[0]
    if value.ndim < 2:
        raise ShapeError(f"x must be (batch, channels, …), but has the shape {hints(value.shape)}.")
    if not must_reach(value.shape[1], 1):
        return wrap(value)
    wide = widened(value)
    lines = reshape_to(wide * wide, (*value.shape[:2], product(value.shape[2:])))
    possible((lines.shape[0], lines.shape[1] + size, size, lines.shape[2]))
    lines = padded(lines, ((0, 0), (size // 2, (size - 1) // 2), (0, 0)), wide.like(0))
    means = reshape_to(averaged(windows(lines, window=(size,), strides=(1,), dilations=(1,)), (2,)), value.shape)
    base = number_as(k, "k", wide.dtype) + number_as(alpha, "alpha", wide.dtype) * means
    return wrap((wide * pow(base, -number_as(beta, "beta", wide.dtype))).astype(value.dtype))


@op(method=False)
def rms_norm(x: TensorLike, normalized_shape: ShapeLike, weight: TensorLike = None, eps: float | None = None) -> Tensor:
    """x over the root of its mean square over its last axes, whose sizes are given, then scaled.

    By default `eps` is the rounding error of the dtype in which that is computed, float32 at least.

    >>> sc.nn.rms_norm([3.0, -3.0], 2, eps=0).round(4)
    Tensor([ 1., -1.], dtype=float32)
    """
    value, axes, learnt = _over_last_axes(x, normalized_shape, weight=weight)
    eps = float(np.finfo(wide_dtype(value.dtype)).eps) if eps is None else eps
    return wrap(_rms_norm(value, _epsilon(eps, value), *learnt.values(), axes=axes))


@nn_composite
def _rms_norm(x: Value, eps: Value, *weight: Value, axes: tuple[int, ...]) -> Value:
    scaled = standardize(widened(x), eps, axes=axes, centres=False)
    return _scaled_and_shifted(scaled, dict(zip(["weight"], weight))).astype(x.dtype)


@named_in_errors
def group_norm(
    x: TensorLike, num_groups: int, weight: TensorLike = None, bias: TensorLike = None, eps: float = 1e-5
) -> Tensor:
    """Each example of x (batch, channels, …) standardised over each group of channels, then scaled and shifted.

    >>> sc.nn.group_norm([[1.0, 3.0, 10.0, 30.0]], 2, eps=0).round(4)
    Tensor([[-1.,  1., -1.,  1.]], dtype=float32)
    """
    values = promoted_if_given({"x": x}, {"weight": weight, "bias": bias}, FLOATS)
    value, groups = values.pop("x"), per_axis(num_groups, 1, "num_groups")[0]
    if value.ndim < 2 or not must_equal(value.shape[1] % groups, 0):
        raise ShapeError(
            f"x {hints(value.shape)} must be (batch, channels, …), with channels for {groups} equal groups."
        )
    learnt = _each_of_shape(values, value.shape[1:2], "one number a channel")
    learnt = {name: reshape_to(item, (*item.shape, *(1,) * (value.ndim - 2))) for name, item in learnt.items()}
    rows = reshape_to(widened(value), (value.shape[0], groups, value.shape[1] // groups * product(value.shape[2:])))
    result = reshape_to(standardize(rows, _epsilon(eps, value), axes=(2,), centres=True), value.shape)
    return wrap(_scaled_and_shifted(result, learnt).astype(value.dtype))


def _over_last_axes(
    x: TensorLike, normalized_shape: ShapeLike, **learnt: TensorLike
) -> tuple[Value, tuple[int, ...], dict[str, Value]]:
    values = promoted_if_given({"x": x}, learnt, FLOATS)
    value, shape = values.pop("x"), as_shape(normalized_shape, "normalized_shape")
    if not shape or not has_shape(value, (*value.shape[: -len(shape)], *shape)):
        raise ShapeError(f"normalized_shape {hints(shape)} must be the last sizes of x {hints(value.shape)}.")
    return value, tuple(range(value.ndim - len(shape), value.ndim)), _each_of_shape(values, shape, "normalized_shape")


def _epsilon(eps: float, x: Value) -> Value:
    return number_as(eps, "eps", wide_dtype(x.dtype))


def _scaled_and_shifted(x: Value, learnt: dict[str, Value]) -> Value:
    x = x * widened(learnt["weight"]) if "weight" in learnt else x
    return x + widened(learnt["bias"]) if "bias" in learnt else x


def _each_of_shape(values: dict[str, Value], shape: Shape, why: str) -> dict[str, Value]:
    for name, value in values.items():
        if not has_shape(value, shape):
            raise ShapeError(f"{name} must have the shape {hints(shape)} ({why}), not {hints(value.shape)}.")
    return values
