"""Arithmetic, reductions and changes of shape, most of which Keras 3 and TensorFlow spell alike."""

from typing import Any

import numpy as np

from secant import nn, ops
from secant.base.dtypes import INTEGERS, bool_, float64, int32, int64, uint32, uint64
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.common.gather import gathered
from secant.interop.common.integer_division import mean_in_kind
from secant.interop.formats.keras.config import mapped
from secant.interop.formats.keras.ops.activations import ACTIVATIONS, masked_softmax, relu
from secant.interop.formats.keras.ops.common import Axes, floating, sorted_axes
from secant.interop.formats.keras.ops.core import unit_length
from secant.interop.formats.keras.ops.images import resized
from secant.interop.formats.keras.ops.operations.common import operation, operations, sizes_in, tensor_like, unary
from secant.tensor import Tensor
from secant.transforms import stop_gradient


def _narrowed(y: Tensor, *operands: Any) -> Tensor:
    """Where only Python ints decide the dtype, Keras and TensorFlow take int32."""
    is_asked = any(getattr(x, "dtype", bool_) != bool_ for x in operands)
    return y.astype(int32) if y.dtype == int64 and not is_asked else y


def _where(condition: Tensor, x: Any, y: Any) -> Tensor:
    return _narrowed(ops.where(condition, tensor_like(x, y), tensor_like(y, x)), x, y)


def _where_in_keras(condition: Tensor, x1: Any = None, x2: Any = None) -> Any:
    return ops.unstack(ops.argwhere(condition).T.astype(int32)) if x1 is None else _where(condition != 0, x1, x2)


def _where_in_tensorflow(condition: Tensor, x: Any = None, y: Any = None) -> Tensor:
    return ops.argwhere(condition) if x is None else _where(condition, x, y)


def _true_quotient(x: Any, y: Any) -> Tensor:
    """TensorFlow divides integers of 32 bits and more in float64."""
    kind = (x if isinstance(x, Tensor) else y).dtype
    x, y = tensor_like(x, y), tensor_like(y, x)
    return ops.divide(ops.asarray(x).astype(float64) if kind in INTEGERS and kind.itemsize >= 4 else x, y)


def _gather(x: Any, indices: Any, validate_indices: Any = None, axis: int | None = None, batch_dims: int = 0) -> Tensor:
    x = ops.asarray(tensor_like(x))
    return gathered(x, ops.asarray(indices), range(x.ndim)[batch_dims if axis is None else axis], batch_dims)


def _operand(other: Any, x: Tensor) -> Any:
    if other is None:
        raise ModelError(
            "Keras left the right side of this comparison out of the file. "
            "Write it with tf.equal or tf.not_equal, or export a SavedModel."
        )
    return tensor_like(other, x)


def _get_item(x: Tensor, key: Any = None, slice_spec: Any = None, var: None = None) -> Tensor:
    index = key if slice_spec is None else slice_spec
    index = mapped(index, dict, lambda parts: slice(parts["start"], parts["stop"], parts["step"]))
    return x[mapped(index, slice, lambda part: slice(*sizes_in((part.start, part.stop, part.step))))]


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    a, b = tensor_like(a, b), tensor_like(b, a)
    a, b = ops.conj(a) if adjoint_a else a, ops.conj(b) if adjoint_b else b
    transpose_a, transpose_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    return ops.matmul(ops.swapaxes(a, -1, -2) if transpose_a else a, ops.swapaxes(b, -1, -2) if transpose_b else b)


def _split(value: Tensor, num_or_size_splits: Any, axis: int = 0, num: None = None) -> Any:
    if isinstance(num_or_size_splits, int):
        return ops.split(value, num_or_size_splits, axis=axis)
    sizes = [value.shape[axis] - sum(num_or_size_splits) - 1 if size == -1 else size for size in num_or_size_splits]
    return ops.split(value, np.cumsum(sizes)[:-1].tolist(), axis=axis)


def _pad(x: Tensor, widths: Any, mode: str, filler: Any) -> Tensor:
    return ops.pad(x, widths, mode.lower(), constant_values=filler or 0)


def _resize(
    images: Tensor, size: Any, method: str = "bilinear", preserve_aspect_ratio: bool = False, antialias: bool = False
) -> Tensor:
    if preserve_aspect_ratio:
        raise UnsupportedError("preserve_aspect_ratio=True is not supported.")
    return resized(images, sizes_in(size), method, "channels_last", half_pixel_centers=True, antialias=antialias)


