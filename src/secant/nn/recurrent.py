"""The gates of an LSTM and a GRU, and the loop over time, for the layers of `nn` and for every importer.

Libraries lay out their weights differently, so the matmuls are the caller's. A step starts from the gates'
pre-activations: the sums of the projected input, the projected hidden state and the biases.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from secant import ops
from secant.tensor import Tensor
from secant.transforms.control import scan

Activation: TypeAlias = Callable[[Tensor], Tensor]
State: TypeAlias = tuple[Tensor, ...]  # (hidden,), or (hidden, cell state) for an LSTM
Cell: TypeAlias = Callable[[State, Tensor], State]  # from the state and one step's projected input to the next state


class LSTMStep(NamedTuple):
    input_gate: Tensor
    cell_state: Tensor
    forget_gate: Tensor
    output_gate: Tensor
    candidate: Tensor
    activated_cell_state: Tensor
    hidden: Tensor

    @property
    def state(self) -> State:
        return self.hidden, self.cell_state


@dataclass(frozen=True, eq=False)
class LSTMGates:
    """One step of an LSTM. `order` spells the gates as they lie along `axis`: input, forget, candidate and output."""

    activation: Activation = ops.tanh
    gate_activation: Activation = ops.sigmoid
    output_activation: Activation | None = None  # of the cell state; `activation` if None
    order: str = "ifco"
    axis: int = -1
    peepholes: tuple[Tensor, Tensor, Tensor] | None = None  # of the input, forget and output gates
    coupled: bool = False  # whether the forget gate is one minus the input gate
    forget_bias: float = 0.0
    cell_clip: float = 0.0  # the bound on the cell state's magnitude, if it is positive

    def __call__(self, pre_activations: Tensor, cell_state: Tensor) -> LSTMStep:
        sums = dict(zip(self.order, ops.split(pre_activations, 4, axis=self.axis)))

        def gate(name: str, cell_state: Tensor, bias: float = 0.0) -> Tensor:
            total = sums[name]
            if self.peepholes is not None:
                total = total + self.peepholes["ifo".index(name)] * cell_state
            return self.gate_activation(total + bias if bias else total)

        input_gate, candidate = gate("i", cell_state), self.activation(sums["c"])
        forget_gate = 1 - input_gate if self.coupled else gate("f", cell_state, self.forget_bias)
        cell_state = forget_gate * cell_state + input_gate * candidate
        if self.cell_clip > 0:
            cell_state = ops.clip(cell_state, -self.cell_clip, self.cell_clip)
        output_gate, activated = gate("o", cell_state), (self.output_activation or self.activation)(cell_state)
        return LSTMStep(input_gate, cell_state, forget_gate, output_gate, candidate, activated, output_gate * activated)


class GRUStep(NamedTuple):
    reset_gate: Tensor
    update_gate: Tensor
    candidate: Tensor
    hidden: Tensor


@dataclass(frozen=True, eq=False)
class GRUGates:
    """One step of a GRU.

    `candidate_of(reset_gate)` gives the candidate's pre-activation, since some libraries apply the reset gate before
    the recurrent matmul and some after it.
    """

    activation: Activation = ops.tanh
    gate_activation: Activation = ops.sigmoid

    def __call__(
        self, reset: Tensor, update: Tensor, candidate_of: Callable[[Tensor], Tensor], hidden: Tensor
    ) -> GRUStep:
        reset_gate, update_gate = self.gate_activation(reset), self.gate_activation(update)
        candidate = self.activation(candidate_of(reset_gate))
        return GRUStep(reset_gate, update_gate, candidate, update_gate * hidden + (1 - update_gate) * candidate)


def over_time(
    cell: Cell,
    projected: Tensor,
    state: State,
    *,
    mask: Tensor | None = None,
    masked_output: Literal["zero", "previous"] = "zero",
    reverse: bool = False,
) -> tuple[Tensor, State]:
    """Scan a cell along axis 0 of its projected inputs, and give the output of every step and the last state.

    With `reverse`, each output still lies where its input does. `mask` is (time, batch). A step where it is False
    keeps the state, and its output is zeros or the previous output.
    """

    def step(state: State, inputs: Tensor) -> tuple[State, Tensor]:
        state = cell(state, inputs)
        return state, state[0]

    def masked_step(carried: tuple[State, State], now: tuple[Tensor, Tensor]) -> tuple[tuple[State, State], Tensor]:
        (before, previous), (inputs, is_real) = carried, now
        after = cell(before, inputs)
        output = ops.where(is_real, after[0], previous[0] if previous else 0)
        state = tuple(ops.where(is_real, new, old) for new, old in zip(after, before))
        return (state, (output,) if previous else ()), output

    if mask is None:
        state, outputs = scan(step, tuple(state), projected, reverse=reverse)
        return outputs, state
    mask = ops.reshape(mask, (*mask.shape, *(1,) * (projected.ndim - mask.ndim)))
    previous = (ops.zeros_like(state[0]),) if masked_output == "previous" else ()
    (state, _), outputs = scan(masked_step, (tuple(state), previous), (projected, mask), reverse=reverse)
    return outputs, state


def length_mask(lengths: Tensor, x: Tensor) -> Tensor:
    """(time, *lengths.shape): which steps of x (time, …) lie within each sequence's length."""
    time = ops.arange(x.shape[0], dtype=lengths.dtype, device=x.device)
    return ops.reshape(time, (x.shape[0], *(1,) * lengths.ndim)) < lengths
