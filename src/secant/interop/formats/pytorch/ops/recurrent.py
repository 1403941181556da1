"""RNNs, GRUs and LSTMs. PyTorch orders their gates as `nn.recurrent` does."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from secant import nn, ops
from secant.interop.formats.pytorch.ops.common import aten
from secant.nn.recurrent import GRUGates, LSTMGates, State, over_time
from secant.tensor import Tensor

Step = Callable[[State, Tensor, Tensor], State]  # from the state, the projected input and the projected hidden state


def _lstm_step(state: State, inputs: Tensor, recurrent: Tensor) -> State:
    return LSTMGates()(inputs + recurrent, state[1]).state


def _gru_step(state: State, inputs: Tensor, recurrent: Tensor) -> State:
    new, old = ops.split(inputs, 3, -1), ops.split(recurrent, 3, -1)
    return (GRUGates()(new[0] + old[0], new[1] + old[1], lambda reset: new[2] + reset * old[2], state[0]).hidden,)


STEPS: dict[str, Step] = {
    "lstm": _lstm_step,
    "gru": _gru_step,
    "rnn_tanh": lambda _, inputs, recurrent: (ops.tanh(inputs + recurrent),),
    "rnn_relu": lambda _, inputs, recurrent: (nn.relu(inputs + recurrent),),
}


def _state(hx: Any) -> State:
    return tuple(hx) if isinstance(hx, list) else (hx,)


def _cell(step: Step, x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> State:
    return step(_state(hx), nn.linear(x, w_ih, b_ih), nn.linear(_state(hx)[0], w_hh, b_hh))


def _direction(
    step: Step, x: Tensor, state: State, weights: Sequence[Tensor], has_biases: bool, reverse: bool
) -> tuple[Tensor, State]:
    """The weights are those of the input and of the hidden state, their biases if any, and an LSTM's projection."""
    w_ih, w_hh, b_ih, b_hh, *projections = weights if has_biases else (*weights[:2], None, None, *weights[2:])

    def cell(state: State, inputs: Tensor) -> State:
        hidden, *rest = step(state, inputs, nn.linear(state[0], w_hh, b_hh))
        return functools.reduce(nn.linear, projections, hidden), *rest

    return over_time(cell, nn.linear(x, w_ih, b_ih), state, reverse=reverse)


def _layers(
    step: Step,
    x: Tensor,
    hx: Any,
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    learning: bool = False,
) -> list[Tensor]:
    directions, finals = 1 + bidirectional, []
    each = len(params) // (num_layers * directions)
    x = ops.swapaxes(x, 0, 1) if batch_first else x
    for layer in range(num_layers):
        x, outputs = nn.dropout(x, dropout, bool(layer and dropout) and (train or learning)), []
        for number in range(layer * directions, (layer + 1) * directions):
            state, weights = tuple(part[number] for part in _state(hx)), params[number * each :][:each]
            output, final = _direction(step, x, state, weights, has_biases, reverse=number % directions == 1)
            outputs.append(output)
            finals.append(final)
        x = ops.concat(outputs, -1)
    return [ops.swapaxes(x, 0, 1) if batch_first else x, *map(ops.stack, zip(*finals))]


for _name, _step in STEPS.items():
    aten(_name, autocasts=True)(functools.partial(_layers, _step))
    aten(f"{_name}_cell", autocasts=True)(functools.partial(_cell, _step))
