"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from typing import Any

from secant import ops, transforms
from secant.base.dtypes import float32, int64
from secant.base.errors import ModelError, TraceError
from secant.interop.common import control_flow
from secant.interop.common.checks import axis_of, one_each
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.graph.op_table import Ints, Known, elements
from secant.interop.runtime.interpreter import Routine
from secant.tensor import Tensor


@onnx_op("If", since=1, outputs=None)
def if_(cond: Known, *, then_branch: Routine, else_branch: Routine) -> list[Any]:
    return control_flow.branch(cond, then_branch, else_branch)


@onnx_op("Loop", since=1, outputs=None)
def loop(trip_count: Tensor | None = None, cond: Tensor | None = None, *start: Any, body: Routine) -> list[Any]:
    carried = len(start)
    names = body.graph.outputs[1 + carried :]
    if trip_count is not None and (
        scanned := control_flow.as_one_scan(lambda: _counted(trip_count, cond, start, body))
    ):
        return scanned

    def goes_on(iteration: Tensor, going: Tensor, *_: Any) -> Tensor:
        going = going if cond is not None else ops.asarray(True)  # with no condition given, the body's is ignored
        return going if trip_count is None else going & (iteration < trip_count.reshape(()))

    def step(iteration: Tensor, going: Tensor, *state: Any) -> list[Any]:
        going, *results = body(iteration, going, *state[:carried])
        # Each history is a linked list, so that an iteration costs the same however many came before.
        return [
            iteration + 1,
            going.reshape(()),
            *results[:carried],
            *zip(state[carried:], results[carried:], strict=True),
        ]

    first = [ops.asarray(0, dtype=int64), ops.asarray(True) if cond is None else cond.reshape(())]
    state = control_flow.loop(goes_on, step, [*first, *start, *[None] * len(names)])[2:]
    return [*state[:carried], *(_stacked(history, body, name) for history, name in zip(state[carried:], names))]


def _counted(trip_count: Tensor, cond: Tensor | None, start: Sequence[Any], body: Routine) -> list[Tensor] | None:
    """The loop as a scan, if nothing can end it early."""
    (iterations,) = elements(trip_count.reshape(()))
    if (
        not 1 <= iterations <= control_flow.MOST_SCANNED
        or not all(isinstance(x, Tensor) for x in start)
        or (cond is not None and elements(cond) != [True])
    ):
        return None

    def step(*state_and_number: Tensor) -> list[Any]:
        going, *results = body(state_and_number[-1], ops.asarray(True), *state_and_number[:-1])
        if (cond is not None and elements(going) != [True]) or not all(isinstance(x, Tensor) for x in results):
            raise TraceError("the loop may end early, or carries more than tensors.")
        control_flow.require_scannable(state_and_number[:-1], results[: len(start)])
        return results

    state, collected = _scanned(step, start, [ops.arange(iterations, dtype=int64)])
    return [*state, *collected]


def _stacked(history: Any, body: Routine, name: str) -> Tensor:
    iterations = []
    while history is not None:
        history, latest = history
        iterations.append(latest)
    if iterations:
        return ops.stack(iterations[::-1])
    spec = body.graph.declared.get(name)
    shape = [size if isinstance(size, int) else 0 for size in (spec and spec.shape) or ()]
    return ops.zeros((0, *shape), dtype=spec.dtype if spec else float32)


def _each(given: Ints | None, count: int, name: str) -> list[int]:
    return [0] * count if given is None else one_each(given, count, name)


def _scanned(
    body: Callable[..., list[Any]], start: Sequence[Tensor], sequences: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *items)
        return results[: len(start)], results[len(start) :]

    return transforms.scan(step, list(start), list(sequences))


def _split(inputs: Sequence[Tensor], count: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    if not 0 < count <= len(inputs):
        raise ModelError(f"num_scan_inputs is {count}, but the node has {len(inputs)} inputs.")
    return inputs[:-count], inputs[-count:]


@onnx_op("Scan", since=9, outputs=None)
def scan(
    *inputs: Tensor,
    body: Routine,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> list[Tensor]:
    start, sequences = _split(inputs, num_scan_inputs)
    axes = _each(scan_input_axes, num_scan_inputs, "scan_input_axes")
    directions = _each(scan_input_directions, num_scan_inputs, "scan_input_directions")
    fronted = [ops.moveaxis(x, axis_of(axis, x.ndim), 0) for x, axis in zip(sequences, axes)]
    state, collected = _scanned(body, start, [x[::-1] if back else x for x, back in zip(fronted, directions)])
    axes = _each(scan_output_axes, len(collected), "scan_output_axes")
    directions = _each(scan_output_directions, len(collected), "scan_output_directions")
    ordered = [y[::-1] if back else y for y, back in zip(collected, directions)]
    return [*state, *(ops.moveaxis(y, 0, axis_of(axis, y.ndim)) for y, axis in zip(ordered, axes))]


@onnx_op("Scan", since=8, outputs=None)
def scan_of_a_batch(
    lengths: Known | None = None, *inputs: Tensor, body: Routine, num_scan_inputs: int, directions: Ints | None = None
) -> list[Tensor]:
    """The first version has a batch axis in front, and each row may have its own length. Zeros fill the rest."""
    start, sequences = _split(inputs, num_scan_inputs)
    backwards, (batch, longest) = _each(directions, num_scan_inputs, "directions"), sequences[0].shape[:2]
    steps = [longest] * int(batch) if lengths is None else one_each(lengths.tolist(), int(batch), "sequence_lens")
    if not all(0 <= length <= longest for length in steps):
        raise ModelError(f"sequence_lens must be from 0 to the number of steps, not {steps}.")
    rows = []
    for row, length in enumerate(steps):
        used = [x[row, :length][:: -1 if back else 1] for x, back in zip(sequences, backwards)]
        state, collected = _scanned(body, [x[row] for x in start], used)
        rows.append([*state, *(ops.pad(y, [(0, longest - length), *[(0, 0)] * (y.ndim - 1)]) for y in collected)])
    return [ops.stack(column) for column in zip(*rows)]
