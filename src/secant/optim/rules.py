"""The optimizers. Each is a rule of elementwise ops, which the compiler makes one pass over a weight and its state."""

import math
from collections.abc import Sequence
from typing import Any

from secant import ops
from secant.base.errors import ArgumentError
from secant.optim.optimizer import Optimizer
from secant.optim.settings import setting
from secant.tensor import Tensor

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "RMSprop"]

State = dict[str, Tensor]


def _moving_average(average: Tensor, new: Tensor, decay: float) -> Tensor:
    return decay * average + (1 - decay) * new


def _bias(decay: float, count: Tensor) -> Tensor:
    """The bias correction 1 - decay ** count of a moving average, computed without cancellation."""
    return -ops.expm1(count * math.log(decay)) if decay else ops.ones_like(count)


def _betas(owner: Optimizer, betas: Any) -> tuple[float, ...]:
    if not isinstance(betas, Sequence) or len(betas) != 2:
        raise ArgumentError(f"{type(owner).__name__}: betas must be two numbers, not {betas!r:.60}")
    return tuple(setting(owner, "each of betas", beta, below=1) for beta in betas)


class SGD(Optimizer):
    """Gradient descent, with momentum if that is not 0. `options` are those of every `Optimizer`.

    >>> w = sc.asarray([1.0])
    >>> opt = sc.optim.SGD(w, lr=0.25, momentum=0.5)
    >>> opt.step(sc.ones(1)), opt.step(sc.ones(1)), w
    (None, None, Tensor([0.375], dtype=float32))
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, weight_decay, **options)
        self.momentum, self.dampening = setting(self, "momentum", momentum), setting(self, "dampening", dampening)
        self.nesterov = nesterov
        if nesterov and (dampening or not momentum):
            raise ArgumentError("SGD: nesterov needs a momentum, such as 0.9, and no dampening.")

    def slots(self) -> dict[str, float]:
        return {"momentum_buffer": 0.0} if self.momentum else {}

    def factors(self, lr: Tensor, count: Tensor) -> Sequence[Tensor]:
        return lr, ops.where(count > 1, 1 - self.dampening, ops.ones_like(count))

    def update(self, weight: Tensor, gradient: Tensor, state: State, /, *factors: Tensor) -> Tensor:
        lr, undamped = factors
        if not self.momentum:
            return weight - lr * gradient
        push = undamped * gradient if self.dampening else gradient
        velocity = state["momentum_buffer"] = self.momentum * state["momentum_buffer"] + push
        return weight - lr * (gradient + self.momentum * velocity if self.nesterov else velocity)


class Adam(Optimizer):
    """Steps by the gradient's moving mean over the root of its moving mean square (Kingma and Ba, 2015).

    >>> w = sc.asarray([1.0, 1.0])
    >>> sc.optim.Adam(w, lr=0.5).step(sc.asarray([100.0, -0.5]))
    >>> w.round(4)
    Tensor([0.5, 1.5], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, weight_decay, **options)
        self.betas, self.eps, self.amsgrad = _betas(self, betas), setting(self, "eps", eps), amsgrad

    def slots(self) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0} | ({"max_exp_avg_sq": 0.0} if self.amsgrad else {})

    def factors(self, lr: Tensor, count: Tensor) -> Sequence[Tensor]:
        return lr / _bias(self.betas[0], count), ops.rsqrt(_bias(self.betas[1], count))

    def update(self, weight: Tensor, gradient: Tensor, state: State, /, *factors: Tensor) -> Tensor:
        step_size, correction = factors
        mean = state["exp_avg"] = _moving_average(state["exp_avg"], gradient, self.betas[0])
        square = state["exp_avg_sq"] = _moving_average(state["exp_avg_sq"], gradient * gradient, self.betas[1])
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = ops.maximum(state["max_exp_avg_sq"], square)
        return weight - step_size * mean / (ops.sqrt(square) * correction + self.eps)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, not through the gradient (Loshchilov and Hutter, 2019).

    >>> w = sc.asarray([1.0])
    >>> sc.optim.AdamW(w, lr=0.5, weight_decay=0.5).step(sc.zeros(1))
    >>> w
    Tensor([0.75], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, betas, eps, weight_decay, amsgrad, **options)

    def decayed(self, weight: Tensor, gradient: Tensor, lr: Tensor, decay: float) -> tuple[Tensor, Tensor]:
        return weight * (1 - lr * decay), gradient


