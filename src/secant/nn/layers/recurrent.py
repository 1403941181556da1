"""Recurrent layers, and their single steps as cells.

A layer projects the inputs of all steps in one matmul, and then runs one compiled loop over time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from secant import ops
from secant.base.dtypes import INTEGERS
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import Shape, hints, must_equal, must_reach
from secant.nn.activations import relu
from secant.nn.building import Layer, Weights
from secant.nn.checks import beside, floats, fraction, has_shape
from secant.nn.dense import linear
from secant.nn.dropout import dropout
from secant.nn.recurrent import GRUGates, LSTMGates, State, length_mask, over_time
from secant.ops._support.arguments import as_choice, as_int
from secant.ops._support.conversion import TensorLike
from secant.primitives.indexing import require
from secant.tensor import Tensor
from secant.transforms.jit import jit

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    reset, update, new = ops.split(from_input, 3, axis=-1)
    hidden_reset, hidden_update, hidden_new = ops.split(from_hidden, 3, axis=-1)
    step = GRUGates()(reset + hidden_reset, update + hidden_update, lambda gate: new + gate * hidden_new, state[0])
    return (step.hidden,)


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return LSTMGates()(from_input + from_hidden, state[1]).state


class _Kind(NamedTuple):
    gates: int
    next_state: Callable[[Tensor, Tensor, State], State]  # from the projections of the input and of the hidden state


KINDS = {
    "tanh": _Kind(1, lambda from_input, from_hidden, state: (ops.tanh(from_input + from_hidden),)),
    "relu": _Kind(1, lambda from_input, from_hidden, state: (relu(from_input + from_hidden),)),
    "gru": _Kind(3, _gru),
    "lstm": _Kind(4, _lstm),
}
WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _step(kind: str, weights: dict[str, Any], state: State, from_input: Tensor) -> State:
    from_hidden = linear(state[0], weights["weight_hh"], weights["bias_hh"])
    hidden, *rest = KINDS[kind].next_state(from_input, from_hidden, state)
    return hidden if weights["weight_hr"] is None else linear(hidden, weights["weight_hr"]), *rest


@jit
def _one_direction(
    kind: str, weights: dict[str, Any], x: Tensor, state: State, mask: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    """x is (time, batch, features), and `mask` (time, batch) is False at its padding."""
    x = x if mask is None else ops.where(mask[..., None], x, 0)  # padding may be NaN, which a matmul would spread
    projected = linear(x, weights["weight_ih"], weights["bias_ih"])
    return over_time(partial(_step, kind, weights), projected, state, mask=mask, reverse=reverse)


class _Recurrent(Layer):
    """What layers and cells share."""

    kind: str

    def _set_up(self, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        self.input_size, self.hidden_size = as_int(input_size, "input_size", 1), as_int(hidden_size, "hidden_size", 1)
        self.bias, self.proj_size = bias, as_int(proj_size, "proj_size", 0)
        if self.proj_size and (self.kind != "lstm" or self.proj_size >= self.hidden_size):
            raise ArgumentError("proj_size is only for an LSTM, and must be less than hidden_size.")

    def _make_weights(self, suffix: str, inputs: int, make: Weights) -> None:
        rows = KINDS[self.kind].gates * self.hidden_size
        shapes: dict[str, Shape] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.proj_size or self.hidden_size),
        }
        shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
        shapes |= {"weight_hr": (self.proj_size, self.hidden_size)} if self.proj_size else {}
        for name, shape in shapes.items():
            setattr(self, name + suffix, make.uniform(shape, self.hidden_size))

    def _weights(self, suffix: str = "") -> dict[str, Any]:
        return {name: getattr(self, name + suffix, None) for name in WEIGHTS}

    def _input(self, x: TensorLike, layouts: dict[int, str], suffix: str = "") -> Tensor:
        """x in the dtype of the results, which the state must have from the start."""
        weight = self._weights(suffix)["weight_ih"]
        x = floats(x, "x", weight)
        if x.ndim not in layouts or not must_equal(x.shape[-1], self.input_size):
            wanted = " or ".join(f"({layout}{self.input_size})" for layout in layouts.values())
            raise ShapeError(f"x must be {wanted}, not {hints(x.shape)}.")
        return ops.astype(x, ops.result_type(x, weight))

    def _initial_state(self, hx: Any, leading: Shape, x: Tensor) -> State:
        widths = [self.proj_size or self.hidden_size, self.hidden_size] if self.kind == "lstm" else [self.hidden_size]
        if hx is None:
            return tuple(ops.zeros((*leading, width), dtype=x.dtype, device=x.device) for width in widths)
        if self.kind == "lstm" and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise DTypeError("the state hx must be a pair (h, c).")
        state = tuple(beside(part, "hx", x, x.dtype) for part in (hx if self.kind == "lstm" else [hx]))
        for part, width in zip(state, widths):
            if not has_shape(part, (*leading, width)):
                raise ShapeError(f"the state hx must be {hints((*leading, width))}, not {hints(part.shape)}.")
        return state


def _returned(state: State) -> Any:
    return state if len(state) > 1 else state[0]


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: str | None = None, dtype: Any = None
    ) -> None:
        self._set_up(input_size, hidden_size, bias)
        self._make_weights("", self.input_size, Weights(device, dtype))

    def forward(self, x: TensorLike, hx: Any = None) -> Any:
        x, weights = self._input(x, {2: "batch, ", 1: ""}), self._weights()
        from_input = linear(x, weights["weight_ih"], weights["bias_ih"])
        return _returned(_step(self.kind, weights, self._initial_state(hx, x.shape[:-1], x), from_input))


class RNNCell(_Cell):
    """One step of `RNN`: `h = cell(x, h)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.kind = self.nonlinearity = as_choice(nonlinearity, "nonlinearity", ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of `GRU`: `h = cell(x, h)`."""

    kind = "gru"


class LSTMCell(_Cell):
    """One step of `LSTM`: `h, c = cell(x, (h, c))`."""

    kind = "lstm"


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._set_up(input_size, hidden_size, bias, proj_size)
        self.num_layers, self.dropout = as_int(num_layers, "num_layers", 1), fraction(dropout, "dropout")
        self.batch_first, self.bidirectional = batch_first, bool(bidirectional)
        outputs = (self.proj_size or self.hidden_size) * (1 + self.bidirectional)
        for layer in range(self.num_layers):
            for suffix in self._suffixes(layer):
                self._make_weights(suffix, outputs if layer else self.input_size, Weights(device, dtype))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def forward(self, x: TensorLike, hx: Any = None, *, lengths: TensorLike = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and the last state of each layer and direction.

        `lengths` gives the number of real steps in each padded sequence. Outputs past them are zeros.
        """
        x = self._input(x, {3: "batch, time, " if self.batch_first else "time, batch, ", 2: "time, "}, "_l0")
        is_swapped = x.ndim == 3 and self.batch_first
        x = ops.swapaxes(x, 0, 1) if is_swapped else x
        if not must_reach(x.shape[0], 1):
            raise ShapeError("x must have one step or more.")
        first = self._initial_state(hx, (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1]), x)
        mask = None if lengths is None else self._mask(lengths, x)
        last: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout) if layer and self.dropout and self.training else x
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                start = tuple(part[len(last)] for part in first)
                output, state = _one_direction(self.kind, self._weights(suffix), x, start, mask, bool(direction))
                last.append(state)
                outputs.append(output)
            x = ops.concat(outputs, axis=-1)
        stacked = tuple(map(ops.stack, zip(*last)))
        return ops.swapaxes(x, 0, 1) if is_swapped else x, _returned(stacked)

    def _mask(self, given: TensorLike, x: Tensor) -> Tensor:
        lengths = beside(given, "lengths", x)
        if lengths.dtype not in INTEGERS or not has_shape(lengths, x.shape[1:-1]):
            raise ShapeError(f"lengths must be integers of the shape {hints(x.shape[1:-1])}, not {lengths.value.type}.")
        lengths = ops.astype(lengths, int)
        fits = (lengths >= 0) & (lengths <= x.shape[0])
        require(fits.value, "lengths must be from 0 to the number of steps in x.", type(self).__name__)
        return length_mask(lengths, x)


class RNN(_Layers):
    """Layers of h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh): `outputs, h = rnn(x)`.

    It is called as `GRU` is.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.kind = self.nonlinearity = as_choice(nonlinearity, "nonlinearity", ("tanh", "relu"))
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )


class GRU(_Layers):
    """Gated recurrent layers: `outputs, h = gru(x)`. The weights' rows are the reset, update and new gates.

    x is (time, batch, features), or (batch, time, features) with `batch_first`. The state is (layers * directions,
    batch, hidden size) either way. Pass one as the second argument to start from it, and `lengths=` for padded batches.

    >>> outputs, h = sc.nn.GRU(3, 4, bidirectional=True)(sc.ones((5, 2, 3)))
    >>> outputs.shape, h.shape
    ((5, 2, 8), (2, 2, 4))
    """

    kind = "gru"


class LSTM(_Layers):
    """Long short-term memory: `outputs, (h, c) = lstm(x)`. Its rows are the input, forget, cell and output gates.

    It is called as `GRU` is. With `proj_size`, h is projected down to that size in each step.
    """

    kind = "lstm"
