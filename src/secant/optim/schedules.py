"""Schedules: the learning rate as a function of the number of updates, which is computed inside the compiled step."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, SupportsFloat

import numpy as np

from secant import ops
from secant.base.dtypes import float64
from secant.base.errors import ArgumentError, DTypeError
from secant.core.cells import Watched, assign_all
from secant.core.primitive import Primitive
from secant.core.registry import kernels
from secant.core.value import constant
from secant.ops._support.arguments import as_choice, listed, number_as
from secant.ops._support.conversion import TensorLike
from secant.optim.settings import setting, whole
from secant.tensor import Tensor, host_cell, wrap

__all__ = [
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "Schedule",
    "SequentialLR",
    "StepLR",
    "Warmup",
]


class Schedule(Watched):
    """The base of the schedules. Pass one to an optimizer as `schedule=`. A subclass writes `rate`.

    >>> class Harmonic(sc.optim.Schedule):
    ...     def rate(self, lr, step):
    ...         return lr / (step + 2)
    >>> sc.optim.SGD(sc.ones(1), lr=1.0, schedule=Harmonic()).current_lr
    0.5
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if cls.__module__ == __name__ and hasattr(arguments[0] if arguments else keywords.get("optimizer"), "lr"):
            name = cls.__name__
            raise DTypeError(
                f"{name} takes no optimizer. Give the schedule to the optimizer: Adam(model, lr, schedule={name}(...))."
            )
        return super().__new__(cls)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        """The learning rate after `step` updates, given the optimizer's own. Both are float64 scalars."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """The tensors in which it remembers more than the step. They are saved with the optimizer's state."""
        return {}


def scheduled(schedule: Any, lr: Tensor, step: Tensor) -> Tensor:
    """The rate that a Schedule gives, or a function from the step to a factor. None leaves the rate as it is."""
    if isinstance(schedule, Schedule):
        schedule.watch()
        return wrap(number_as(schedule.rate(lr, step), "the schedule's rate", float64))
    return lr if schedule is None else lr * wrap(number_as(schedule(step), "the schedule's factor", float64))


def checked_schedule(schedule: Any) -> Any:
    if isinstance(schedule, type) or not (schedule is None or isinstance(schedule, Schedule) or callable(schedule)):
        raise DTypeError(
            f"a schedule must be one such as sc.optim.StepLR(100), or a function of the step, not {schedule!r:.60}"
        )
    return schedule


def state_of(schedule: Any, prefix: str) -> dict[str, Tensor]:
    return {prefix + name: cell for name, cell in schedule.state().items()} if isinstance(schedule, Schedule) else {}


def _cosine(start: TensorLike, end: TensorLike, progress: Tensor) -> Tensor:
    """Half a cosine wave from `start` to `end`, where it stays."""
    return (1 + ops.cos(math.pi * ops.minimum(progress, 1))) / 2 * (start - end) + end


class LambdaLR(Schedule):
    """Multiplies the rate by `lr_lambda(updates)`. It gets a Python int, so it may branch and use `math`, and it runs
    on the host before each update. A function of a tensor, passed as `schedule=` itself, is compiled instead.

    >>> sc.optim.SGD(sc.ones(1), lr=1.0, schedule=sc.optim.LambdaLR(lambda n: 0.5 if n < 10 else 1)).current_lr
    0.5
    """

    def __init__(self, lr_lambda: Callable[[int], float]) -> None:
        if not callable(lr_lambda):
            raise DTypeError(f"LambdaLR: lr_lambda must be a function of the update's number, not {lr_lambda!r:.60}.")
        self.lr_lambda = lr_lambda

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        return lr * wrap(python_factor(step.value, function=self.lr_lambda))


# An effect, so that it is called each time: the function may read variables that change.
python_factor = Primitive("python_factor", lambda step, function: step, family="host", effect=True)


@kernels.register(("reference", "python_factor"))
def _python_factor(step: Any, function: Callable[[int], Any]) -> np.ndarray:
    factor = function(int(step))
    if not isinstance(factor, SupportsFloat) or not math.isfinite(factor):
        raise ArgumentError(f"LambdaLR: the function gave {factor!r:.60} for update {int(step)}, not a finite number.")
    return np.array(float(factor), float64)


