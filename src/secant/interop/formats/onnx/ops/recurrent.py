"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import nn, ops
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.common.checks import one_each
from secant.interop.common.recurrent import GRUCell, LSTMCell, SimpleCell, clipped, projected
from secant.interop.formats.onnx.ops import activations as functions
from secant.interop.formats.onnx.ops import retired
from secant.interop.formats.onnx.ops.common import checked_lengths, in_float32, onnx_op
from secant.interop.formats.onnx.ops.quantization import described
from secant.interop.graph.op_table import Flag, Weight
from secant.nn.recurrent import Activation, Cell, GRUGates, LSTMGates, length_mask, over_time
from secant.quantization.ranges import quantized_dynamically
from secant.quantization.straight_through import straight_through
from secant.tensor import Tensor, wrap

Direction = Literal["forward", "reverse", "bidirectional"]
Floats = tuple[float, ...]

LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh") * 2

# name -> the function, and which of alpha and beta it takes
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "affine": (retired.affine, ("alpha", "beta")),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (functions.thresholded_relu, ("alpha",)),
    "scaledtanh": (retired.scaled_tanh, ("alpha", "beta")),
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
    chosen = _activations(activations or LSTM_ACTIVATIONS, activation_alpha, activation_beta)
    make_cell = functools.partial(_lstm_cell, recurrent_kernel, peepholes, chosen, clip, input_forget)
    units = _units(recurrent_kernel, hidden_size)
    return _layer(make_cell, x, kernel, units, bias, lengths, [hidden, memory], direction, layout)


def _lstm_cell(
    recurrent_kernel: Tensor,
    peepholes: Tensor | None,
    activations: list[Activation],
    clip: float | None,
    input_forget: int,
    way: int,
    biases: Tensor | None,
) -> tuple[Cell, Tensor | None]:
    gate, candidate, output = one_each(activations[3 * way :][:3], 3, "activations")
    peeps = None
    if peepholes is not None:
        of_input, of_output, of_forget = ops.split(peepholes[way], 3)
        peeps = (of_input, of_forget, of_output)
    gate, candidate = clipped(gate, clip), clipped(candidate, clip)
    gates = LSTMGates(candidate, gate, output, order="iofc", peepholes=peeps, coupled=bool(input_forget))
    return LSTMCell(recurrent_kernel[way].mT, gates), _summed(biases)


@onnx_op("com.microsoft.DynamicQuantizeLSTM", since=1, outputs=3)
def dynamically_quantized_lstm(
    x: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Weight | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Weight | None = None,
    *parameters: Tensor,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
) -> list[Tensor]:
    """The whole input is rounded to 8 bits, and so is the hidden state at each step. The kernels are transposed."""
    parts = [ops.reshape(x, (kernel.shape[0], -1, 1)) for x in one_each(parameters, 4, "the scales and zero points")]
    kernel = wrap(described(kernel.mT, parts[0], parts[1], None).dequantized(x.dtype))
    recurrent_kernel = wrap(described(recurrent_kernel.mT, parts[2], parts[3], None).dequantized(x.dtype))
    chosen = _activations(activations or LSTM_ACTIVATIONS, activation_alpha, activation_beta)

    def make_cell(way: int, biases: Tensor | None) -> tuple[Cell, Tensor | None]:
        cell, input_bias = _lstm_cell(recurrent_kernel, peepholes, chosen, clip, input_forget, way, biases)
        return lambda state, inputs: cell((_in_8_bits(state[0]), state[1]), inputs), input_bias

    units = _units(recurrent_kernel, hidden_size)
    return _layer(make_cell, _in_8_bits(x), kernel, units, bias, lengths, [hidden, memory], direction, 0)


def _in_8_bits(x: Tensor) -> Tensor:
    return wrap(straight_through(quantized_dynamically(x.value, False).dequantized(x.dtype), x.value))
