"""RNN, GRU and LSTM, and the newer layers that carry a state from call to call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.common.checks import one_each
from secant.interop.common.recurrent import GRUCell, LSTMCell, SimpleCell, clipped, projected
from secant.interop.formats.onnx.ops import activations as functions
from secant.interop.formats.onnx.ops.common import checked_lengths, in_float32, onnx_op
from secant.interop.graph.op_table import Flag, Weight
from secant.nn.recurrent import Activation, Cell, GRUGates, LSTMGates, length_mask, over_time
from secant.tensor import Tensor
from secant.transforms import scan

Direction = Literal["forward", "reverse", "bidirectional"]
Floats = tuple[float, ...]

# name -> the function, and which of alpha and beta it takes
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (functions.thresholded_relu, ("alpha",)),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * ops.tanh(beta * x), ("alpha", "beta")),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "elu": (functions.elu, ("alpha",)),
    "softsign": (functions.softsign, ()),
    "softplus": (nn.softplus, ()),
}


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """The activations, each of which consumes the next alpha and beta if it takes them."""
    left = {"alpha": list(alphas), "beta": list(betas)}
    found: list[Activation] = []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported.")
        function, parameters = ACTIVATIONS[name.lower()]
        found.append(functools.partial(function, **{one: left[one].pop(0) for one in parameters if left[one]}))
    return found


def _layer(
    make_cell: Callable[[int, Tensor | None], tuple[Cell, Tensor | None]],
    x: Tensor,
    kernel: Tensor,
    units: Any,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    direction: str,
    layout: int,
) -> list[Tensor]:
    """From a direction's number and its (2, gates) biases, `make_cell` gives its cell and the bias of its input."""
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if kernel.shape[0] != len(backwards):
        raise ModelError(f"the direction is {direction!r}, but the weights are for {kernel.shape[0]} directions.")
    if layout:
        x, initial = ops.swapaxes(x, 0, 1), [part if part is None else ops.swapaxes(part, 0, 1) for part in initial]
    mask = None if lengths is None else length_mask(checked_lengths(lengths, x.shape[0]), x)
    outputs, states = [], []
    for way, reverse in enumerate(backwards):
        cell, input_bias = make_cell(way, None if bias is None else ops.reshape(bias[way], (2, -1)))
        state = tuple(ops.zeros((x.shape[1], units), dtype=x.dtype) if part is None else part[way] for part in initial)
        output, state = over_time(cell, projected(x, kernel[way].mT, input_bias), state, mask=mask, reverse=reverse)
        if lengths is not None:  # ONNX Runtime ends an empty sequence in zeros, and the specification is silent
            state = tuple(ops.where(lengths[:, None] > 0, part, 0) for part in state)
        outputs.append(output)
        states.append(state)
    y = ops.stack(outputs, axis=1)
    return [ops.moveaxis(y, 2, 0) if layout else y, *(ops.stack(parts, axis=layout) for parts in zip(*states))]


def _units(recurrent_kernel: Tensor, hidden_size: int | None) -> Any:
    if hidden_size not in (None, recurrent_kernel.shape[2]):
        raise ModelError(f"hidden_size is {hidden_size}, but the weights have {recurrent_kernel.shape[2]} units.")
    return recurrent_kernel.shape[2]


def _summed(biases: Tensor | None) -> Tensor | None:
    return None if biases is None else biases[0] + biases[1]


@onnx_op("RNN", since=7, outputs=2)
@in_float32
def rnn(
    x: Tensor,
    kernel: Weight,
    recurrent_kernel: Weight,
    bias: Weight | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = ("Tanh", "Tanh"),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
) -> list[Tensor]:
    chosen = _activations(activations, activation_alpha, activation_beta)

    def make_cell(way: int, biases: Tensor | None) -> tuple[Cell, Tensor | None]:
        return SimpleCell(recurrent_kernel[way].mT, clipped(chosen[way], clip)), _summed(biases)

    units = _units(recurrent_kernel, hidden_size)
    return _layer(make_cell, x, kernel, units, bias, lengths, [hidden], direction, layout)


