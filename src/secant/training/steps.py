"""The two programs that `fit` runs: a step of training, and one of validation."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from secant import distributed
from secant.base.dtypes import FLOATS, INEXACT, float64, int64
from secant.base.errors import ArgumentError, NonFiniteError, SecantError, ShapeError, TraceError, some
from secant.base.sizes import Shape, hints
from secant.base.trees import map_leaves
from secant.core.cells import Frame, assign_all
from secant.core.rng_counter import holding_rng_counters
from secant.core.value import Value
from secant.data.dataset import Shard
from secant.interpreters.forward import ForwardMode
from secant.nn.module import Module
from secant.ops.creation import asarray
from secant.optim import Optimizer
from secant.optim.naming import named_weights, trains
from secant.primitives.indexing import Complaint, checked
from secant.tensor import Buffer, Tensor, wrap
from secant.training.metrics import Metric
from secant.transforms.derivatives import value_and_grad
from secant.transforms.jit import Jitted
from secant.transforms.recording import DynamicDims

Step = Callable[[Shard], tuple[dict[str, float], float]]
IMAGE_RANK = 4  # only the batch of images is dynamic: their other sizes seldom vary, and static ones are faster


class Steps:
    """Each step gives the means of the loss and the metrics over the batch of all ranks, and that batch's size."""

    def __init__(self, model: Module, loss: Metric, optimizer: Optimizer, metrics: Mapping[str, Metric]) -> None:
        self._model, self._loss, self._optimizer, self._metrics = model, loss, optimizer, metrics

    @holding_rng_counters
    def train(self, batch: Any, weight: Any) -> tuple[dict[str, Tensor], Tensor]:
        names = _names_in_optimizer(self._model, self._optimizer)  # weights may be unfrozen between epochs
        measured = self._measured(batch)
        with _writes_held_back() as written:
            (loss, reported), gradients = value_and_grad(self._loss_and_report, has_aux=True)(self._model, batch)
        numbers, gradients = _merged(loss, reported, measured), {name: gradients[name] for name in names}
        cells, values = [cell for cell, _ in written.values()], [value for _, value in written.values()]
        # Running statistics are averaged too, so that every rank keeps the same model.
        statistics = {i: wrap(x) for i, x in enumerate(values) if isinstance(cells[i], Buffer) and x.dtype in FLOATS}
        numbers, gradients, statistics = distributed.mean((numbers, gradients, statistics), weight)
        count = distributed.sum(asarray(weight, dtype=float64))
        _require_finite(numbers["loss"], "the loss")
        for name, gradient in gradients.items():
            _require_finite(gradient, f"the gradient of {name!r}")
        assign_all(cells, [statistics[i].value if i in statistics else x for i, x in enumerate(values)])
        self._optimizer.step({names[name]: gradient for name, gradient in gradients.items()})
        return numbers, count

    def validate(self, batch: Any, weight: Any) -> tuple[dict[str, Tensor], Tensor]:
        measured = self._measured(batch)
        numbers = _merged(*self._loss_and_report(self._model, batch), measured)
        return distributed.mean(numbers, weight), distributed.sum(asarray(weight, dtype=float64))

    def _measured(self, batch: Any) -> dict[str, Any]:
        """Compute the metrics and discard their writes, so they draw the loss's dropout and share its forward pass."""
        measured = {}
        for name, metric in self._metrics.items():
            with _writes_held_back():
                measured[name] = metric(self._model, batch)
        return measured

    def _loss_and_report(self, model: Module, batch: Any) -> tuple[Tensor, Mapping[str, Any]]:
        result = self._loss(model, batch)
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        loss, reported = result if is_pair else (result, {})
        if not isinstance(loss, Tensor) or loss.dtype not in INEXACT:
            raise ArgumentError(f"loss must return a float tensor, or one and a dict of metrics, not {result!r:.80}.")
        if loss.ndim:
            raise ShapeError(f"loss must return one number, but its shape is {hints(loss.shape)}. Take the mean.")
        return loss, dict(reported)


@contextmanager
def _writes_held_back() -> Iterator[dict[int, tuple[Any, Value]]]:
    """Collect the writes to outside tensors without applying them."""
    with ForwardMode(), Frame() as frame:  # a Frame is only active under a transform
        yield frame.written


def _names_in_optimizer(model: Module, optimizer: Optimizer) -> dict[str, str]:
    """For each weight that trains, the optimizer's name for it, which differs if that was made for a part."""
    own = {id(weight): name for name, weight in model.parameters().items()}
    held = {name: weight for name, weight in named_weights(optimizer.weights).items() if trains(weight)}
    if foreign := [name for name, weight in held.items() if id(weight) not in own]:
        raise ArgumentError(
            f"the optimizer has weights that are not this model's: {some(foreign)}. Make it for this model."
        )
    return {own[id(weight)]: name for name, weight in held.items()}


def _merged(loss: Tensor, reported: Mapping[str, Any], measured: Mapping[str, Any]) -> dict[str, Tensor]:
    pairs = [("loss", loss), *reported.items(), *measured.items()]
    names = [name for name, _ in pairs]
    if not all(isinstance(name, str) and not name.startswith("val_") and names.count(name) == 1 for name in names):
        raise ArgumentError(f'the loss and the metrics need different names without "val_", but have {names}.')
    return {name: asarray(number).mean() for name, number in pairs}


class _NotFinite(Complaint):
    def error(self, found: int, high: int) -> SecantError:
        return NonFiniteError(f"{self.subject} is NaN or infinite")


def _require_finite(x: Tensor, subject: str) -> None:
    """A compiled program makes all its checks before it writes any state."""
    checked(x.isfinite().all().value.astype(int64), low=1, high=1, complaint=_NotFinite("finite", subject, "", ""))


def compiled(step: Callable[..., Any], has_fixed_shapes: bool, device: str, say: Callable[[str], None]) -> Step:
    """Dimensions that may vary are dynamic from the first call, so it compiles once.

    A step that needs concrete values, as for a data-dependent shape, runs op by op from then on. A trace that fails has
    written nothing, so that batch can simply run again.
    """
    function = Jitted(step, dynamic_dims=functools.partial(_dynamic_dims, has_fixed_shapes), may_guard=True)
    fallback: Step | None = None

    def run(share: Shard) -> tuple[dict[str, float], float]:
        nonlocal fallback
        if fallback is None:
            try:
                return _as_floats(*function(*share))
            except TraceError as error:
                fallback = op_by_op(step, device)
                say(f"cannot compile the whole step, so it runs op by op: {str(error).partition('. ')[0]}")
        return fallback(share)

    return run


def op_by_op(step: Callable[..., Any], device: str) -> Step:
    as_tensor = functools.partial(asarray, device=device)
    return lambda share: _as_floats(*step(map_leaves(as_tensor, share.batch), share.weight))


def _as_floats(numbers: Mapping[str, Tensor], count: Tensor) -> tuple[dict[str, float], float]:
    return {name: float(number) for name, number in numbers.items()}, float(count)


def _dynamic_dims(has_fixed_shapes: bool, shapes: Sequence[Shape]) -> DynamicDims:
    def name(shape: Shape, axis: int) -> str | None:
        may_vary = not has_fixed_shapes and len(shape) < IMAGE_RANK
        return "batch" if axis == 0 else f"length{axis}" if may_vary else None

    return [[name(shape, axis) for axis in range(len(shape))] for shape in shapes]
