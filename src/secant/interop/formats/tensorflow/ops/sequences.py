"""The fused ops of speech models: recurrent cells, spectrograms, and decoding. Time is the first axis."""

import math
from typing import Any

import numpy as np

from secant import fft, ops, signal
from secant.base.dtypes import float32
from secant.interop.common.checks import only, require
from secant.interop.formats.tensorflow.ops.common import numbers, size_tensor, tf_op
from secant.interop.graph.op_table import Integers, Weight
from secant.nn.recurrent import GRUGates, LSTMGates
from secant.tensor import Tensor
from secant.transforms.control import scan


def _lstm_step(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weights: list[Tensor],
    order: str,
    forget_bias: float,
    clip: float,
    peeps: bool,
) -> list[Tensor]:
    """The fields of an LSTMStep are in the order of TensorFlow's outputs."""
    w, peep_in, peep_forget, peep_out, bias = weights
    peepholes = (peep_in, peep_forget, peep_out) if peeps else None
    gates = LSTMGates(order=order, peepholes=peepholes, forget_bias=forget_bias, cell_clip=clip)
    return list(gates(ops.concat([x, hidden], axis=1) @ w + bias, cell))


@tf_op("LSTMBlockCell", outputs=7)
def lstm_cell(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    *weights: Weight,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Tensor]:
    return _lstm_step(x, cell, hidden, list(weights), "icfo", forget_bias, cell_clip, use_peephole)


def _register_lstm(name: str, order: str, usual_bias: float, usual_clip: float) -> None:
    @tf_op(name, outputs=7)
    def lstm(
        length: Tensor,
        x: Tensor,
        cell: Tensor,
        hidden: Tensor,
        *weights: Weight,
        forget_bias: float = usual_bias,
        cell_clip: float = usual_clip,
        use_peephole: bool = False,
    ) -> list[Tensor]:
        """Steps from `length` on give zeros."""

        def step(state: Any, now: Tensor) -> Any:
            found = _lstm_step(now, state[0], state[1], list(weights), order, forget_bias, cell_clip, use_peephole)
            return (found[1], found[6]), found

        is_run = (ops.arange(x.shape[0]) < length)[:, None, None]
        return [ops.where(is_run, y, 0) for y in scan(step, (cell, hidden), x)[1]]


_register_lstm("BlockLSTM", "icfo", 1.0, 3.0)
_register_lstm("BlockLSTMV2", "ifco", 0.0, 0.0)


@tf_op("GRUBlockCell", outputs=4)
def gru_cell(x: Tensor, hidden: Tensor, w_gates: Weight, w: Weight, b_gates: Weight, b: Weight) -> list[Tensor]:
    def candidate_of(reset_gate: Tensor) -> Tensor:
        return ops.concat([x, hidden * reset_gate], axis=1) @ w + b

    reset, update = ops.split(ops.concat([x, hidden], axis=1) @ w_gates + b_gates, 2, axis=1)
    return list(GRUGates()(reset, update, candidate_of, hidden))


@tf_op("AudioSpectrogram")
def spectrogram(x: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Tensor:
    """(samples, channels) -> (channels, frames, frequencies)."""
    frames = signal.frame(x.mT, window_size, stride) * signal.hann_window(window_size, dtype=float32)
    spectrum = fft.rfft(frames, 1 << (window_size - 1).bit_length())
    return ops.square(ops.real(spectrum)) + ops.square(ops.imag(spectrum)) if magnitude_squared else ops.abs(spectrum)


def _mel_filters(bins: int, rate: int, count: int, lowest: float, highest: float) -> np.ndarray:
    """Triangles on the mel scale, as a matrix (bins, count)."""

    def mel(hertz: Any) -> Any:
        return 1127 * np.log1p(hertz / 700)

    width, places = rate / 2 / (bins - 1), np.arange(bins)[:, None]
    steps = (mel(places * width) - mel(lowest)) / (mel(highest) - mel(lowest)) * (count + 1)
    is_used = (places >= int(1.5 + lowest / width)) & (places <= int(highest / width))
    return np.maximum(1 - abs(steps - np.arange(1, count + 1)), 0) * is_used


@tf_op("Mfcc")
def cepstrum(
    power: Tensor,
    rate: Integers,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Tensor:
    count, limits = filterbank_channel_count, (lower_frequency_limit, upper_frequency_limit)
    filters = _mel_filters(int(power.shape[-1]), only(rate, "sample_rate"), count, *limits)
    angles = np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * math.pi / count
    logs = ops.log(ops.maximum(ops.sqrt(ops.astype(power, np.float64)) @ filters, 1e-12))
    return ops.astype(logs @ (math.sqrt(2 / count) * np.cos(angles)), float32)


@tf_op("CTCGreedyDecoder", outputs=4)
def decode_greedily(
    scores: Tensor, lengths: Tensor, *, merge_repeated: bool = False, blank_index: int = -1
) -> list[Tensor]:
    """The best class of each step without the blanks, as a sparse tensor, and minus the sum of the best scores."""
    require(lengths <= size_tensor(scores.shape[0]), "a length exceeds the sequence.")
    best, is_run = numbers(ops.argmax(scores, 2)).T, np.arange(int(scores.shape[0])) < numbers(lengths)[:, None]
    kept = is_run & (best != blank_index % int(scores.shape[2]))
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    indices = np.column_stack([np.nonzero(kept)[0], np.cumsum(kept, axis=1)[kept] - 1])
    shape = size_tensor([len(kept), int(kept.sum(axis=1).max(initial=0))])
    total = ops.sum(ops.where(is_run, ops.max(scores, 2).mT, 0), axis=1, keepdims=True)
    return [ops.asarray(indices), ops.asarray(best[kept]), shape, -total]
