"""Recurrent layers for every format: a cell says what one step does, and `run` scans it over time.

Sequences are (time, batch, features). A kernel is (features, gates * units), with the gates side by side.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from secant import ops
from secant.tensor import Tensor
from secant.transforms import scan

Activation: TypeAlias = Callable[[Tensor], Tensor]
State: TypeAlias = tuple[Tensor, ...]  # (hidden,), or (hidden, memory) for an LSTM
Cell: TypeAlias = Callable[[State, Tensor], State]  # from the state and one step's projected input


def clipped(activation: Activation, limit: float | None) -> Activation:
    """The activation, with its input held within ±limit."""
    return activation if limit is None else lambda x: activation(ops.clip(x, -limit, limit))


def to_gates(x: Tensor, kernel: Tensor, shares: Tensor | None) -> Tensor:
    """x @ kernel. `shares` (gates or 1, batch, features) are dropout's factors for x, as each gate sees it."""
    if shares is None:
        return x @ kernel
    parts = ops.split(kernel, int(shares.shape[0]), axis=1)
    return ops.concat([(x * share) @ part for share, part in zip(ops.unstack(shares), parts)], axis=-1)


@dataclass(frozen=True, eq=False)
class SimpleCell:
    recurrent_kernel: Tensor
    activation: Activation = ops.tanh
    shares: Tensor | None = None  # of the state, for `to_gates`

    def __call__(self, state: State, projected: Tensor) -> State:
        return (self.activation(projected + to_gates(state[0], self.recurrent_kernel, self.shares)),)


@dataclass(frozen=True, eq=False)
class GRUCell:
    """Its gates are update, reset and candidate. `reset_after` applies the reset after the recurrent product."""

    recurrent_kernel: Tensor
    recurrent_bias: Tensor | None = None
    activation: Activation = ops.tanh
    gate_activation: Activation = ops.sigmoid
    reset_after: bool = False
    shares: Tensor | None = None  # of the state, one for each gate. What is carried over stays whole

    def __call__(self, state: State, projected: Tensor) -> State:
        (hidden,) = state
        units = self.recurrent_kernel.shape[0]
        gates, candidate = slice(0, 2 * units), slice(2 * units, None)
        recurrent = self._recurrent(hidden, 0, 3 if self.reset_after else 2)
        update, reset = ops.split(self.gate_activation(projected[:, gates] + recurrent[:, gates]), 2, axis=1)
        kept = reset * recurrent[:, candidate] if self.reset_after else self._recurrent(reset * hidden, 2, 3)
        return (update * hidden + (1 - update) * self.activation(projected[:, candidate] + kept),)

    def _recurrent(self, hidden: Tensor, first: int, end: int) -> Tensor:
        """For the gates from `first` up to `end`."""
        units = self.recurrent_kernel.shape[0]
        columns, shares = slice(first * units, end * units), None if self.shares is None else self.shares[first:end]
        product = to_gates(hidden, self.recurrent_kernel[:, columns], shares)
        return product if self.recurrent_bias is None else product + self.recurrent_bias[columns]


@dataclass(frozen=True, eq=False)
class LSTMCell:
    """`order` spells the gates as the kernels hold them: input, forget, candidate and output."""

    recurrent_kernel: Tensor
    activation: Activation = ops.tanh
    gate_activation: Activation = ops.sigmoid
    output_activation: Activation | None = None  # of the memory; `activation` if None
    order: str = "ifco"
    peepholes: tuple[Tensor, Tensor, Tensor] | None = None  # of the input, forget and output gates
    coupled: bool = False  # the forget gate is one minus the input gate
    shares: Tensor | None = None  # of the hidden state, for `to_gates`

    def __call__(self, state: State, projected: Tensor) -> State:
        hidden, memory = state
        sums = projected + to_gates(hidden, self.recurrent_kernel, self.shares)
        gates = dict(zip(self.order, ops.split(sums, 4, axis=1)))

        def gate(name: str, seen: Tensor) -> Tensor:
            if self.peepholes is None:
                return self.gate_activation(gates[name])
            return self.gate_activation(gates[name] + self.peepholes["ifo".index(name)] * seen)

        admitted = gate("i", memory)
        kept = 1 - admitted if self.coupled else gate("f", memory)
        memory = kept * memory + admitted * self.activation(gates["c"])
        return gate("o", memory) * (self.output_activation or self.activation)(memory), memory


def mask_of(lengths: Tensor, x: Tensor) -> Tensor:
    """(time, batch): which steps of x lie within each sequence's length."""
    return ops.arange(x.shape[0], dtype=lengths.dtype, device=x.device)[:, None] < lengths


def run(
    cell: Cell,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    state: State,
    *,
    mask: Tensor | None = None,
    masked_output: Literal["zero", "previous"] = "zero",
    reverse: bool = False,
    shares: Tensor | None = None,
) -> tuple[Tensor, State]:
    """The output of every step, and the last state. With `reverse`, each output still lies where its input does.

    A step where `mask` (time, batch) is False keeps the state, and gives zeros or repeats the output before it.
    `shares` are those of x, for `to_gates`.
    """
    projected = to_gates(x, kernel, shares)  # one large matmul, outside the loop
    projected = projected if bias is None else projected + bias

    def step(state: State, now: Tensor) -> tuple[State, Tensor]:
        state = cell(state, now)
        return state, state[0]

    def masked_step(carried: tuple[State, Tensor], now: tuple[Tensor, Tensor]) -> tuple[tuple[State, Tensor], Tensor]:
        (before, previous), (inputs, live) = carried, now
        after = cell(before, inputs)
        output = ops.where(live, after[0], previous if masked_output == "previous" else 0)
        return (tuple(ops.where(live, new, old) for new, old in zip(after, before)), output), output

    if mask is None:
        state, outputs = scan(step, tuple(state), projected, reverse=reverse)
    else:
        start = (tuple(state), ops.zeros_like(state[0]))
        (state, _), outputs = scan(masked_step, start, (projected, mask[:, :, None]), reverse=reverse)
    return outputs, state
