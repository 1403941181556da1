"""Products, convolutions, pools, norms and activations, as the high-level ops that runtimes have fast kernels for."""

import math
from collections.abc import Callable
from typing import Any

from secant.base.dtypes import FLOATS, bfloat16, float16, float32, int32, uint8
from secant.base.sizes import Shape, Size, exact_quotient, is_one, is_static, product, same
from secant.compiler.passes.expansion import scattered_windows, zero_padded
from secant.compiler.rewriting import made_by, uniform_number
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.nodes import (
    early_forms,
    exists,
    flat_widths,
    form,
    forms,
    mapped,
    node,
    onnx_node,
    vector,
)
from secant.interop.formats.onnx.export.translation import first_rules
from secant.nn.pooling import Pooling
from secant.nn.spatial import channels_first, channels_last, extent
from secant.ops._support.resampling import Resampling, Stretch, Stretches
from secant.primitives import elementwise as p
from secant.primitives.convolution import Geometry, windows
from secant.primitives.indexing import take
from secant.primitives.matmul import is_product, swap_last
from secant.primitives.movement import Widths, inverse, iota, pad, permuted, transpose
from secant.primitives.rules import full, reshape_to, zeros_like

Axes = tuple[int, ...]

# Runtimes have most layers only for these. Other dtypes are spelt out in simpler ops.
SINGLE = frozenset({float32, float16, bfloat16})
COORDINATES = frozenset({"half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"})  # of Resize


@first_rules.append
def _widened_operands(primitive: Primitive, *operands: Value, **params: Any) -> Value | None:
    """ONNX's MatMul and Conv have no accumulator dtype."""
    if not is_product(primitive) or "dtype" not in params:
        return None
    dtype = params.pop("dtype")
    return primitive(*(x.astype(dtype) for x in operands), **params)


@form("matmul", table=early_forms)
def _matmul(result: ArrayType, x: Value, y: Value) -> Value:
    if any(same(operand.size, 0) for operand in (x, y)):
        return full(result.shape, 0, result.dtype)
    transposed = [made_by(operand, transpose) for operand in (x, y)]
    if len(result.shape) > 2 or x.dtype not in FLOATS or not any(transposed):
        return node("MatMul", x, y, like=result)
    operands = [made.operands[0] if made else operand for made, operand in zip(transposed, (x, y))]
    return node("Gemm", *operands, like=result, **{f"trans{name}": 1 for name, made in zip("AB", transposed) if made})


@first_rules.append
def _with_bias(primitive: Primitive, *operands: Value, **_: Any) -> Value | None:
    """A vector that is added to a convolution or a product of matrices becomes the third input of its node."""
    if primitive is not p.add or operands[1].ndim != 1 or operands[0].dtype not in FLOATS or operands[0].ndim < 2:
        return None
    y, bias = operands
    transposed = made_by(y, transpose)
    made = made_by(transposed.operands[0] if transposed else y, onnx_node)
    if not made or len(made.operands) != 2 or not same(bias.shape[0], y.shape[-1]):
        return None
    operator, (result,) = made.params["operator"], made.params["results"][:1]
    if transposed and operator.name in ("Conv", "ConvTranspose") and transposed.params["axes"][-1] == 1:
        return permuted(onnx_node(*made.operands, bias, **made.params)[0], transposed.params["axes"])
    if not transposed and operator.name in ("Gemm", "MatMul") and y.ndim == 2:
        return node("Gemm", *made.operands, bias, like=result, **dict(operator.attributes))
    return None


def _is_attribute(widths: Widths) -> bool:
    return all(isinstance(width, int) and width >= 0 for width in flat_widths(widths))


def _layer(name: str, result: ArrayType, x: Value, filters: Value, geometry: Geometry, **more: Any) -> Value:
    """A convolution of values with channels last, by a node that has them first."""
    rank, (batch, *spatial, channels) = x.ndim - 2, result.shape
    y = node(
        name,
        channels_first(x),
        permuted(filters, (rank + 1, rank, *range(rank))),
        like=ArrayType((batch, channels, *spatial), result.dtype),
        strides=geometry.strides,
        dilations=geometry.dilations,
        pads=flat_widths(geometry.padding),
        group=geometry.groups,
        **({"kernel_shape": filters.shape[:rank]} if is_static(filters.shape[:rank]) else {}),
        **more,
    )
    return channels_last(y)