class StepLR(Schedule):
    """Multiplies the rate by `gamma` after every `step_size` updates."""

    def __init__(self, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = whole(self, "step_size", step_size), setting(self, "gamma", gamma)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        return lr * self.gamma ** (step // self.step_size)


class MultiStepLR(Schedule):
    """Multiplies the rate by `gamma` at each of these numbers of updates."""

    def __init__(self, milestones: Sequence[int], gamma: float = 0.1) -> None:
        self.milestones = [whole(self, "each milestone", milestone, 0) for milestone in listed(milestones)]
        self.gamma = setting(self, "gamma", gamma)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        for milestone in self.milestones:
            lr = ops.where(step >= milestone, lr * self.gamma, lr)
        return lr


class ExponentialLR(Schedule):
    """Multiplies the rate by `gamma` after every update."""

    def __init__(self, gamma: float) -> None:
        self.gamma = setting(self, "gamma", gamma)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        return lr * self.gamma**step


class LinearLR(Schedule):
    """Moves a factor on the rate from `start_factor` to `end_factor` in `total_iters` updates."""

    def __init__(self, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5) -> None:
        self.start_factor = setting(self, "start_factor", start_factor)
        self.end_factor = setting(self, "end_factor", end_factor)
        self.total_iters = whole(self, "total_iters", total_iters)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        progress = ops.minimum(step / self.total_iters, 1)
        return lr * (self.start_factor * (1 - progress) + self.end_factor * progress)


class PolynomialLR(Schedule):
    """Takes the rate to 0 in `total_iters` updates, as the remaining fraction to this power."""

    def __init__(self, total_iters: int = 5, power: float = 1.0) -> None:
        self.total_iters, self.power = whole(self, "total_iters", total_iters), setting(self, "power", power)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        return lr * ops.maximum(1 - step / self.total_iters, 0) ** self.power


class CosineAnnealingLR(Schedule):
    """Takes the rate along half a cosine wave to `eta_min` in `T_max` updates, and keeps it there."""

    def __init__(self, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = whole(self, "T_max", T_max), setting(self, "eta_min", eta_min)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        return _cosine(lr, self.eta_min, step / self.T_max)


class CosineAnnealingWarmRestarts(Schedule):
    """`CosineAnnealingLR` again and again. The first cycle takes `T_0` updates, and each next `T_mult` times more."""

    def __init__(self, T_0: int, T_mult: int = 1, eta_min: float = 0.0) -> None:
        self.T_0, self.T_mult = whole(self, "T_0", T_0), whole(self, "T_mult", T_mult)
        self.eta_min = setting(self, "eta_min", eta_min)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        if self.T_mult == 1:
            return _cosine(lr, self.eta_min, step % self.T_0 / self.T_0)
        # The extra half step stops the logarithm's rounding from assigning a restart to the previous cycle.
        restarts = ops.floor(ops.log((step + 0.5) / self.T_0 * (self.T_mult - 1) + 1) / math.log(self.T_mult))
        length = ops.round(self.T_0 * self.T_mult**restarts)
        return _cosine(lr, self.eta_min, (step - (length - self.T_0) / (self.T_mult - 1)) / length)


class OneCycleLR(Schedule):
    """Rises from lr / div_factor to the optimizer's lr, then falls to its start over `final_div_factor`, by cosines.

    The rise takes the fraction `pct_start` of the updates. The momentum is not cycled.
    """

    def __init__(
        self, total_steps: int, pct_start: float = 0.3, div_factor: float = 25.0, final_div_factor: float = 1e4
    ) -> None:
        self.total_steps = whole(self, "total_steps", total_steps)
        self.pct_start = setting(self, "pct_start", pct_start, below=1)
        self.div_factor = setting(self, "div_factor", div_factor, positive=True)
        self.final_div_factor = setting(self, "final_div_factor", final_div_factor, positive=True)

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        peak, first = self.pct_start * self.total_steps - 1, lr / self.div_factor
        falling = _cosine(lr, first / self.final_div_factor, (step - peak) / (self.total_steps - 1 - peak))
        return ops.where(step < peak, _cosine(first, lr, step / peak), falling)


class SequentialLR(Schedule):
    """One schedule after another. Each after the first starts at its milestone, and counts its updates from there."""

    def __init__(self, schedules: Sequence[Any], milestones: Sequence[int]) -> None:
        if not isinstance(schedules, Iterable):
            raise DTypeError(f"SequentialLR: schedules must be a list, not {schedules!r:.60}")
        self.schedules = list(map(checked_schedule, schedules))
        self.milestones = [whole(self, "each milestone", milestone, 0) for milestone in listed(milestones)]
        if len(self.milestones) != len(self.schedules) - 1 or self.milestones != sorted(self.milestones):
            raise ArgumentError("SequentialLR: milestones must rise, with one for each schedule after the first.")

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        rate = scheduled(self.schedules[0], lr, step)
        for schedule, start in zip(self.schedules[1:], self.milestones):
            rate = ops.where(step >= start, scheduled(schedule, lr, ops.maximum(step - start, 0)), rate)
        return rate

    def state(self) -> dict[str, Tensor]:
        return {name: cell for i, inner in enumerate(self.schedules) for name, cell in state_of(inner, f"{i}/").items()}

    def step(self, metric: TensorLike) -> None:
        """Report a metric to the schedules inside that wait for a plateau."""
        for inner in plateaus_in(self):
            inner.step(metric)


class Warmup(SequentialLR):
    """Raises the rate in a straight line, to reach it with update number `steps`. Then another schedule may start.

    >>> schedule = sc.optim.Warmup(4, then=sc.optim.CosineAnnealingLR(96))
    >>> sc.optim.SGD(sc.ones(1), lr=1.0, schedule=schedule).current_lr
    0.25
    """

    def __init__(self, steps: int, then: Any = None) -> None:
        steps = whole(self, "steps", steps, 0)
        super().__init__([LinearLR(1 / max(steps, 1), 1.0, max(steps - 1, 1)), then], [steps])


class ReduceLROnPlateau(Schedule):
    """Multiplies the rate by `factor` when a metric has not improved in more than `patience` calls of `step`.

    To count, an improvement must exceed the fraction `threshold` of the best value. With `mode="max"`, more is better.
    `sc.fit` reports `monitor`, a name in its history: by default the loss, or with "max" the only metric.

    >>> opt = sc.optim.SGD(sc.ones(1), lr=1.0, schedule=sc.optim.ReduceLROnPlateau(factor=0.5, patience=0))
    >>> opt.schedule.step(3.0), opt.schedule.step(3.0), opt.current_lr
    (None, None, 0.5)
    """

    def __init__(
        self,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        cooldown: int = 0,
        min_lr: float = 0.0,
        monitor: str | None = None,
    ) -> None:
        self.mode = as_choice(mode, "ReduceLROnPlateau: mode", ("min", "max"))
        self.factor, self.patience = setting(self, "factor", factor, below=1), whole(self, "patience", patience, 0)
        self.threshold, self.min_lr = setting(self, "threshold", threshold), setting(self, "min_lr", min_lr)
        self.cooldown, self.monitor = whole(self, "cooldown", cooldown, 0), monitor
        first = {"scale": 1.0, "best": math.inf, "waited": 0.0, "cooling": 0.0}
        self._cells = {name: host_cell(np.array(number, float64)) for name, number in first.items()}

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        return ops.maximum(lr * self._cells["scale"], ops.minimum(lr, self.min_lr))

    def state(self) -> dict[str, Tensor]:
        return self._cells

    def step(self, metric: TensorLike) -> None:
        """Report the metric, usually the validation metric once an epoch."""
        scale, best, waited, cooling = map(float, self._cells.values())
        if not isinstance(metric, SupportsFloat):
            raise DTypeError(f"ReduceLROnPlateau.step: metric must be a number, not {type(metric).__name__}.")
        loss = float(metric) if self.mode == "min" else -float(metric)
        is_better = loss < (best - self.threshold * abs(best) if math.isfinite(best) else best)
        best, waited = (loss, 0.0) if is_better else (best, waited + 1)
        if cooling:
            waited, cooling = 0.0, cooling - 1
        if waited > self.patience:
            scale, waited, cooling = scale * self.factor, 0.0, self.cooldown
        assign_all(list(self._cells.values()), [constant(x, float64) for x in (scale, best, waited, cooling)])


def plateaus_in(schedule: Any) -> list[ReduceLROnPlateau]:
    """The parts of a schedule that wait for a metric, each once."""
    if isinstance(schedule, SequentialLR):
        return list(dict.fromkeys(part for inner in schedule.schedules for part in plateaus_in(inner)))
    return [schedule] if isinstance(schedule, ReduceLROnPlateau) else []
