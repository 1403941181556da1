"""L-BFGS (Nocedal and Wright, Numerical Optimization, chapters 3 and 7), for smooth losses of a whole data set."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from secant import ops
from secant.base.errors import ArgumentError, named_by_default
from secant.core.cells import assign_all
from secant.nn.module import require_state
from secant.ops._support.arguments import as_choice
from secant.optim.naming import distinct_weights, matched, named_weights, prepare_for_training, trains
from secant.optim.settings import setting, whole
from secant.optim.state import working_dtype
from secant.tensor import Tensor

DECREASE, CURVATURE = 1e-4, 0.9  # the constants of Wolfe's two conditions
MOST_TRIALS = 25  # of a line search
LEAST_CURVATURE = 1e-10  # a move with less is not remembered

Closure = Callable[[], tuple[Any, Any]]


class Point(NamedTuple):
    weights: Tensor  # all of them, as one vector
    loss: float
    gradient: Tensor


class LBFGS:
    """A quasi-Newton method that remembers its last `history_size` moves. It evaluates the loss itself, so `step` takes
    a function, and neither `jit` nor `sc.fit` can run it. With `line_search_fn="strong_wolfe"` it needs no tuned `lr`.

    >>> w = sc.asarray([0.0, 0.0])
    >>> loss = lambda w: (1 - w[0]) ** 2 + 10 * (w[1] - w[0] ** 2) ** 2
    >>> _ = sc.optim.LBFGS(w, line_search_fn="strong_wolfe").step(lambda: sc.value_and_grad(loss)(w))
    >>> w.round(2)
    Tensor([1., 1.], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        self.weights, self.lr, self.max_iter = weights, setting(self, "lr", lr), whole(self, "max_iter", max_iter)
        self.max_eval = self.max_iter * 5 // 4 if max_eval is None else whole(self, "max_eval", max_eval)
        self.tolerance_grad = setting(self, "tolerance_grad", tolerance_grad)
        self.tolerance_change = setting(self, "tolerance_change", tolerance_change)
        self._history: deque[tuple[Tensor, Tensor]] = deque(maxlen=whole(self, "history_size", history_size))
        self._last: tuple[Tensor, Tensor] | None = None  # the last move, and the gradient before it
        self._evaluations = 0
        with named_by_default("LBFGS"):
            self.line_search_fn = line_search_fn and as_choice(line_search_fn, "line_search_fn", ["strong_wolfe"])
            prepare_for_training(weights)
            if not self._training():
                raise ArgumentError("there are no weights to train. A Module's weights must be sc.nn.Parameter.")

    def step(self, closure: Closure) -> float:
        """Make up to `max_iter` moves, and return the loss before them. `closure()` gives (loss, gradients) for the
        weights as they are."""
        with named_by_default("LBFGS"):
            self._evaluations = 0
            first = here = self._evaluated(closure, _joined(list(self._training().values())))
            if self._last and self._last[0].shape != here.weights.shape:  # weights were frozen or unfrozen
                self._history.clear()
                self._last = None
            for iteration in range(1, self.max_iter + 1):
                if float(ops.max(abs(here.gradient))) <= self.tolerance_grad:
                    break
                there = self._moved(closure, here, is_last=iteration == self.max_iter)
                if there is None or self._evaluations >= self.max_eval or self._has_settled(here, there):
                    break
                here = there
            return first.loss

    def _moved(self, closure: Closure, here: Point, is_last: bool) -> Point | None:
        direction = self._direction(here.gradient)
        length = self.lr * (1 if self._last else min(1, 1 / float(ops.sum(abs(here.gradient)))))
        if float(here.gradient @ direction) > -self.tolerance_change:
            self._last = ops.zeros_like(direction), here.gradient
            return None
        if self.line_search_fn:
            there = _line_search(lambda weights: self._evaluated(closure, weights), here, direction, length)
            self._write(there.weights)
            self._last = there.weights - here.weights, here.gradient
            return there
        self._last = length * direction, here.gradient
        self._write(weights := here.weights + self._last[0])
        return None if is_last else self._evaluated(closure, weights)

    def _has_settled(self, here: Point, there: Point) -> bool:
        move = float(ops.max(abs(there.weights - here.weights)))
        return move <= self.tolerance_change or abs(there.loss - here.loss) < self.tolerance_change

    def _direction(self, gradient: Tensor) -> Tensor:
        """Minus the estimated inverse Hessian times the gradient, by the two-loop recursion."""
        if self._last and float(self._last[0] @ (change := gradient - self._last[1])) > LEAST_CURVATURE:
            self._history.append((self._last[0], change))
        direction, shares = -gradient, []
        for move, change in reversed(self._history):
            curvature = move @ change
            shares.append((move @ direction / curvature, curvature))
            direction = direction - shares[-1][0] * change
        if self._history:
            direction = direction * (shares[0][1] / (self._history[-1][1] @ self._history[-1][1]))
        for (move, change), (share, curvature) in zip(self._history, reversed(shares)):
            direction = direction + (share - change @ direction / curvature) * move
        return direction

    def _training(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in distinct_weights(self.weights).items() if trains(weight)}

    def _write(self, vector: Tensor) -> None:
        weights = list(self._training().values())
        parts = ops.split(vector, list(itertools.accumulate(weight.size for weight in weights[:-1])))
        assign_all(weights, [part.reshape(w.shape).astype(w.dtype).value for part, w in zip(parts, weights)])

    def _evaluated(self, closure: Closure, vector: Tensor) -> Point:
        self._write(vector)
        self._evaluations += 1
        if not isinstance(result := closure() if callable(closure) else None, tuple) or len(result) != 2:
            raise ArgumentError(
                "step takes a function that gives (loss, gradients): opt.step(lambda: sc.value_and_grad(f)(model))."
            )
        found = matched(named_weights(self.weights), result[1])
        gradients = [found[name] if name in found else ops.zeros_like(w) for name, w in self._training().items()]
        return Point(vector, float(result[0]), _joined(gradients))

    def state_dict(self) -> dict[str, Tensor]:
        """The moves that it remembers."""
        pairs = [*self._history, self._last] if self._last else []
        return {f"{number}": ops.stack(pair) for number, pair in enumerate(pairs)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` gave."""
        require_state(state)
        like = _joined(list(self._training().values()))
        pairs = [ops.asarray(state.get(f"{number}", 0), device=like.device) for number in range(len(state))]
        if any(pair.shape != (2, like.size) for pair in pairs):
            raise ArgumentError("LBFGS: the state is not that of an LBFGS with these weights.")
        self._history = deque([(pair[0], pair[1]) for pair in pairs[:-1]], self._history.maxlen)
        self._last = (pairs[-1][0], pairs[-1][1]) if pairs else None


def _joined(tensors: list[Tensor]) -> Tensor:
    return ops.concat([ops.ravel(x).astype(working_dtype(x)) for x in tensors])


def _line_search(evaluate: Callable[[Tensor], Point], start: Point, direction: Tensor, length: float) -> Point:
    """A point that meets the strong Wolfe conditions, or else the lowest one found."""
    first_slope = float(start.gradient @ direction)
    best, low, low_slope = start, 0.0, first_slope
    high: tuple[float, float] | None = None  # a length and its loss. A minimum lies between it and `low`
    for _ in range(MOST_TRIALS):
        point = evaluate(start.weights + length * direction)
        slope = float(point.gradient @ direction)
        if not (point.loss <= start.loss + DECREASE * length * first_slope and point.loss < best.loss):
            high = length, point.loss
        elif abs(slope) <= -CURVATURE * first_slope:
            return point
        else:
            if slope * (high[0] - low if high else 1) >= 0:
                high = low, best.loss
            best, low, low_slope = point, length, slope
        length = _vertex(low, best.loss, low_slope, *high) if high else 4 * length
    return best


def _vertex(low: float, loss: float, slope: float, high: float, high_loss: float) -> float:
    """The minimum of the parabola through both points with this slope at the first, kept away from either."""
    gap = high - low
    bend = high_loss - loss - slope * gap
    share = -slope * gap / (2 * bend) if 0 < bend < math.inf else 0.1
    return low + gap * min(max(share, 0.1), 0.9)