def _by_group(x: Value, rows: Size, groups: int, taps: Size = 1) -> Value:
    """(…, *taps, channels) as (groups, rows, taps × channels of a group)"""
    width = x.shape[-1] // groups
    return reshape_to(permuted(reshape_to(x, (rows, taps, groups, width)), (2, 0, 1, 3)), (groups, rows, taps * width))


def _patches(x: Value, window: Shape, geometry: Geometry) -> Value:
    found = windows(
        zero_padded(x, geometry.padding), window=window, strides=geometry.strides, dilations=geometry.dilations
    )
    return _by_group(found, product(found.shape[: x.ndim - 1]), geometry.groups, product(window))


def _flat(x: Value, groups: int) -> Value:
    return _by_group(x, product(x.shape[:-1]), groups)


@form("conv", table=early_forms)
def _conv(result: ArrayType, x: Value, filters: Value, geometry: Geometry) -> Value | None:
    if any(same(size, 0) for size in (*x.shape, *filters.shape)):
        return full(result.shape, 0, result.dtype)
    if x.dtype not in SINGLE:
        y = _patches(x, filters.shape[:-2], geometry) @ _flat(filters, geometry.groups)
        return reshape_to(permuted(y, (1, 0, 2)), result.shape)
    if not _is_attribute(geometry.padding):
        x, geometry = zero_padded(x, geometry.padding), geometry.unpadded
    return _layer("Conv", result, x, filters, geometry)


def _unsigned(x: Value) -> Value:
    """Values and their zero point may both move by 128. With signed ones, runtimes' sums saturate on some CPUs."""
    return x if x.dtype == uint8 else (x.astype(int32) + 128).astype(uint8)


@form("integer_matmul", table=early_forms)
def _integer_matmul(result: ArrayType, x: Value, y: Value, x_zero: Value, y_zero: Value) -> Value | None:
    is_by_column = y.ndim == 2 and y_zero.ndim > 0 and same(y_zero.size, y_zero.shape[-1])
    if not is_one(x_zero.size) or not (is_one(y_zero.size) or is_by_column):
        return None
    zeros = reshape_to(x_zero, ()), reshape_to(y_zero, () if is_one(y_zero.size) else (y_zero.size,))
    return node("MatMulInteger", *map(_unsigned, (x, y, *zeros)), like=result)


@form("conv_filter_gradient", table=early_forms)
def _conv_filter_gradient(result: ArrayType, x: Value, dy: Value, geometry: Geometry, window: Shape) -> Value:
    y = swap_last(_patches(x, window, geometry)) @ _flat(dy, geometry.groups)
    return reshape_to(permuted(y, (1, 0, 2)), result.shape)


@form("conv_input_gradient", table=early_forms)
def _conv_input_gradient(result: ArrayType, dy: Value, filters: Value, geometry: Geometry, spatial: Shape) -> Value:
    if any(same(size, 0) for size in (*dy.shape, *filters.shape)):
        return full(result.shape, 0, result.dtype)
    (strides, dilations, padding, groups), window = geometry[:4], filters.shape[:-2]
    reach = tuple((n - 1) * step + extent(k, gap) for n, step, k, gap in zip(dy.shape[1:], strides, window, dilations))
    cuts = tuple((before, whole - before - size) for whole, size, (before, _) in zip(reach, spatial, padding))
    uncut = ArrayType((dy.shape[0], *reach, result.shape[-1]), dy.dtype)
    if dy.dtype not in SINGLE:
        products = _flat(dy, groups) @ swap_last(_flat(filters, groups))
        by_tap = reshape_to(products, (groups, products.shape[1] * product(window), filters.shape[-2]))
        patches = reshape_to(permuted(by_tap, (1, 0, 2)), (*dy.shape[:-1], *window, result.shape[-1]))
        y = scattered_windows(patches, reach, strides=strides, dilations=dilations)
    elif _is_attribute(cuts):
        return _layer("ConvTranspose", result, dy, filters, geometry._replace(padding=cuts))
    else:
        y = _layer("ConvTranspose", uncut, dy, filters, geometry.unpadded)
    return zero_padded(y, tuple((-before, -after) for before, after in cuts))


