"""The optimisers of ai.onnx.preview.training. Each takes several tensors, listed kind by kind, and gives them so."""

from collections.abc import Callable, Sequence
from typing import Literal

from secant import ops
from secant.base.errors import ModelError
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.tensor import Tensor


def _each(update: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], kinds: int) -> list[Tensor]:
    count, left_over = divmod(len(tensors), kinds)
    if left_over:
        raise ModelError(f"each weight needs {kinds} inputs, but there are {len(tensors)}.")
    updated = [update(*tensors[number::count]) for number in range(count)]
    return [ops.astype(x, old.dtype) for kind in zip(*updated) for x, old in zip(kind, tensors)]


@onnx_op("ai.onnx.preview.training.Momentum", since=1, outputs=None)
def momentum(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + ops.where(step > 0, beta * gradient, gradient)
        return [x - rate * (velocity if mode == "standard" else gradient + alpha * velocity), velocity]

    return _each(update, tensors, 3)


@onnx_op("ai.onnx.preview.training.Adagrad", since=1, outputs=None)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return [x - rate / (1 + step * decay_factor) * gradient / (ops.sqrt(squares) + epsilon), squares]

    return _each(update, tensors, 3)


@onnx_op("ai.onnx.preview.training.Adam", since=1, outputs=None)
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    steps = ops.astype(step, rate.dtype)
    corrected = ops.where(step > 0, rate * ops.sqrt(1 - beta**steps) / (1 - alpha**steps), rate)

    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        mean, squares = alpha * mean + (1 - alpha) * gradient, beta * squares + (1 - beta) * gradient * gradient
        return [(1 - norm_coefficient_post) * (x - corrected * mean / (ops.sqrt(squares) + epsilon)), mean, squares]

    return _each(update, tensors, 4)
