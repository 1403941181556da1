"""Recurrent layers. Each takes x, its mask, three weights, two initial states and the Buffers of a stateful layer."""

from dataclasses import replace
from typing import Any, Literal

from secant import ops
from secant.base.dtypes import bool_
from secant.base.errors import UnsupportedError
from secant.interop.common import recurrent
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import (
    TABLE,
    Axes,
    DataFormat,
    Off,
    floating,
    in_training,
    layer,
    ranks,
)
from secant.interop.formats.keras.ops.images import conv
from secant.interop.formats.keras.ops.noise import kept_share
from secant.interop.graph.op_table import Weight
from secant.nn.recurrent import Activation, GRUGates, LSTMGates, State, over_time
from secant.tensor import Tensor
from secant.transforms import stop_gradient

_CONVOLUTIONAL = ranks("ConvLSTM{}D")
STATE_COUNTS = {"SimpleRNN": 1, "GRU": 1, "LSTM": 2, "CuDNNGRU": 1, "CuDNNLSTM": 2, **dict.fromkeys(_CONVOLUTIONAL, 2)}
GATE_COUNTS = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}


def _activation(name: Any) -> Activation:
    versions = TABLE.get(f"activations.{name or 'linear'}") if not isinstance(name, dict) else None
    if not versions:
        raise UnsupportedError(f"the activation {name!r} is not supported.")
    return versions[-1].function


def _register(kind: str) -> None:
    @layer(kind, outputs=1 + STATE_COUNTS[kind])
    def recurrent_layer(
        x: Tensor,
        mask: Tensor | None = None,
        kernel: Weight | None = None,
        recurrent_kernel: Weight | None = None,
        bias: Weight | None = None,
        *states: Any,
        units: int,
        activation: str = "tanh",
        recurrent_activation: str = "keras2_hard_sigmoid",
        reset_after: bool = False,
        return_sequences: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        time_major: bool = False,
        stateful: bool = False,
        use_bias: bool = True,
        unit_forget_bias: bool = True,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        implementation: int = 2,
        training: bool | None = None,
        learning: bool = False,
        writer: Writer,
    ) -> tuple[Tensor, ...]:
        assert kernel is not None and recurrent_kernel is not None
        cell: Any = recurrent.SimpleCell(recurrent_kernel, _activation(activation))
        activations = (_activation(activation), _activation(recurrent_activation))
        if kind == "LSTM":
            cell = recurrent.LSTMCell(recurrent_kernel, LSTMGates(*activations))
        elif kind == "GRU":
            bias, after = ops.unstack(bias) if bias is not None and reset_after else (bias, None)
            cell = recurrent.GRUCell(recurrent_kernel, after, GRUGates(*activations), reset_after)
        x = floating(x, kernel)
        if not time_major:
            x, mask = ops.swapaxes(x, 0, 1), None if mask is None else ops.swapaxes(mask, 0, 1)
        zeros = ops.zeros((x.shape[1], recurrent_kernel.shape[0]), dtype=x.dtype)
        shares = None
        if in_training(training, learning):  # every step drops the same features
            draws = GATE_COUNTS[kind] if recurrent_dropout or implementation != 2 else 1
            shares = kept_share((draws, *x.shape[1:]), dropout, x) if dropout else None
            if recurrent_dropout:
                cell = replace(cell, dropout=kept_share((draws, *zeros.shape), recurrent_dropout, x))
        start = tuple(zeros if state is None else state for state in states[: STATE_COUNTS[kind]])
        if states[2:] and states[0] is not states[2] and writer.version < (3, 0):
            # In Keras 2, the initial state of a stateful layer counts only until the layer has one of its own.
            has_begun = ops.any(ops.stack(states[2:]) != 0)
            start = tuple(ops.where(has_begun, kept, given) for kept, given in zip(states[2:], start))
        outputs, last = over_time(
            cell,
            recurrent.projected(x, kernel, bias, shares),
            start,
            mask=None if mask is None else mask.astype(bool_),
            masked_output="zero" if zero_output_for_mask else "previous",
            reverse=go_backwards,
        )
        for kept, state in zip(states[2:], last):
            kept[...] = stop_gradient(state)
        y = _returned(outputs, return_sequences, go_backwards)
        return ops.swapaxes(y, 0, 1) if return_sequences and not time_major else y, *last