@form("windows")
def _windows(result: ArrayType, x: Value, window: Shape, strides: Axes, dilations: Axes) -> Value:
    rank = len(window)
    for axis in reversed(range(rank)):
        starts, taps = iota(shape=(result.shape[1 + axis], 1), start=0), iota(shape=(window[axis],), start=0)
        x = take(x, starts * strides[axis] + taps * dilations[axis], axis=1 + axis)
    return permuted(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))


forms["overlap_add"] = lambda result, x, **params: scattered_windows(x, **params)


def _pool(name: str, result: ArrayType, x: Value, pooling: Pooling, border: Widths, **more: Any) -> Value | None:
    if set(pooling.dilations) != {1}:
        more["dilations"] = pooling.dilations
    if x.dtype not in SINGLE or len(border) > 3 or not exists(name, *more) or same(x.size, 0):
        return None
    return node(
        name, x, like=result, kernel_shape=pooling.window, strides=pooling.strides, pads=flat_widths(border), **more
    )


def _fits(pooling: Pooling) -> bool:
    """Whether the border can be an attribute. Runtimes want it narrower than the window."""
    return _is_attribute(pooling.border) and all(max(pair) < taps for pair, taps in zip(pooling.border, pooling.window))


def _framed(x: Value, widths: Widths, filler: float) -> Value:
    return pad(x, x.like(filler), widths=((0, 0), (0, 0), *widths))


@form("nn.max_pool", table=early_forms)
def _max_pool(result: ArrayType, x: Value, pooling: Pooling) -> Value | None:
    if x.dtype not in FLOATS:
        return None
    if _fits(pooling):
        return _pool("MaxPool", result, x, pooling, pooling.border)
    return _pool("MaxPool", result, _framed(x, pooling.border, -math.inf), pooling, ((0, 0),) * (x.ndim - 2))


@form("nn.avg_pool", table=early_forms)
def _avg_pool(result: ArrayType, x: Value, pooling: Pooling, count_include_pad: bool) -> Value | None:
    is_mixed = count_include_pad and not all(same(more, 0) for more in pooling.overhang)
    if _fits(pooling) and not is_mixed:
        return _pool("AveragePool", result, x, pooling, pooling.border, count_include_pad=int(count_include_pad))
    if not count_include_pad or not _fits(pooling):
        return None
    overhang = tuple((0, more) for more in pooling.overhang)
    return _pool("AveragePool", result, _framed(x, pooling.padding, 0), pooling, overhang, count_include_pad=0)


@form("nn.layer_norm", table=early_forms)
def _layer_norm(
    result: ArrayType, x: Value, eps: Value, *learnt: Value, axes: Axes, affine: tuple[str, ...]
) -> Value | None:
    epsilon, given = uniform_number(eps), dict(zip(affine, learnt))
    if epsilon is None or x.dtype not in SINGLE or not exists("LayerNormalization"):
        return None
    weight = given.get("weight") or full(x.shape[axes[0] :], 1, x.dtype)
    return node("LayerNormalization", x, weight, given.get("bias"), like=result, axis=-len(axes), epsilon=epsilon)


@form("nn.rms_norm", table=early_forms)
def _rms_norm(result: ArrayType, x: Value, eps: Value, *weight: Value, axes: Axes) -> Value | None:
    epsilon = uniform_number(eps)
    if epsilon is None or x.dtype not in SINGLE or not exists("RMSNormalization"):
        return None
    scale = weight[0] if weight else full(x.shape[axes[0] :], 1, x.dtype)
    return node("RMSNormalization", x, scale, like=result, axis=-len(axes), epsilon=epsilon)


@form("nn.batch_norm", table=early_forms)
def _batch_norm(
    result: ArrayType, x: Value, eps: Value, mean: Value, variance: Value, *learnt: Value, affine: tuple[str, ...]
) -> Value | None:
    epsilon, given = uniform_number(eps), dict(zip(affine, learnt))
    if epsilon is None or x.dtype not in SINGLE:
        return None
    weight, bias = given.get("weight") or full(mean.shape, 1, x.dtype), given.get("bias") or zeros_like(mean)
    return node("BatchNormalization", x, weight, bias, mean, variance, like=result, epsilon=epsilon)


