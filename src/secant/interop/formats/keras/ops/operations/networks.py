"""The functions of `keras.ops.nn`: activations, convolutions, pools, norms, attention and losses."""

import math
from collections.abc import Callable
from typing import Any

from secant import linalg, nn, ops
from secant.base.dtypes import FLOATS, float32, int32, int64, promote
from secant.base.errors import UnsupportedError
from secant.base.sizes import product
from secant.interop.formats.keras.ops import images
from secant.interop.formats.keras.ops.activations import ACTIVATIONS
from secant.interop.formats.keras.ops.common import (
    TABLE,
    each,
    floating,
    sorted_axes,
    spread,
    tensorflow_op,
)
from secant.interop.formats.keras.ops.core import unit_length
from secant.interop.formats.keras.ops.operations.common import operation, operations, tensor
from secant.tensor import Tensor

EPSILON = 1e-7  # Keras's default
LAST = "channels_last"


def _register_convolution(name: str, layer: Callable[..., Tensor]) -> None:
    def convolution(
        x: Tensor,
        *kernels: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        output_padding: Any = None,
    ) -> Tensor:
        window = {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}
        window |= {} if output_padding is None else {"output_padding": output_padding}
        return layer(tensor(x), *map(tensor, kernels), data_format=data_format or LAST, **window)

    operation(name, convolution)


def _register_pools(kind: str) -> None:
    def pool(x: Tensor, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: Any = None) -> Tensor:
        layer = TABLE[f"{kind}Pooling1D"][0].function
        return layer(x, pool_size=pool_size, strides=strides, padding=padding, data_format=data_format or LAST)

    def adaptive(x: Tensor, output_size: Any, data_format: str | None = None) -> Tensor:
        layer = TABLE[f"Adaptive{kind}Pooling1D"][0].function
        return layer(x, output_size=output_size, data_format=data_format or LAST)

    operations({f"ops.{kind}Pool": pool, f"ops.Adaptive{kind}Pool": adaptive})


