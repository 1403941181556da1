"""What all optimizers share: one compiled step that accumulates, clips, follows a schedule and applies a rule."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from secant.base.dtypes import DType, float64, int64
from secant.base.errors import ArgumentError, ShapeError, named_by_default, some
from secant.base.trees import flatten, unflatten
from secant.core.cells import Watched, assign_all
from secant.core.tracing import this_thread
from secant.core.value import Value, constant, from_host, owned
from secant.nn.module import require_state
from secant.ops._support.arguments import number_as
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.steps import summed
from secant.optim.naming import (
    distinct_weights,
    matched,
    matching,
    named_weights,
    prepare_for_training,
    trains,
    without_former_parameters,
)
from secant.optim.schedules import checked_schedule, scheduled, state_of
from secant.optim.settings import setting, whole
from secant.optim.state import COUNTS, Record, Records, lasting, slots_for, working_dtype
from secant.primitives import elementwise
from secant.primitives.elementwise import maximum, minimum, select, sqrt
from secant.primitives.movement import on_device
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, host_cell, wrap
from secant.transforms.jit import jit
from secant.transforms.unused import MarkedGradient, Usage, as_flags, marked, usage

NORM_EPSILON = 1e-6  # added to the norm that clipping divides by, as in PyTorch


class Optimizer(Watched):
    """The base of the optimizers. `weights` is a Module, or tensors in dicts and lists.

    Every optimizer takes these options. `schedule` changes the learning rate with the number of updates. `accumulate`
    makes one update from the mean of that many gradients. `clip_value` limits each element of that mean, and then
    `clip_norm` limits the norm of all of it. `groups` gives the weights that a glob matches their own `weight_decay`,
    or a factor `lr_scale` on the learning rate: `groups={"*.bias": {"weight_decay": 0}}`.

    A subclass writes `slots`, `factors` and `update`.

    >>> w = sc.asarray([1.0, 1.0])
    >>> sc.optim.SGD(w, lr=1.0, clip_norm=0.5).step(sc.asarray([0.0, 100.0]))
    >>> w
    Tensor([1. , 0.5], dtype=float32)
    """

    def __init__(
        self,
        weights: Any,
        lr: float,
        weight_decay: float = 0.0,
        *,
        schedule: Any = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        accumulate: int = 1,
        groups: Mapping[str, Mapping[str, float]] | None = None,
        maximize: bool = False,
        **unknown: Any,
    ) -> None:
        self.weights = weights
        with named_by_default(type(self).__name__):
            if unknown:
                raise ArgumentError(
                    f"there is no option {some(list(unknown))}. Besides its own, every optimizer takes schedule, "
                    "clip_norm, clip_value, accumulate, groups and maximize."
                )
            found = list(named_weights(self.weights).values())
            if not found:
                raise ArgumentError("there are no weights to train. A Module's weights must be sc.nn.Parameter.")
            self.schedule, self.groups = checked_schedule(schedule), groups or {}
            self._group_settings()  # raise now if the groups are invalid
            prepare_for_training(weights)
        self.weight_decay = setting(self, "weight_decay", weight_decay)
        self.clip_norm = None if clip_norm is None else setting(self, "clip_norm", clip_norm, positive=True)
        self.clip_value = None if clip_value is None else setting(self, "clip_value", clip_value, positive=True)
        self.accumulate, self.maximize = whole(self, "accumulate", accumulate), maximize
        self._lr = host_cell(np.array(setting(self, "lr", lr), float64))
        self._steps = lasting(np.array(0, int64), found[0].device)
        self._accumulated = lasting(np.array(0, int64), found[0].device)  # gradients since the last update
        self._records = Records()
        self._compiled_step = jit(self._step)

    # The rule

    def slots(self) -> dict[str, float]:
        """The names of the arrays that the rule keeps for each weight, and the number that each starts with."""
        return {}

    def factors(self, lr: Tensor, count: Tensor) -> Sequence[Tensor]:
        """Numbers that `update` needs, computed for all weights at once. `count` is 1 in a weight's first update."""
        return [lr]

    def update(self, weight: Tensor, gradient: Tensor, state: dict[str, Tensor], /, *factors: Any) -> Tensor:
        """One weight's next value. It puts its slots' next values in `state`."""
        raise NotImplementedError

    def decayed(self, weight: Tensor, gradient: Tensor, lr: Tensor, decay: float) -> tuple[Tensor, Tensor]:
        """The weight and its gradient after weight decay."""
        return weight, gradient + decay * weight

    # Stepping

    @property
    def lr(self) -> Any:
        """The learning rate, before any schedule. Setting it compiles nothing. Under `jit` it is a tensor."""
        return float(self._lr) if this_thread.staging is None else wrap(self._lr.value)

    @lr.setter
    def lr(self, lr: TensorLike) -> None:
        is_traced = this_thread.staging is not None and isinstance(lr, Tensor)
        self._lr.value = number_as(lr if is_traced else setting(self, "lr", lr), "lr", float64)

    @property
    def current_lr(self) -> Any:
        """The learning rate of the next update, after the schedule."""
        lr = self._scheduled_lr()
        return float(lr) if this_thread.staging is None else lr

    @property
    def steps(self) -> Tensor:
        """How many updates have been made."""
        return wrap(self._steps.value)

    def step(self, gradients: Any = None) -> None:
        """Update the weights. One that is frozen, unused or without a gradient keeps its value and its state."""
        with named_by_default(type(self).__name__):
            if gradients is None:
                raise ArgumentError("step takes the gradients: opt.step(sc.grad(loss)(model, batch)).")
            leaves, structure = flatten(gradients)
            if this_thread.staging is not None or MarkedGradient not in map(type, leaves):
                self._compiled_step(gradients)
            else:  # which weights are unused is an input of the program, so it is compiled only once
                used = np.array([x if isinstance(x, bool) else bool(wrap(x)) for x in map(usage, leaves)])
                plain = [wrap(x.value) if type(x) is MarkedGradient else x for x in leaves]
                self._compiled_step(unflatten(structure, plain), used)

    def _step(self, given: Any, used: Tensor | None = None) -> None:
        self.watch()
        if used is not None:
            leaves, structure = flatten(given)
            tensors = [wrap(value_of(x, "each gradient")) for x in leaves]
            given = unflatten(structure, [marked(x, used[i].value) for i, x in enumerate(tensors)])
        weights = named_weights(self.weights)
        found = {name: gradient for name, gradient in matched(weights, given).items() if usage(gradient) is not False}
        by_name = {name: gradient.value for name, gradient in found.items()}
        fed = {id(weights[name]): usage(gradient) for name, gradient in found.items()}
        if self.accumulate > 1:  # an earlier call may have given a gradient that this one lacks
            training = {name: weight for name, weight in distinct_weights(self.weights).items() if trains(weight)}
            by_name = {name: by_name.get(name) or constant(0, weight.dtype) for name, weight in training.items()}
        records = self._records.of([weights[name] for name in by_name], self._all_slots())
        gradients = [g.astype(working_dtype(record.weight)) for g, record in zip(by_name.values(), records)]
        is_due, gradients = self._accumulating(records, gradients) if self.accumulate > 1 else (None, gradients)
        gradients = self._clipped(gradients, [record.weight for record in records])
        lr, groups = self._scheduled_lr().value, self._group_settings()
        self._steps.value = self._steps.value + (1 if is_due is None else is_due.astype(int64))
        for counts in {id(record.counts): record.counts for record in records}.values():
            own = [(record, gradient) for record, gradient in zip(records, gradients) if record.counts is counts]
            factors = functools.cache(functools.partial(self._factors, lr, counts["step"].value + 1))
            moves = _counted(counts, {x.place: fed.get(id(x.weight), False) for x, _ in own}, is_due)
            for record, gradient in own:
                group = {"lr_scale": 1.0, "weight_decay": self.weight_decay} | groups.get(id(record.weight), {})
                always_moves = is_due is None and fed[id(record.weight)] is True
                only_if = None if always_moves else moves[record.place].value
                own_factors = factors(gradient.dtype, group["lr_scale"])
                self._apply(record, gradient, own_factors, group["weight_decay"], only_if)

    def _group_settings(self) -> dict[int, dict[str, float]]:
        """By a weight's id. Where patterns overlap, the later one wins."""
        settings: dict[int, dict[str, float]] = {}
        for pattern, group in self.groups.items() if isinstance(self.groups, Mapping) else [("", None)]:
            if not isinstance(group, Mapping) or not group.keys() <= {"lr_scale", "weight_decay"}:
                raise ArgumentError(
                    f"groups must map patterns to dicts of lr_scale and weight_decay, not {self.groups}."
                )
            for weight in matching(self.weights, pattern):
                settings.setdefault(id(weight), {}).update({name: setting(self, name, group[name]) for name in group})
        return settings

    def _scheduled_lr(self) -> Tensor:
        self.watch()
        lr = wrap(on_device(self._lr.value, self._steps.device))
        return scheduled(self.schedule, lr, self.steps.astype(float64))

    def _factors(self, lr: Value, counts: Value, dtype: DType, scale: float) -> list[Tensor]:
        rate = wrap((lr * scale).astype(dtype))
        return [rate, *self.factors(rate, wrap(counts.astype(dtype)))]

    def _accumulating(self, records: list[Record], gradients: list[Value]) -> tuple[Value, list[Value]]:
        """Whether an update is due, and the mean gradients for it."""
        count = self._accumulated.value + 1
        is_due, means = count >= self.accumulate, []
        self._accumulated.value = select(is_due, 0, count)
        for record, gradient in zip(records, gradients):
            total = record.slots["accumulated"].value + gradient
            record.slots["accumulated"].value = select(is_due, 0, total)
            means.append(total / count.astype(total.dtype))
        return is_due, means

    def _clipped(self, gradients: list[Value], weights: list[Tensor]) -> list[Value]:
        if (limit := self.clip_value) is not None:
            gradients = [minimum(maximum(g, g.like(-limit)), g.like(limit)) for g in gradients]
        if self.clip_norm is None or not gradients:
            return gradients
        dtype = max((g.dtype for g in gradients), key=lambda dtype: dtype.itemsize)
        # A model file's copy of a tied weight has the same gradient as that weight, which must count only once.
        ids = set(map(id, weights))
        counted = [g for g, w in zip(gradients, weights) if not (w.provenance and id(w.provenance.tied_to) in ids)]
        squares = [reshape_to(summed(g * g, tuple(range(g.ndim))), ()).astype(dtype) for g in counted]
        norm = sqrt(functools.reduce(operator.add, squares))
        scale = minimum(self.clip_norm / (norm + NORM_EPSILON), norm.like(1))
        return [g * scale.astype(g.dtype) for g in gradients]

    def _apply(
        self, record: Record, gradient: Value, factors: list[Tensor], decay: float, only_if: Value | None
    ) -> None:
        def write(cell: Tensor, new: Value) -> None:
            cell.value = new if only_if is None else select(only_if, new, cell.value)

        stored, copy = record.weight.value, record.slots.get("float32")
        wide = stored.astype(gradient.dtype)
        if copy is not None:  # a master copy that does not round to the weight is stale: the weight was assigned
            wide = select(copy.value.astype(stored.dtype).equals(stored), copy.value, wide)
        lr, *own = [factor[record.place] if factor.ndim else factor for factor in factors]
        weight, slope = wrap(wide), wrap(-gradient if self.maximize else gradient)
        if decay:
            weight, slope = self.decayed(weight, slope, lr, decay)
        state = {name: wrap(record.slots[name].value) for name in self.slots()}
        new = self.update(weight, slope, state, *own).value
        for name, slot in state.items():
            write(record.slots[name], _flushed(slot.value))
        if copy is not None:
            write(copy, new)
        write(record.weight, new.astype(stored.dtype))

    # Saving

    def state_dict(self) -> dict[str, Tensor]:
        """All that changes in training, as a flat dict. An optimizer made with the same settings resumes from it."""
        state, held = {name: wrap(cell.value) for name, cell in self._own_cells().items()}, self._held()
        for name, record in zip(held, self._records.of(list(held.values()), self._all_slots())):
            for key in self._first_state(record.weight):
                if key in COUNTS:
                    state[f"{key}/{name}"] = wrap(from_host(np.array(record.counts[key])[record.place, ...]))
                else:
                    state[f"{key}/{name}"] = wrap(record.slots[key].value)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set all of the state, or none of it if a name or a shape does not fit."""
        require_state(state)
        cells, held = self._own_cells(), self._held()
        weights = distinct_weights(self.weights)
        state = without_former_parameters(state, self.weights, weights)
        # A loaded model's parameter may have been taken for a buffer when the state was saved. It starts afresh.
        saved = {name: w for name, w in weights.items() if f"step/{name}" in state or (trains(w) and not w.provenance)}
        shapes = {name: cell.shape for name, cell in cells.items()}
        for name, weight in saved.items():
            shapes |= {f"{key}/{name}": () if key in COUNTS else weight.shape for key in self._first_state(weight)}
        with named_by_default(type(self).__name__):
            values = _fitting(state, shapes)
        writes = [(cell, values[name]) for name, cell in cells.items()]
        vectors: dict[int, tuple[Tensor, np.ndarray]] = {}
        weights = saved | held  # a frozen one that had not trained when the state was saved starts afresh
        for name, record in zip(weights, self._records.of(list(weights.values()), self._all_slots())):
            for key, first in self._first_state(record.weight).items():
                value = values.get(f"{key}/{name}") or constant(first, float64)
                if (vector := record.counts.get(key)) is not None:
                    _, numbers = vectors.setdefault(id(vector), (vector, np.array(vector)))
                    numbers[record.place] = int(wrap(value))
                else:
                    writes.append((record.slots[key], broadcast_to(value, record.weight.shape)))
        writes += [(vector, from_host(numbers)) for vector, numbers in vectors.values()]
        assign_all([cell for cell, _ in writes], [on_device(x, cell.device).astype(cell.dtype) for cell, x in writes])

    def _own_cells(self) -> dict[str, Tensor]:
        own = {"lr": self._lr, "step": self._steps, "accumulated": self._accumulated}
        return own | state_of(self.schedule, "schedule/")

    def _held(self) -> dict[str, Tensor]:
        """The weights that train, or have trained."""
        known = self._records.known()
        return {
            name: weight
            for name, weight in distinct_weights(self.weights).items()
            if trains(weight) or id(weight) in known
        }

    def _all_slots(self) -> dict[str, float]:
        return self.slots() | ({"accumulated": 0.0} if self.accumulate > 1 else {})

    def _first_state(self, weight: Tensor) -> dict[str, float]:
        """What is saved of a weight, and the number that each part starts with."""
        counts = COUNTS if self.accumulate > 1 else ["step"]
        return dict.fromkeys(counts, 0.0) | slots_for(weight, self._all_slots())


def _counted(counts: dict[str, Tensor], used: Mapping[int, Usage], is_due: Value | None) -> Tensor:
    """Advance each used weight's gradient and update counts, and return which weights are updated now."""
    received = as_flags([used.get(place, False) for place in range(len(counts["step"]))]).astype(int64)
    moves = received > 0
    if is_due is not None:
        pending = counts["pending"].value + received
        moves, counts["pending"].value = is_due & (pending > 0), select(is_due, 0, pending)
    counts["step"].value = counts["step"].value + moves.astype(int64)
    return wrap(moves)


def _flushed(moment: Value) -> Value:
    """Flush subnormals to zero. A moment that gets no gradient would decay to one and stay there, which is slow."""
    return select(elementwise.abs(moment) < float(np.finfo(moment.dtype).tiny), 0, moment)


def _fitting(state: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, Value]:
    missing, extra = [name for name in shapes if name not in state], [name for name in state if name not in shapes]
    if missing or extra:
        raise ArgumentError(
            f"the state lacks {some(missing)} and has the unknown {some(extra)}. Load it into the same kind of "
            "optimizer, with the same settings and the same weights frozen."
        )
    values = {name: owned(value_of(state[name], repr(name))) for name in shapes}
    for name, value in values.items():
        if value.shape != shapes[name]:
            raise ShapeError(f"the state's {name!r} must have the shape {shapes[name]}, not {value.shape}.")
    return values