@onnx_op("GRU", since=7, outputs=2)
@in_float32
def gru(
    x: Tensor,
    kernel: Weight,
    recurrent_kernel: Weight,
    bias: Weight | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    chosen = _activations(activations or ("Sigmoid", "Tanh") * 2, activation_alpha, activation_beta)

    def make_cell(way: int, biases: Tensor | None) -> tuple[Cell, Tensor | None]:
        gate, candidate = (clipped(one, clip) for one in one_each(chosen[2 * way :][:2], 2, "activations"))
        outer, inner = (None, None) if biases is None else (biases[0], biases[1])
        return GRUCell(recurrent_kernel[way].mT, inner, GRUGates(candidate, gate), bool(linear_before_reset)), outer

    units = _units(recurrent_kernel, hidden_size)
    return _layer(make_cell, x, kernel, units, bias, lengths, [hidden], direction, layout)


@onnx_op("LSTM", since=7, outputs=3)
@in_float32
def lstm(
    x: Tensor,
    kernel: Weight,
    recurrent_kernel: Weight,
    bias: Weight | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Weight | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
) -> list[Tensor]:
    chosen = _activations(activations or ("Sigmoid", "Tanh", "Tanh") * 2, activation_alpha, activation_beta)

    def make_cell(way: int, biases: Tensor | None) -> tuple[Cell, Tensor | None]:
        gate, candidate, output = one_each(chosen[3 * way :][:3], 3, "activations")
        peeps = None
        if peepholes is not None:
            of_input, of_output, of_forget = ops.split(peepholes[way], 3)
            peeps = (of_input, of_forget, of_output)
        gate, candidate = clipped(gate, clip), clipped(candidate, clip)
        gates = LSTMGates(candidate, gate, output, order="iofc", peepholes=peeps, coupled=bool(input_forget))
        return LSTMCell(recurrent_kernel[way].mT, gates), _summed(biases)

    units = _units(recurrent_kernel, hidden_size)
    return _layer(make_cell, x, kernel, units, bias, lengths, [hidden, memory], direction, layout)


@onnx_op("CausalConvWithState", since=27, outputs=2)
def causal_conv_with_state(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    past: Tensor | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> list[Tensor]:
    taps, length = int(weight.shape[2]), x.shape[2]
    if past is None:
        past = ops.zeros((*x.shape[:2], (taps - 1) * dilation), dtype=x.dtype)
    history = ops.concat([past, x], axis=2)
    wide = ops.astype(history, dtypes.promote(x.dtype, dtypes.float32))
    terms = [wide[:, :, tap * dilation : tap * dilation + length] * weight[:, :, tap] for tap in range(taps)]
    y = sum(terms[1:], terms[0]) + (0 if bias is None else bias[:, None])
    return [ops.astype(y if activation == "none" else nn.silu(y), x.dtype), history[:, :, length:]]


@onnx_op("LinearAttention", since=27, outputs=3)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,  # a hint that changes no result
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
    v_num_heads: int = 0,
    output_count: int,
) -> list[Tensor]:
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, rate is not None):
        raise ModelError(f"the inputs decay and beta do not fit the update rule {update_rule!r}.")
    heads, (batch, length, _) = v_num_heads or kv_num_heads, query.shape

    def by_step(x: Tensor, count: Any, copies: int = 1) -> Tensor:
        """(time, batch, heads, 1, width)"""
        parts = ops.reshape(ops.astype(x, dtypes.float32), (batch, length, count, 1, x.shape[2] // count))
        return ops.swapaxes(ops.repeat(parts, copies, axis=2), 0, 1)

    copies = heads // kv_num_heads
    steps = {"key": by_step(key, kv_num_heads, copies), "value": by_step(value, heads)}
    width, readers = steps["key"].shape[-1], q_num_heads // kv_num_heads
    steps["query"] = ops.reshape(by_step(query, q_num_heads, copies), (length, batch, heads, readers, width))
    if decay is not None:
        steps["kept"] = ops.exp(by_step(decay, heads)).mT
    if rate is not None:
        steps["rate"] = by_step(rate, rate.shape[2])

    def step(state: Tensor, now: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        state = state * now["kept"] if "kept" in now else state
        written = now["rate"] * (now["value"] - now["key"] @ state) if "rate" in now else now["value"]
        state = state + now["key"].mT * written
        return state, [now["query"] @ state, *([state] if output_count > 2 else [])]

    if past is None:
        past = ops.zeros((batch, heads, width, steps["value"].shape[-1]), dtype=query.dtype)
    present, (read, *states) = scan(step, ops.astype(past, dtypes.float32), steps)
    y = ops.reshape(ops.swapaxes(read, 0, 1), (batch, length, value.shape[2] * readers)) * (scale or int(width) ** -0.5)
    kept = [present, *(ops.swapaxes(every, 0, 1) for every in states)]
    return [ops.astype(y, query.dtype), *(ops.astype(state, past.dtype) for state in kept)]
