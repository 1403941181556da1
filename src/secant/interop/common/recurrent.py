"""Recurrent cells with their weights laid out as model files have them. The gates themselves are `nn.recurrent`'s.

Sequences are (time, batch, features). A kernel is (features, gates * units), with the gates side by side.
"""

from dataclasses import dataclass

from secant import ops
from secant.nn.recurrent import Activation, GRUGates, LSTMGates, State
from secant.tensor import Tensor


def clipped(activation: Activation, limit: float | None) -> Activation:
    """The activation, with its input held within ±limit."""
    return activation if limit is None else lambda x: activation(ops.clip(x, -limit, limit))


def projected(x: Tensor, kernel: Tensor, bias: Tensor | None = None, dropout: Tensor | None = None) -> Tensor:
    """x @ kernel + bias. `dropout` (gates or 1, batch, features) holds the factors on x, for each gate."""
    if dropout is None:
        y = x @ kernel
    else:
        parts = ops.split(kernel, int(dropout.shape[0]), axis=1)
        y = ops.concat([(x * factors) @ part for factors, part in zip(ops.unstack(dropout), parts)], axis=-1)
    return y if bias is None else y + bias


@dataclass(frozen=True, eq=False)
class SimpleCell:
    recurrent_kernel: Tensor
    activation: Activation
    dropout: Tensor | None = None  # of the hidden state, as `projected` takes it

    def __call__(self, state: State, inputs: Tensor) -> State:
        return (self.activation(inputs + projected(state[0], self.recurrent_kernel, dropout=self.dropout)),)


@dataclass(frozen=True, eq=False)
class LSTMCell:
    recurrent_kernel: Tensor
    gates: LSTMGates
    dropout: Tensor | None = None

    def __call__(self, state: State, inputs: Tensor) -> State:
        hidden, cell_state = state
        return self.gates(inputs + projected(hidden, self.recurrent_kernel, dropout=self.dropout), cell_state).state


@dataclass(frozen=True, eq=False)
class GRUCell:
    """The kernels hold update, reset and candidate. `reset_after` applies the reset after the recurrent matmul."""

    recurrent_kernel: Tensor
    recurrent_bias: Tensor | None
    gates: GRUGates
    reset_after: bool
    dropout: Tensor | None = None  # for each gate. It does not apply to the part of the state that is carried over

    def __call__(self, state: State, inputs: Tensor) -> State:
        (hidden,) = state
        count = 3 if self.reset_after else 2
        update, reset, candidate = ops.split(inputs, 3, axis=1)
        recurrent = ops.split(self._recurrent(hidden, 0, count), count, axis=1)

        def candidate_of(reset_gate: Tensor) -> Tensor:
            if self.reset_after:
                return candidate + reset_gate * recurrent[2]
            return candidate + self._recurrent(reset_gate * hidden, 2, 3)

        return (self.gates(reset + recurrent[1], update + recurrent[0], candidate_of, hidden).hidden,)

    def _recurrent(self, hidden: Tensor, first: int, end: int) -> Tensor:
        """The hidden state, projected for the gates from `first` up to `end`."""
        units = self.recurrent_kernel.shape[0]
        columns, dropout = slice(first * units, end * units), None if self.dropout is None else self.dropout[first:end]
        bias = None if self.recurrent_bias is None else self.recurrent_bias[columns]
        return projected(hidden, self.recurrent_kernel[:, columns], bias, dropout)