def _cast(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Tensor:
    return ops.asarray(x) if dtype is None else ops.asarray(x).astype(dtype)


def _camel(name: str) -> str:
    return name.title().replace("_", "")


def _register_binary(name: str, others: str) -> None:
    function = getattr(ops, name)
    names = f"ops.{_camel(name)} tf.math.{name} {others}"
    operation(names, lambda x, y: _narrowed(function(tensor_like(x, y), tensor_like(y, x)), x, y))


def _register_reduction(name: str) -> None:
    function = getattr(ops, name)

    def in_keras(x: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None, dtype: Any = None) -> Tensor:
        x = _cast(x, dtype)
        if initial is not None:  # of a maximum or a minimum, which may then be of nothing
            x = ops.pad(x, [(0, int(each in _axes(x, axis))) for each in range(x.ndim)], constant_values=initial)
        y = function(x, axis=axis, keepdims=bool(keepdims))
        is_widened = y.dtype in INTEGERS and x.dtype.itemsize < y.dtype.itemsize  # Keras stops at 32 bits
        return y.astype(dtype or (uint32 if y.dtype == uint64 else int32)) if is_widened else y

    def in_tensorflow(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The result has the input's dtype, so the mean of integers rounds toward zero."""
        reduce = mean_in_kind if name == "mean" else function
        return reduce(x, axis=_axes(x, axis), keepdims=bool(keepdims)).astype(x.dtype)

    operation(f"ops.{_camel(name)}" + (f" ops.A{name}" if name in ("max", "min") else ""), in_keras)
    operation(f"tf.math.reduce_{name}", in_tensorflow)


def _axes(x: Tensor, axis: Axes | None) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else sorted_axes(axis, x.ndim)


def _log_softmax(x: Tensor, axis: Axes | None = -1) -> Tensor:
    axes = _axes(x, axis)
    return x - ops.logsumexp(x, axis=axes, keepdims=True) if axes[1:] else nn.log_softmax(x, axes[0])


for _name in [
    "abs",
    "ceil",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "logical_not",
    "negative",
    "reciprocal",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
]:
    unary({f"ops.{_camel(_name)} tf.math.{_name}": getattr(ops, _name)})
for _name in [
    "hard_sigmoid",
    "hard_silu",
    "log_sigmoid",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "softplus",
    "softsign",
    "tanh",
]:
    unary({f"ops.{_camel(_name)} tf.math.{_name} tf.nn.{_name}": ACTIVATIONS[_name]})
for _name in ["all", "any", "logsumexp", "max", "mean", "min", "prod", "std", "sum"]:
    _register_reduction(_name)
for _name, _others in {
    "add": "tf.__operators__.add",
    "divide": "ops.TrueDivide",
    **dict.fromkeys(["equal", "not_equal"], ""),
    "floor_divide": "tf.math.floordiv tf.compat.v1.floor_div",
    "mod": "tf.math.floormod",
    "pow": "ops.Power",
    **dict.fromkeys(["greater", "greater_equal", "less", "less_equal", "logical_and", "logical_or", "logical_xor"], ""),
    **dict.fromkeys(["maximum", "minimum", "multiply", "squared_difference", "subtract"], ""),
}.items():
    _register_binary(_name, _others)

operations(
    {
        "ops.Absolute": lambda x: ops.abs(x),
        "ops.BroadcastTo tf.broadcast_to": lambda x, shape: ops.broadcast_to(x, sizes_in(shape)),
        "ops.Cast ops.ConvertToTensor tf.cast tf.convert_to_tensor": _cast,
        "ops.Ceil": lambda x: ops.ceil(floating(x)),
        "ops.Clip": lambda x, x_min, x_max: ops.clip(x, x_min, x_max),
        "ops.Concatenate tf.concat": lambda xs, axis=0: ops.concat(list(xs), axis=axis),
        "ops.Einsum": lambda *operands, subscripts, optimize=None: ops.einsum(subscripts, *map(tensor_like, operands)),
        "ops.Elu tf.nn.elu": lambda x, alpha=1.0: nn.elu(x, alpha),
        "ops.ExpandDims tf.expand_dims": lambda x, axis: ops.expand_dims(x, axis=axis),
        "ops.Flip tf.reverse": lambda x, axis=None: ops.flip(x, axis=axis),
        "ops.Floor": lambda x: ops.floor(floating(x)),
        "ops.Gelu tf.nn.gelu": lambda x, approximate=False: nn.gelu(x, "tanh" if approximate else "none"),
        "ops.GetItem tf.__operators__.getitem": _get_item,
        "ops.LeakyRelu": lambda x, negative_slope=0.2: nn.leaky_relu(x, negative_slope),
        "ops.LogSoftmax": _log_softmax,
        "ops.Matmul tf.linalg.matmul": _matmul,
        "ops.Moveaxis": lambda x, source, destination: ops.moveaxis(x, source, destination),
        "ops.OnesLike tf.ones_like": lambda x, dtype=None: ops.ones_like(x, dtype=dtype),
        "ops.Pad": lambda x, constant_values=None, *, pad_width, mode="constant": _pad(
            x, pad_width, mode, constant_values
        ),
        "ops.ReLU": relu,
        "ops.Repeat tf.repeat": lambda x, repeats, axis=None: ops.repeat(x, repeats, axis=axis),
        "ops.Reshape": lambda x, newshape: ops.reshape(x, sizes_in(newshape)),
        "ops.Silu": lambda x: nn.silu(floating(x)),
        "ops.Softmax": lambda x, axis=-1: masked_softmax(x, None, _axes(x, axis), zeroes=False),
        "ops.Split": lambda x, indices_or_sections, axis=0: ops.split(x, indices_or_sections, axis=axis),
        "ops.Squeeze tf.compat.v1.squeeze tf.squeeze": lambda x, axis=None: ops.squeeze(x, axis=axis),
        "ops.Stack tf.stack": lambda xs, axis=0: ops.stack(list(xs), axis=axis),
        "ops.StopGradient tf.stop_gradient": lambda x: stop_gradient(x),
        "ops.Swapaxes": lambda x, axis1, axis2: ops.swapaxes(x, axis1, axis2),
        "ops.Take": lambda x, indices, axis=None: ops.take(x, indices, axis=axis),
        "ops.Tile": lambda x, repeats: ops.tile(x, repeats),
        "ops.Transpose": lambda x, axes=None: ops.transpose(x, axes),
        "ops.Var tf.math.reduce_variance": lambda x, axis=None, keepdims=False: ops.var(
            x, axis=axis, keepdims=keepdims
        ),
        "ops.Where": _where_in_keras,
        "ops.ZerosLike tf.zeros_like": lambda x, dtype=None: ops.zeros_like(x, dtype=dtype),
        "tf.__operators__.eq": lambda x, other=None: x == _operand(other, x),
        "tf.__operators__.ne": lambda x, other=None: x != _operand(other, x),
        "tf.clip_by_value": lambda x, clip_value_min, clip_value_max: ops.clip(x, clip_value_min, clip_value_max),
        "tf.compat.v1.gather tf.gather": _gather,
        "tf.compat.v1.pad tf.pad": lambda x, paddings, mode="CONSTANT", constant_values=0: _pad(
            x, paddings, mode, constant_values
        ),
        "tf.compat.v1.shape tf.shape": lambda x, out_type="int32": ops.asarray(
            list(x.shape), dtype=out_type or "int32"
        ),
        "tf.compat.v1.transpose tf.transpose": lambda x, perm=None, conjugate=False: ops.transpose(x, perm),
        "tf.identity": lambda x: x,
        "tf.image.resize": _resize,
        "tf.math.argmax": lambda x, axis=None, output_type="int64": ops.argmax(x, axis=axis or 0).astype(output_type),
        "tf.math.divide tf.math.truediv": _true_quotient,
        "tf.math.l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(x, axis, epsilon**0.5),
        "tf.nn.bias_add": lambda x, bias: x + tensor_like(bias, x),
        "tf.nn.leaky_relu": lambda x, alpha=0.2: nn.leaky_relu(x, alpha),
        "tf.nn.log_softmax": lambda x, axis=None: nn.log_softmax(x, -1 if axis is None else axis),
        "tf.nn.softmax": lambda x, axis=None: nn.softmax(x, -1 if axis is None else axis),
        "tf.reshape": lambda x, shape: ops.reshape(x, sizes_in(shape)),
        "tf.split": _split,
        "tf.tile": lambda x, multiples: ops.tile(x, sizes_in(multiples)),
        "tf.unstack": lambda x, num=None, axis=0: ops.unstack(x, axis=axis),
        "tf.where": _where_in_tensorflow,
    }
)