class Adamax(Optimizer):
    """Adam with a decaying maximum of the gradient's magnitude in place of its root mean square.

    >>> w = sc.asarray([1.0])
    >>> sc.optim.Adamax(w, lr=0.5).step(sc.asarray([4.0]))
    >>> w.round(4)
    Tensor([0.5], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, weight_decay, **options)
        self.betas, self.eps = _betas(self, betas), setting(self, "eps", eps)

    def slots(self) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_inf": 0.0}

    def factors(self, lr: Tensor, count: Tensor) -> Sequence[Tensor]:
        return [lr / _bias(self.betas[0], count)]

    def update(self, weight: Tensor, gradient: Tensor, state: State, /, *factors: Tensor) -> Tensor:
        (step_size,) = factors
        mean = state["exp_avg"] = _moving_average(state["exp_avg"], gradient, self.betas[0])
        peak = state["exp_inf"] = ops.maximum(self.betas[1] * state["exp_inf"], abs(gradient) + self.eps)
        return weight - step_size * mean / peak


class RMSprop(Optimizer):
    """Steps by the gradient over the root of its moving mean square, or if `centered` of its moving variance.

    >>> w = sc.asarray([1.0])
    >>> sc.optim.RMSprop(w).step(sc.asarray([4.0]))
    >>> w.round(4)
    Tensor([0.9], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, weight_decay, **options)
        self.alpha, self.eps = setting(self, "alpha", alpha, below=1), setting(self, "eps", eps)
        self.momentum, self.centered = setting(self, "momentum", momentum), centered

    def slots(self) -> dict[str, float]:
        wanted = {"square_avg": True, "grad_avg": self.centered, "momentum_buffer": self.momentum}
        return {name: 0.0 for name, is_wanted in wanted.items() if is_wanted}

    def update(self, weight: Tensor, gradient: Tensor, state: State, /, *factors: Tensor) -> Tensor:
        (lr,) = factors
        square = state["square_avg"] = _moving_average(state["square_avg"], gradient * gradient, self.alpha)
        if self.centered:
            mean = state["grad_avg"] = _moving_average(state["grad_avg"], gradient, self.alpha)
            square = ops.maximum(square - mean * mean, 0)  # rounding can make a tiny variance negative
        change = gradient / (ops.sqrt(square) + self.eps)
        if self.momentum:
            change = state["momentum_buffer"] = self.momentum * state["momentum_buffer"] + change
        return weight - lr * change


class Adagrad(Optimizer):
    """Steps by the gradient over the root of the sum of all its squares so far (Duchi, Hazan and Singer, 2011).

    >>> w = sc.asarray([1.0])
    >>> sc.optim.Adagrad(w, lr=0.5).step(sc.asarray([4.0]))
    >>> w
    Tensor([0.5], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, weight_decay, **options)
        self.lr_decay, self.eps = setting(self, "lr_decay", lr_decay), setting(self, "eps", eps)
        self.initial_accumulator_value = setting(self, "initial_accumulator_value", initial_accumulator_value)

    def slots(self) -> dict[str, float]:
        return {"sum": self.initial_accumulator_value}

    def factors(self, lr: Tensor, count: Tensor) -> Sequence[Tensor]:
        return [lr / (1 + (count - 1) * self.lr_decay)]

    def update(self, weight: Tensor, gradient: Tensor, state: State, /, *factors: Tensor) -> Tensor:
        (step_size,) = factors
        total = state["sum"] = state["sum"] + gradient * gradient
        return weight - step_size * gradient / (ops.sqrt(total) + self.eps)


class Adadelta(Optimizer):
    """Scales the gradient by the size of recent steps over the size of recent gradients (Zeiler, 2012).

    >>> w = sc.asarray([1.0])
    >>> sc.optim.Adadelta(w).step(sc.asarray([4.0]))
    >>> w.round(4)
    Tensor([0.9968], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(weights, lr, weight_decay, **options)
        self.rho, self.eps = setting(self, "rho", rho, below=1), setting(self, "eps", eps)

    def slots(self) -> dict[str, float]:
        return {"square_avg": 0.0, "acc_delta": 0.0}

    def update(self, weight: Tensor, gradient: Tensor, state: State, /, *factors: Tensor) -> Tensor:
        (lr,) = factors
        square = state["square_avg"] = _moving_average(state["square_avg"], gradient * gradient, self.rho)
        change = ops.sqrt((state["acc_delta"] + self.eps) / (square + self.eps)) * gradient
        state["acc_delta"] = _moving_average(state["acc_delta"], change * change, self.rho)
        return weight - lr * change
