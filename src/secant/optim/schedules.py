"""Schedules: the learning rate as a function of the number of updates, which is computed inside the compiled step."""

from typing import Any

from secant.base.dtypes import float64
from secant.core.cells import Watched
from secant.ops.arguments import number_as
from secant.tensor import Tensor, wrap

__all__ = ["Schedule"]


class Schedule(Watched):
    """The base of the schedules. Pass one to an optimizer as `schedule=`. A subclass writes `rate`.

    >>> class Harmonic(sc.optim.Schedule):
    ...     def rate(self, lr, step):
    ...         return lr / (step + 2)
    >>> sc.optim.SGD(sc.ones(1), lr=1.0, schedule=Harmonic()).current_lr
    0.5
    """

    def rate(self, lr: Tensor, step: Tensor) -> Tensor:
        """The learning rate after `step` updates, given the optimizer's own. Both are float64 scalars."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """The tensors in which it remembers more than the step. They are saved with the optimizer's state."""
        return {}


def scheduled(schedule: Any, lr: Tensor, steps: Tensor) -> Tensor:
    """The rate that a Schedule gives, or a function from the step to a factor."""
    step = steps.astype(float64)
    if isinstance(schedule, Schedule):
        schedule.watch()
        return wrap(number_as(schedule.rate(lr, step), "the schedule's rate", float64))
    return lr * wrap(number_as(schedule(step), "the schedule's factor", float64))