def _register_cudnn(kind: str) -> None:
    plain = TABLE[kind][0].function

    @layer(f"CuDNN{kind}", outputs=1 + STATE_COUNTS[kind])
    def cudnn_layer(
        x: Tensor,
        mask: Tensor | None = None,
        kernel: Weight | None = None,
        recurrent_kernel: Weight | None = None,
        bias: Weight | None = None,
        *states: Any,
        units: int,
        return_sequences: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        time_major: bool = False,
        stateful: bool = False,
        unit_forget_bias: bool = True,
        writer: Writer,
    ) -> tuple[Tensor, ...]:
        """cuDNN reads each gate's part of a kernel as (units, inputs), and has a bias for each of the two kernels."""
        assert kernel is not None and recurrent_kernel is not None and bias is not None
        kernels = (
            ops.concat([part.reshape([units, -1]).T for part in ops.split(stored, GATE_COUNTS[kind], axis=1)], axis=1)
            for stored in (kernel, recurrent_kernel)
        )
        biases = bias.reshape([2, -1])
        walk = {"return_sequences": return_sequences, "go_backwards": go_backwards, "time_major": time_major}
        inputs = x, mask, *kernels, biases if kind == "GRU" else biases[0] + biases[1], *states
        return plain(*inputs, units=units, recurrent_activation="sigmoid", reset_after=True, writer=writer, **walk)


for _kind in ("SimpleRNN", "GRU", "LSTM"):
    _register(_kind)
for _kind in ("GRU", "LSTM"):
    _register_cudnn(_kind)


def _returned(outputs: Tensor, return_sequences: bool, go_backwards: bool) -> Tensor:
    """Keras gives the steps in the order in which it took them."""
    if not return_sequences:
        return outputs[0 if go_backwards else -1]
    return ops.flip(outputs, axis=0) if go_backwards else outputs


@layer("RNN.reverse")
def reverse_time(x: Tensor) -> Tensor:
    return ops.flip(x, axis=1)


def _to_gates(x: Tensor, kernel: Tensor, bias: Tensor | None, shares: Tensor | None, **window: Any) -> Tensor:
    """The convolution for all four gates. With dropout, each gate has its own mask on x."""
    if shares is None:
        return conv(x, kernel, bias, **window)
    parts = zip(ops.unstack(shares), ops.split(kernel, 4, axis=-1), [None] * 4 if bias is None else ops.split(bias, 4))
    gates = [conv(x * share, taps, offset, **window) for share, taps, offset in parts]
    return ops.concat(gates, axis=1 - kernel.ndim if window["data_format"] == "channels_first" else -1)


@layer(*_CONVOLUTIONAL, outputs=3)
def conv_lstm(
    x: Tensor,
    mask: Tensor | None = None,
    kernel: Weight | None = None,
    recurrent_kernel: Weight | None = None,
    bias: Weight | None = None,
    *states: Any,
    filters: int,
    kernel_size: Axes,
    strides: Axes = 1,
    padding: Literal["valid", "same"] = "valid",
    data_format: DataFormat = "channels_last",
    dilation_rate: Axes = 1,
    activation: str = "tanh",
    recurrent_activation: str = "keras2_hard_sigmoid",
    return_sequences: bool = False,
    go_backwards: bool = False,
    zero_output_for_mask: bool = False,
    stateful: Off = False,
    time_major: Off = False,
    use_bias: bool = True,
    unit_forget_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    training: bool | None = None,
    learning: bool = False,
    cell: Any = None,  # TF.js repeats the other options here
) -> tuple[Tensor, ...]:
    assert kernel is not None and recurrent_kernel is not None
    axis = 1 if data_format == "channels_first" else -1
    gates = LSTMGates(_activation(activation), _activation(recurrent_activation), axis=axis)
    window: dict[str, Any] = {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}

    def shares(first: Tensor, rate: float) -> Tensor | None:
        """Every step drops the same features."""
        return kept_share((4, *first.shape), rate, kernel) if in_training(training, learning) and rate else None

    x = ops.swapaxes(x, 0, 1)
    projected = _to_gates(x, kernel, bias, shares(x[0], dropout), data_format=data_format, **window)
    zeros = ops.zeros_like(ops.split(projected[0], 4, axis=axis)[0])
    remembered = shares(zeros, recurrent_dropout)

    def step(state: State, inputs: Tensor) -> State:
        hidden, cell_state = state
        from_hidden = _to_gates(hidden, recurrent_kernel, None, remembered, padding="same", data_format=data_format)
        return gates(inputs + from_hidden, cell_state).state

    outputs, last = over_time(
        step,
        projected,
        tuple(zeros if state is None else state for state in states[:2]),
        mask=None if mask is None else ops.swapaxes(mask, 0, 1),
        masked_output="zero" if zero_output_for_mask else "previous",
        reverse=go_backwards,
    )
    y = _returned(outputs, return_sequences, go_backwards)
    return ops.swapaxes(y, 0, 1) if return_sequences else y, *last
