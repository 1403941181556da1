"""The fused recurrent ops. Each keeps its state between calls, in inputs that it writes to, as in LiteRT.

The models were trained from a state of zeros. So after `model.train()`, and for a batch of another size than the
state's, each call starts from zeros and leaves the state as it is.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import nn, ops
from secant.base.errors import ModelError
from secant.base.sizes import Size, is_one, product
from secant.interop.common.recurrent import SimpleCell, projected
from secant.interop.formats.tflite.ops.common import ACTIVATIONS, Activation, lite_op
from secant.interop.graph.op_table import Assigned, Function, Use, Weight
from secant.interop.graph.source import SourceNode
from secant.interop.runtime.export_scope import current_exporter
from secant.nn.recurrent import Cell, LSTMGates, State, over_time
from secant.tensor import Tensor, wrap

LSTM_WEIGHTS = 17  # for each gate of i, f, c and o: 4 kernels, 4 recurrent ones, 3 peepholes, 4 biases; 2 to project
NORM_EPSILON = 1e-8
STATE_DROPPED = (
    "an ONNX file keeps no state, so in each call its recurrent layers start from zeros, as they do in LiteRT after "
    "reset_all_variables()."
)


class KeptState:
    def __init__(self, cells: Sequence[Tensor], batch: Size, widths: Sequence[Size], learning: bool) -> None:
        self._cells, self._shapes = cells, [(batch, width) for width in widths]
        self._is_kept = not learning and all(x.size == product(shape) for x, shape in zip(cells, self._shapes))

    def read(self) -> State:
        if self._is_kept:
            return tuple(ops.reshape(wrap(x.value), shape) for x, shape in zip(self._cells, self._shapes))
        return tuple(ops.zeros(shape, dtype=x.dtype) for x, shape in zip(self._cells, self._shapes))

    def write(self, state: State) -> None:
        for cell, x in zip(self._cells, state) if self._is_kept else ():
            cell[...] = ops.reshape(x, cell.shape)


def _over_time(
    cell: Cell, inputs: Tensor, kept: Sequence[Tensor], widths: Sequence[Size], learning: bool, reverse: bool = False
) -> Tensor:
    """The outputs for projected inputs of (time, batch, features)."""
    is_exported = bool(current_exporter()) and not is_one(inputs.shape[0])  # one step at a time needs its state
    if is_exported:
        warnings.warn(STATE_DROPPED, stacklevel=1)
    state = KeptState(kept, inputs.shape[1], widths, learning or is_exported)
    if is_one(inputs.shape[0]):
        last = cell(state.read(), inputs[0])
        outputs = last[0][None]
    else:
        outputs, last = over_time(cell, inputs, state.read(), reverse=reverse)
    state.write(last)
    return outputs


def _time_first(x: Tensor, time_major: bool) -> Tensor:
    """It is its own inverse."""
    return x if time_major else ops.moveaxis(x, 0, 1)


def _both_ways(
    run: Callable[[int, Tensor, Tensor | None], Tensor],
    x: Tensor,
    auxiliary: Tensor | None,
    is_weighted: bool,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    """`run(direction, input, auxiliary)` runs one way. Without weights, the auxiliary input is the backward one."""
    x, other = _time_first(x, time_major), None if auxiliary is None else _time_first(auxiliary, time_major)
    inputs = [(x, other)] * 2 if is_weighted else [(x, None), (x if other is None else other, None)]
    outputs = [_time_first(run(direction, *own), time_major) for direction, own in enumerate(inputs)]
    return [ops.concat(outputs, axis=-1)] if merge_outputs else outputs


def _with_uses(uses: Callable[[SourceNode], list[Use]]) -> Callable[[Function], Function]:
    """For an op with too many inputs to name: the uses of all but the first."""

    def decorate(function: Any) -> Any:
        function.last_uses = uses
        return function

    return decorate


def _filled(inputs: Sequence[Any], count: int) -> list[Any]:
    """With None for each optional input that is left out, or is empty."""
    return [x if x is not None and x.size != 0 else None for x in inputs] + [None] * (count - len(inputs))


# Plain RNNs


def _rnn(
    x: Tensor, weights: Sequence[Tensor], activation: str, learning: bool, extra: Any = None, reverse: bool = False
) -> Tensor:
    kernel, recurrent, bias, hidden = weights
    inputs = projected(x, kernel.mT, bias)
    cell = SimpleCell(recurrent.mT, ACTIVATIONS[activation])
    return _over_time(cell, inputs if extra is None else inputs + extra, [hidden], kernel.shape[:1], learning, reverse)


@lite_op("RNN")
def rnn_step(
    x: Tensor,
    kernel: Weight,
    recurrent: Weight,
    bias: Weight,
    hidden: Assigned,
    *,
    activation: Activation = "NONE",
    learning: bool = False,
) -> Tensor:
    return _rnn(x[None], (kernel, recurrent, bias, hidden), activation, learning)[0]


@lite_op("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    x: Tensor,
    kernel: Weight,
    recurrent: Weight,
    bias: Weight,
    hidden: Assigned,
    *,
    time_major: bool = False,
    activation: Activation = "NONE",
    learning: bool = False,
) -> Tensor:
    y = _rnn(_time_first(x, time_major), (kernel, recurrent, bias, hidden), activation, learning)
    return _time_first(y, time_major)


@lite_op("BIDIRECTIONAL_SEQUENCE_RNN", outputs=2)
@_with_uses(lambda _: [*[Use.WEIGHT] * 3, Use.ASSIGNED] * 2 + [Use.DATA])
def bidirectional_rnn(
    x: Tensor,
    *inputs: Weight,
    time_major: bool = False,
    activation: Activation = "NONE",
    merge_outputs: bool = False,
    learning: bool = False,
) -> list[Tensor]:
    """Each direction has the inputs of an RNN. Then come an auxiliary input and its two kernels."""
    auxiliary, *kernels = _filled(inputs, 11)[8:]

    def run(direction: int, x: Tensor, other: Tensor | None) -> Tensor:
        extra = None if other is None else other @ kernels[direction].mT
        return _rnn(x, inputs[4 * direction :][:4], activation, learning, extra, reverse=bool(direction))

    return _both_ways(run, x, auxiliary, kernels[0] is not None, time_major, merge_outputs)


@lite_op("SVDF")
def svdf(
    x: Tensor,
    kernel: Weight,
    over_memory: Weight,
    bias: Weight | None = None,
    memory: Assigned | None = None,
    *,
    rank: int = 0,
    activation: Activation = "NONE",
    learning: bool = False,
) -> Tensor:
    """A low-rank filter over time (Nakkiran et al., 2015). The memory holds each filter's latest projections."""
    if memory is None:
        raise ModelError("the node lacks its state.")
    batch, (filters, length) = x.shape[0], over_memory.shape
    state = KeptState([memory], batch, [filters * length], learning)
    earlier = ops.reshape(state.read()[0], (batch, filters, length))[..., 1:]
    latest = ops.concat([earlier, (x @ kernel.mT)[..., None]], axis=-1)
    state.write((latest,))
    y = ops.sum(ops.reshape(latest * over_memory, (batch, filters // rank, rank * length)), axis=-1)
    return ACTIVATIONS[activation](y if bias is None else y + bias)


# LSTMs


class _Lstm:
    """With no weights for the input gate, that gate is one minus the forget gate."""

    def __init__(self, weights: list[Any], norms: list[Any], activation: str, cell_clip: float, clip: float) -> None:
        self._gates = "fco" if weights[0] is None else "ifco"
        self._kernels, recurrent, self._biases = (self._of_gates(weights[first:][:4]) for first in (0, 4, 11))
        self._is_diagonal = recurrent[0].ndim == 1
        self._recurrent = ops.concat(recurrent)
        self._peepholes, self._norms = dict(zip("ifo", weights[8:11])), dict(zip("ifco", norms))
        self._is_normed = self._norms["f"] is not None
        self._projection, self._projection_bias = weights[15:]
        self._activation, self._cell_clip, self._clip = ACTIVATIONS[activation], cell_clip, clip
        units = self._kernels[0].shape[0]
        self.widths = (units if self._projection is None else self._projection.shape[0], units)

    def _of_gates(self, items: Sequence[Any]) -> list[Tensor]:
        return list(items[-len(self._gates) :])

    def projected(self, x: Tensor, kernels: Sequence[Tensor] | None = None) -> Tensor:
        """x for all gates. With layer norm, the biases are added after that."""
        if kernels:
            return x @ ops.concat(self._of_gates(kernels)).mT
        return projected(x, ops.concat(self._kernels).mT, None if self._is_normed else ops.concat(self._biases))

    def __call__(self, state: State, inputs: Tensor) -> State:
        hidden, cell = state
        count = len(self._gates)
        recurrent = ops.tile(hidden, (1, count)) * self._recurrent if self._is_diagonal else hidden @ self._recurrent.mT
        sums = dict(zip(self._gates, ops.split(inputs + recurrent, count, axis=-1)))

        def total(gate: str, cell: Tensor) -> Tensor:
            peephole = self._peepholes.get(gate)
            x = sums[gate] if peephole is None else sums[gate] + peephole * cell
            if not self._is_normed:
                return x
            bias = self._biases[self._gates.index(gate)]
            return nn.layer_norm(x, x.shape[-1:], self._norms[gate], bias, eps=NORM_EPSILON)

        forget_gate = ops.sigmoid(total("f", cell))
        input_gate = ops.sigmoid(total("i", cell)) if "i" in sums else 1 - forget_gate
        cell = _clipped(forget_gate * cell + input_gate * self._activation(total("c", cell)), self._cell_clip)
        hidden = ops.sigmoid(total("o", cell)) * self._activation(cell)
        if self._projection is not None:
            hidden = _clipped(projected(hidden, self._projection.mT, self._projection_bias), self._clip)
        return hidden, cell


def _clipped(x: Tensor, limit: float) -> Tensor:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _lstm_uses(node: SourceNode) -> list[Use]:
    if node.attributes.get("kernel_type") == "BASIC":
        return [Use.DATA, Use.WEIGHT, Use.WEIGHT, Use.DATA]
    return [*[Use.WEIGHT] * LSTM_WEIGHTS, Use.ASSIGNED, Use.ASSIGNED]


@lite_op("UNIDIRECTIONAL_SEQUENCE_LSTM")
@_with_uses(_lstm_uses)
def lstm(
    x: Tensor,
    *inputs: Weight,
    activation: Activation = "NONE",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    time_major: bool = False,
    learning: bool = False,
) -> Tensor:
    """After the weights come the hidden and the cell state, and then the four scales of layer norm."""
    given = _filled(inputs, LSTM_WEIGHTS + 6)
    cell = _Lstm(given[:LSTM_WEIGHTS], given[-4:], activation, cell_clip, projection_clip)
    y = _over_time(cell, cell.projected(_time_first(x, time_major)), given[LSTM_WEIGHTS:-4], cell.widths, learning)
    return _time_first(y, time_major)


@lite_op("LSTM", outputs=4)
@_with_uses(_lstm_uses)
def lstm_step(
    x: Tensor,
    *inputs: Weight,
    activation: Activation = "NONE",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    kernel_type: Literal["FULL", "BASIC"] = "FULL",
    learning: bool = False,
) -> list[Tensor]:
    """The basic kernel takes and gives its state, and also gives two values from its middle."""
    if kernel_type == "FULL":
        clips: dict[str, Any] = {"cell_clip": cell_clip, "projection_clip": projection_clip}
        return [lstm(x[None], *inputs, activation=activation, time_major=True, learning=learning, **clips)[0]]
    hidden, kernel, bias, cell = inputs
    joined = ops.concat([x, hidden], axis=-1)
    sums = projected(joined, kernel.mT, bias)
    return [*LSTMGates(order="icfo")(sums, cell).state, joined, sums]


@lite_op("BIDIRECTIONAL_SEQUENCE_LSTM", outputs=2)
@_with_uses(lambda _: [*[Use.WEIGHT] * (2 * LSTM_WEIGHTS), *[Use.ASSIGNED] * 4, Use.DATA])
def bidirectional_lstm(
    x: Tensor,
    *inputs: Weight,
    activation: Activation = "NONE",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    merge_outputs: bool = False,
    time_major: bool = True,
    learning: bool = False,
) -> list[Tensor]:
    """After the weights of both directions come their states, an auxiliary input, and its kernels for both."""
    given = _filled(inputs, 2 * LSTM_WEIGHTS + 13)
    states, auxiliary, kernels = given[-13:-9], given[-9], given[-8:]

    def run(direction: int, x: Tensor, other: Tensor | None) -> Tensor:
        weights = given[LSTM_WEIGHTS * direction :][:LSTM_WEIGHTS]
        cell = _Lstm(weights, [None] * 4, activation, cell_clip, projection_clip)
        sums = cell.projected(x)
        sums = sums if other is None else sums + cell.projected(other, kernels[4 * direction :][:4])
        return _over_time(cell, sums, states[2 * direction :][:2], cell.widths, learning, reverse=bool(direction))

    return _both_ways(run, x, auxiliary, kernels[1] is not None, time_major, merge_outputs)