def one_hot(x: Tensor, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    return ops.one_hot(x.astype(int64), num_classes, axis=axis, dtype=dtype or float32)


def _multi_hot(x: Tensor, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    return ops.max(one_hot(x, num_classes, axis, dtype), axis=int(x.ndim > 1))


def _probabilities(x: Tensor) -> Tensor:
    return ops.clip(x, EPSILON, 1 - EPSILON)


def binary_crossentropy(target: Any, output: Tensor, from_logits: bool = False) -> Tensor:
    target = tensor(target, output.dtype)
    if from_logits:
        return nn.binary_cross_entropy_with_logits(output, target, reduction="none")
    return -target * ops.log(_probabilities(output)) - (1 - target) * ops.log(1 - _probabilities(output))


def categorical_crossentropy(target: Any, output: Tensor, from_logits: bool = False, axis: int = -1) -> Tensor:
    if from_logits:
        return -ops.sum(tensor(target) * nn.log_softmax(output, axis), axis=axis)
    shares = _probabilities(output / ops.sum(output, axis=axis, keepdims=True))
    return -ops.sum(tensor(target) * ops.log(shares), axis=axis)


def _sparse_crossentropy(target: Any, output: Tensor, from_logits: bool = False, axis: int = -1) -> Tensor:
    logits = ops.moveaxis(output if from_logits else ops.log(_probabilities(output)), axis, -1)
    labels = tensor(target, int64).reshape([-1])
    losses = tensorflow_op("SparseSoftmaxCrossEntropyWithLogits")(logits.reshape([-1, logits.shape[-1]]), labels)[0]
    return losses.reshape(logits.shape[:-1])


def _ctc_loss(target: Any, output: Tensor, target_length: Any, output_length: Any, mask_index: int = 0) -> Tensor:
    scores = ops.swapaxes(nn.log_softmax(output, -1), 0, 1)
    labels, steps, lengths = (tensor(x, int64) for x in (target, output_length, target_length))
    return nn.ctc_loss(scores, labels, steps, lengths, blank=mask_index % output.shape[-1], reduction="none")


def _ctc_decode(
    inputs: Tensor,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int = 0,
) -> list[Tensor]:
    """The labels, moved to the front of rows that end in -1, and each row's negated score."""
    if strategy != "greedy":
        raise UnsupportedError(f"strategy={strategy!r} is not supported. End the model before it, with outputs=.")
    best, is_live = ops.argmax(inputs, axis=-1), ops.arange(inputs.shape[1]) < tensor(sequence_lengths)[:, None]
    is_kept = is_live & (best != mask_index % inputs.shape[-1])
    if merge_repeated:
        is_kept &= best != ops.pad(best, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    labels = ops.take_along_axis(ops.where(is_kept, best, -1), ops.argsort(~is_kept, axis=1), axis=1)
    return [labels[None].astype(int32), -ops.sum(ops.where(is_live, ops.max(inputs, axis=-1), 0), 1, keepdims=True)]


def moments(x: Tensor, axes: Any, keepdims: bool = False) -> list[Tensor]:
    return [statistic(x, axis=axes, keepdims=keepdims) for statistic in (ops.mean, ops.var)]


def _affine(y: Tensor, axes: tuple[int, ...], scale: Any, offset: Any) -> Tensor:
    y = y if scale is None else y * spread(tensor(scale, y.dtype), y, axes)
    return y if offset is None else y + spread(tensor(offset, y.dtype), y, axes)


def _batch_norm(
    x: Tensor, mean: Any, variance: Any, offset: Any = None, scale: Any = None, axis: int = -1, epsilon: float = 1e-3
) -> Tensor:
    axes = sorted_axes(axis, x.ndim)
    centred = _affine(x, axes, None, -tensor(mean))
    return _affine(_affine(centred, axes, ops.rsqrt(tensor(variance) + epsilon), None), axes, scale, offset)


def _wide(x: Tensor) -> Tensor:
    return x.astype(promote(x.dtype, float32) if x.dtype in FLOATS else float32)


def _layer_norm(
    x: Tensor, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: Any = None, rms_scaling: bool = False
) -> Tensor:
    wide, axes = _wide(x), sorted_axes(axis, x.ndim)
    mean, variance = moments(wide, axes, keepdims=True)
    y = (wide if rms_scaling else wide - mean) * ops.rsqrt(variance + (EPSILON if epsilon is None else epsilon))
    return _affine(y, axes, gamma, None if rms_scaling else beta).astype(x.dtype)


def _rms_norm(x: Tensor, scale: Any = None, axis: Any = -1, epsilon: Any = None) -> Tensor:
    wide = _wide(x)
    y = wide * ops.rsqrt(ops.mean(wide * wide, axis=axis, keepdims=True) + (EPSILON if epsilon is None else epsilon))
    return (y if scale is None else y * tensor(scale, y.dtype)).astype(x.dtype)


def _normalize(x: Tensor, axis: Any = -1, order: int = 2, epsilon: Any = None) -> Tensor:
    x, least = floating(x), EPSILON if epsilon is None else epsilon
    if order == 2:
        return unit_length(x, axis, least)
    return x / ops.maximum(linalg.norm(x, order, axis, keepdims=True), least)


def _attention(
    query: Tensor,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    attn_logits_soft_cap: None = None,
) -> Tensor:
    """Heads follow time. A row whose keys are all hidden weighs them evenly."""
    if attn_logits_soft_cap is not None:
        raise UnsupportedError("attn_logits_soft_cap is not supported: most of Keras's back ends ignore it.")
    query, key, value = (ops.swapaxes(tensor(x), 1, 2) for x in (query, key, value))
    key, value = (ops.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    offsets = None if bias is None else tensor(bias, query.dtype)
    if mask is None and (bias is None or not is_causal):
        return ops.swapaxes(
            nn.scaled_dot_product_attention(query, key, value, offsets, 0.0, is_causal, scale=scale), 1, 2
        )
    visible = ops.asarray(True) if mask is None else tensor(mask) != 0
    if is_causal:
        visible = visible & (ops.arange(query.shape[2])[:, None] >= ops.arange(key.shape[2]))
    offsets = ops.where(visible, 0 if offsets is None else offsets, -math.inf).astype(query.dtype)
    y = nn.scaled_dot_product_attention(query, key, value, offsets, scale=scale)
    is_blind = ~ops.any(visible, axis=-1, keepdims=True)
    return ops.swapaxes(ops.where(is_blind, ops.mean(value, axis=2, keepdims=True), y), 1, 2)


def _unfold(x: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    taps, margins = each(kernel_size, 2), [(margin, margin) for margin in each(padding, 2)]
    found = images.patches(ops.pad(ops.moveaxis(x, 1, -1), [(0, 0), *margins, (0, 0)]), taps, stride, dilation, "valid")
    columns = found.reshape([x.shape[0], product(found.shape[1:3]), product(taps), x.shape[1]])
    return ops.permute_dims(columns, (0, 3, 2, 1)).reshape([x.shape[0], found.shape[3], columns.shape[1]])


def _fold(
    x: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    margins = [(margin, margin) for margin in each(padding, 2)]
    return nn.fold(x, each(output_size, 2), each(kernel_size, 2), [*each(dilation, 2)], margins, [*each(stride, 2)])


def _is_first(data_format: str | None) -> bool:
    return data_format in ("channels_first", "NCHW")


_register_convolution("ops.Conv", images.conv)
_register_convolution("ops.ConvTranspose", images.conv_transpose)
_register_convolution("ops.DepthwiseConv", images.depthwise_conv)
_register_convolution("ops.SeparableConv", images.separable_conv)
_register_pools("Max")
_register_pools("Average")
operations(
    {
        "ops.BatchNorm": _batch_norm,
        "ops.BinaryCrossentropy": binary_crossentropy,
        "ops.CategoricalCrossentropy": categorical_crossentropy,
        "ops.Celu": lambda x, alpha=1.0: nn.celu(x, alpha),
        "ops.CTCDecode": _ctc_decode,
        "ops.CTCLoss": _ctc_loss,
        "ops.DepthToSpace tf.nn.depth_to_space tf.compat.v1.depth_to_space": lambda x, block_size, data_format=None: (
            ops.depth_to_space(x, block_size, channels_first=_is_first(data_format))
        ),
        "ops.DotProductAttention": _attention,
        "ops.Fold": _fold,
        "ops.Glu": lambda x, axis=-1: nn.glu(x, axis),
        "ops.HardShrink": lambda x, threshold=0.5: nn.hardshrink(x, threshold),
        "ops.HardTanh": lambda x: ACTIVATIONS["hard_tanh"](x),
        "ops.LayerNorm": _layer_norm,
        "ops.Mish": lambda x: ACTIVATIONS["mish"](x),
        "ops.Moments tf.nn.moments": lambda x, axes, shift=None, keepdims=False: moments(x, axes, keepdims),
        "ops.MultiHot": _multi_hot,
        "ops.Normalize": _normalize,
        "ops.OneHot": one_hot,
        "ops.Polar": lambda size, angle: ops.complex(size * ops.cos(angle), size * ops.sin(angle)),
        "ops.PSNR": lambda x1, x2, max_val: 10 * ops.log10(max_val**2 / ops.mean(ops.square(x1 - x2))),
        "ops.RMSNorm": _rms_norm,
        "ops.SoftShrink": lambda x, threshold=0.5: nn.softshrink(x, threshold),
        "ops.SpaceToDepth tf.nn.space_to_depth tf.compat.v1.space_to_depth": lambda x, block_size, data_format=None: (
            ops.space_to_depth(x, block_size, channels_first=_is_first(data_format))
        ),
        "ops.SparseCategoricalCrossentropy": _sparse_crossentropy,
        "ops.Sparsemax": lambda x, axis=-1: ops.moveaxis(ACTIVATIONS["sparsemax"](ops.moveaxis(x, axis, -1)), -1, axis),
        "ops.SparsePlus": lambda x: ACTIVATIONS["sparse_plus"](x),
        "ops.SparseSigmoid": lambda x: ACTIVATIONS["sparse_sigmoid"](x),
        "ops.Squareplus": lambda x, b=4: (x + ops.sqrt(x * x + b)) / 2,
        "ops.TanhShrink": lambda x: ACTIVATIONS["tanh_shrink"](x),
        "ops.Threshold": lambda x, threshold, default_value: nn.threshold(x, threshold, default_value),
        "ops.Unfold": _unfold,
    }
)