@form("image.resize", table=early_forms)
def _resize(result: ArrayType, x: Value, resampling: Resampling, stretches: Stretches, axes: Axes) -> Value | None:
    """Only where the sizes say it all, and runtimes agree with the specification."""
    mode, coordinates, rounding = resampling.mode, resampling.coordinates, resampling.rounding
    # A runtime finds positions in float32, where a tie between two nearest elements may fall either way.
    if mode == "nearest" and not all(_is_exact(resampling, stretch) for _, stretch in stretches):
        return None
    if (mode, coordinates, rounding) == ("nearest", "tf_half_pixel_for_nn", "floor"):
        coordinates, rounding = "half_pixel", "round_prefer_ceil"  # the same, as ONNX now says it
    by_sizes = all(same(each.up * each.old, each.down * each.new) for _, each in stretches)
    if not by_sizes or resampling.antialias or x.dtype not in SINGLE or x.ndim != 4 or coordinates not in COORDINATES:
        return None
    changed = [axis for axis, each in stretches if not same(each.old, each.new)]
    if len(changed) > 2:
        return None
    last = sorted(list(dict.fromkeys([*changed, *axes, 3, 2]))[:2])
    order = (*(axis for axis in range(4) if axis not in last), *last)
    like = ArrayType(tuple(result.shape[axis] for axis in order), x.dtype)
    settings: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        settings["nearest_mode"] = rounding
    if mode == "cubic":
        settings["cubic_coeff_a"] = float(resampling.cubic_coefficient)
        settings["exclude_outside"] = int(resampling.exclude_outside)
    y = node("Resize", permuted(x, order), None, None, vector(like.shape), like=like, **settings)
    return permuted(y, inverse(order))


def _is_exact(resampling: Resampling, stretch: Stretch) -> bool:
    """Whether no rounding can tell: the elements are repeated, or the scale is 1 over a power of two."""
    down = exact_quotient(stretch.old, stretch.new)
    is_halved = down is not None and is_static([down]) and down.bit_count() == 1
    return resampling.repeats(stretch) is not None or (is_halved and resampling.coordinates != "align_corners")


@form("relu", table=early_forms)
def _relu(result: ArrayType, x: Value) -> Value:
    return mapped("Relu", x) if x.dtype in FLOATS else p.maximum(x, x.like(0))


@form("gelu", table=early_forms)
def _gelu(result: ArrayType, x: Value, approximate: str) -> Value | None:
    return mapped("Gelu", x, approximate=approximate) if x.dtype in SINGLE and exists("Gelu") else None


early_forms["softmax"] = lambda result, x, axis: node("Softmax", x, like=result, axis=axis)
early_forms["log_softmax"] = lambda result, x, axis: node("LogSoftmax", x, like=result, axis=axis)


def _activation(name: str, attributes: Callable[..., dict[str, float] | None] = dict) -> Callable[..., Value | None]:
    """`attributes` turns the scalar operands into the op's attributes, or gives None if it cannot follow them."""

    def activation(result: ArrayType, x: Value, *settings: Value) -> Value | None:
        numbers = list(map(uniform_number, settings))
        given = None if None in numbers else attributes(*numbers)
        if given is None or x.dtype not in SINGLE or not exists(name):
            return None
        return mapped(name, x, **{key: float(number) for key, number in given.items()})

    return activation


early_forms |= {
    "nn.leaky_relu": _activation("LeakyRelu", lambda slope: {"alpha": slope}),
    "nn.elu": _activation("Elu", lambda alpha: {"alpha": alpha}),
    "nn.selu": _activation("Selu"),
    "nn.softplus": _activation("Softplus", lambda beta, threshold: {} if beta == 1 and threshold >= 20 else None),
    "nn.hardsigmoid": _activation("HardSigmoid", lambda: {"alpha": 1 / 6, "beta": 0.5}),
    "nn.hardswish": _activation("HardSwish"),
    "nn.relu6": lambda result, x: p.minimum(p.maximum(x, x.like(0)), x.like(6)),
}
