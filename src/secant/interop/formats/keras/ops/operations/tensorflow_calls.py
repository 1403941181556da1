"""The rest of the TensorFlow functions that Keras 2 models call, and the graph nodes that it kept before 2.4."""

from collections.abc import Callable
from typing import Any

import numpy as np

from secant import fft, linalg, nn, ops, signal, special
from secant.base.dtypes import int32, int64
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.formats.keras.ops import images
from secant.interop.formats.keras.ops.common import TABLE, each, replaceable, tensorflow_op
from secant.interop.formats.keras.ops.operations import arrays, networks, signals
from secant.interop.formats.keras.ops.operations.common import (
    binary,
    operation,
    operations,
    sizes_in,
    tensor,
    tensor_like,
    unary,
)
from secant.interop.formats.tensorflow.dialect import DIALECT as TENSORFLOW
from secant.interop.graph.op_table import Use, elements
from secant.interop.graph.source import SourceNode
from secant.tensor import Tensor


def _register_running(name: str) -> None:
    def running(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
        return tensorflow_op(name.title())(x, [axis], exclusive=exclusive, reverse=reverse)

    operation(f"tf.math.{name}", running)


def _register_pool(names: str, kind: str) -> None:
    def pool(x: Tensor, ksize: Any, strides: Any, padding: str, data_format: str | None = None) -> Tensor:
        window = {"pool_size": _spatial(ksize, x, data_format), "strides": _spatial(strides, x, data_format)}
        layer = TABLE[f"{kind}Pooling1D"][0].function
        return layer(x, **window, padding=_border(padding), data_format=_layout(data_format))

    operation(names, pool)


def _register_convolution(names: str, layer: Callable[..., Tensor]) -> None:
    def convolution(
        x: Tensor,
        filters: Any = None,
        strides: Any = None,
        padding: str = "VALID",
        data_format: str | None = None,
        dilations: Any = None,
        filter: Any = None,
        stride: Any = None,
        rate: Any = None,
    ) -> Tensor:
        kernel = tensor(filter if filters is None else filters, x.dtype)
        steps, gaps = (_spatial(option or 1, x, data_format) for option in (strides or stride, dilations or rate))
        return layer(
            x, kernel, strides=steps, padding=_border(padding), data_format=_layout(data_format), dilation_rate=gaps
        )

    operation(names, convolution)


def _layout(data_format: str | None) -> Any:
    return "channels_first" if (data_format or "").startswith("NC") else "channels_last"


def _border(padding: Any) -> Any:
    if padding not in ("SAME", "VALID"):
        raise UnsupportedError(f"padding={padding} is not supported.")
    return padding.lower()


def _spatial(option: Any, x: Tensor, data_format: str | None) -> tuple[int, ...]:
    """An option that may also be given for the batch and the channels."""
    given = each(option, x.ndim - 2)
    return given if len(given) < x.ndim else given[2:] if _layout(data_format) == "channels_first" else given[1:-1]


def _one_hot(
    indices: Tensor, depth: Any, on_value: Any = None, off_value: Any = None, axis: int | None = None, dtype: Any = None
) -> Tensor:
    dtype = dtype or next((tensor(x).dtype for x in (on_value, off_value) if x is not None), "float32")
    is_on = networks.one_hot(indices, sizes_in(depth), -1 if axis is None else axis, "bool")
    return ops.where(is_on, tensor(1 if on_value is None else on_value, dtype), tensor(off_value or 0, dtype))


def _einsum(equation: Any, *operands: Any, optimize: Any = None) -> Tensor:
    if not operands:
        raise ModelError(
            "Keras 2 left the operands of tf.einsum out of the file, and cannot load it either. "
            "Export a SavedModel, or use keras.ops.einsum in Keras 3."
        )
    return ops.einsum(equation, *map(tensor, operands))


def _norm(x: Tensor, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None) -> Tensor:
    order = None if ord in ("euclidean", "fro") else ord
    if axis is None or isinstance(axis, int):
        return linalg.vector_norm(x, axis=axis, keepdims=bool(keepdims), ord=2 if order is None else order)
    return linalg.norm(x, order, axis, bool(keepdims))


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
    return arrays.arange(start, limit, delta, dtype)


def _sequence_mask(lengths: Tensor, maxlen: Any = None, dtype: Any = "bool") -> Tensor:
    return (ops.arange(sizes_in(ops.max(lengths) if maxlen is None else maxlen)) < lengths[..., None]).astype(dtype)


def _strided_slice(x: Tensor, begin: Any, end: Any, strides: Any = None, var: None = None, **masks: int) -> Tensor:
    starts, stops = (list(sizes_in(bounds)) for bounds in (begin, end))
    return tensorflow_op("StridedSlice")(x, starts, stops, list(strides or [1] * len(starts)), **masks)


def _sorted(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(values: Tensor, axis: int = -1, direction: str = "ASCENDING", stable: bool = False) -> Tensor:
        y = function(values, axis=axis, descending=direction == "DESCENDING")
        return y.astype(int32) if function is ops.argsort else y

    return run


def _stft(
    x: Tensor, frame_length: int, frame_step: int, fft_length: int | None = None, pad_end: bool = False
) -> Tensor:
    length = fft_length or 1 << (frame_length - 1).bit_length()
    return fft.rfft(
        signal.frame(x, frame_length, frame_step, pad_end) * signals.taper("hann", frame_length, frame_length, x.dtype),
        n=length,
    )


def _standardized(image: Tensor) -> Tensor:
    x = image.astype("float32") if image.dtype.kind != "f" else image
    mean, variance = networks.moments(x, (-3, -2, -1), keepdims=True)
    return (x - mean) / ops.maximum(
        ops.sqrt(variance), ops.rsqrt(tensor(x.shape[-3] * x.shape[-2] * x.shape[-1], x.dtype))
    )


def _filled(shape: Any, value: Any, dtype: Any = None) -> Tensor:
    return ops.broadcast_to(tensor(value, dtype), sizes_in(shape))


@TABLE.register("TensorFlowOpLayer", since=1, outputs=None)
@replaceable
class GraphNode:
    """A node of a TensorFlow graph, whose constant inputs lie in the configuration by their positions."""

    def __init__(self, *, node_def: Any, constants: Any = None) -> None:
        from secant.interop.formats.tensorflow.conversion import node_from_json

        self._node: SourceNode = node_from_json(node_def)
        self._constants = {int(place): value for place, value in (constants or {}).items()}
        if (op := TENSORFLOW.op_table().find(self._node)) is None or op.lacks(self._node):
            lacking = f" with {op.lacks(self._node)[0]}" if op else ""
            raise ModelError(f"it is TensorFlow's {self._node.op}{lacking}, which secant lacks.")
        self._op = op

    def __call__(self, *tensors: Tensor) -> Any:
        given, inputs = iter(tensors), []
        for place, (_, use) in enumerate(self._op.uses(self._node)):
            x = self._constant(self._constants[place], tensors[0]) if place in self._constants else next(given)
            inputs.append(elements(x) if use is Use.LISTED else x)
        return self._op.run(self._node, inputs, self._op.keywords(self._node))

    @staticmethod
    def _constant(value: Any, first: Tensor) -> Tensor:
        """JSON has lost its dtype. Where the first tensor's is of the same kind, it is that."""
        is_alike = np.asarray(value).dtype.kind == first.dtype.kind
        return tensor(value, first.dtype if is_alike else None)


_MATH = "acos acosh angle asin asinh atan atanh conj imag real rint"
unary({f"tf.math.{name}": getattr(ops, name) for name in _MATH.split()})
unary({f"tf.math.{name}": getattr(special, name) for name in ["digamma", "erfc", "erfinv", "lgamma"]})
unary(
    {
        "tf.bitwise.invert": ops.bitwise_invert,
        "tf.image.flip_left_right": lambda x: ops.flip(x, axis=-2),
        "tf.image.flip_up_down": lambda x: ops.flip(x, axis=-3),
        "tf.image.grayscale_to_rgb": lambda x: ops.repeat(x, 3, axis=-1),
        "tf.image.per_image_standardization": _standardized,
        "tf.linalg.trace": lambda x: linalg.trace(x, dtype=x.dtype),
        "tf.math.add_n": lambda xs: sum(xs[1:], xs[0]),
        "tf.math.is_finite": ops.isfinite,
        "tf.math.is_inf": ops.isinf,
        "tf.math.is_nan": ops.isnan,
        "tf.math.reciprocal_no_nan": lambda x: arrays.divide_no_nan(1, x),
        "tf.nn.l2_loss": lambda x: ops.sum(x * x) / 2,
        "tf.rank": lambda x: tensor(x.ndim),
        "tf.signal.fft": fft.fft,
        "tf.signal.fft2d": fft.fft2,
        "tf.signal.ifft": fft.ifft,
        "tf.signal.ifft2d": fft.ifft2,
    }
)
binary(
    {
        "tf.bitwise.bitwise_and": ops.bitwise_and,
        "tf.bitwise.bitwise_or": ops.bitwise_or,
        "tf.bitwise.bitwise_xor": ops.bitwise_xor,
        "tf.bitwise.left_shift": ops.bitwise_left_shift,
        "tf.bitwise.right_shift": ops.bitwise_right_shift,
        "tf.math.divide_no_nan": arrays.divide_no_nan,
        "tf.math.multiply_no_nan": lambda x, y: ops.where(tensor(y) == 0, 0, x * y),
        "tf.math.xlogy": special.xlogy,
        "tf.realdiv": ops.divide,
    }
)
_register_running("cumsum")
_register_running("cumprod")
for _kind, _short in {"Average": "avg", "Max": "max"}.items():
    _names = [f"tf.nn.{_short}_pool{rank}" for rank in ("", "1d", "2d", "3d")] + [f"tf.compat.v1.nn.{_short}_pool"]
    _register_pool(" ".join(_names), _kind)
_register_convolution("tf.nn.conv1d tf.nn.conv2d tf.nn.conv3d tf.nn.convolution", images.conv)
_register_convolution("tf.compat.v1.nn.conv1d tf.compat.v1.nn.conv2d", images.conv)
_register_convolution("tf.nn.depthwise_conv2d tf.compat.v1.nn.depthwise_conv2d", images.depthwise_conv)

operations(
    {
        "tf.argsort": _sorted(ops.argsort),
        "tf.boolean_mask tf.compat.v1.boolean_mask": lambda x, mask, axis=None: x[
            (*[slice(None)] * (axis or 0), tensor(mask))
        ],
        "tf.compat.v1.gather_nd tf.gather_nd": lambda x, indices, batch_dims=0: ops.gather_nd(
            tensor(x), tensor(indices), batch_dims=batch_dims
        ),
        "tf.compat.v1.norm tf.norm": _norm,
        "tf.compat.v1.size tf.size": lambda x, out_type=None: tensor(x.size, out_type or int32),
        "tf.dtypes.complex": lambda real, imag: ops.complex(real, imag),
        "tf.einsum": _einsum,
        "tf.ensure_shape": lambda x, shape: x,
        "tf.eye": lambda num_rows, num_columns=None, batch_shape=None, dtype="float32": (
            _filled((*(batch_shape or ()), 1, 1), 1, dtype)
            * ops.eye(sizes_in(num_rows), sizes_in(num_columns), dtype=dtype)
        ),
        "tf.fill": lambda dims, value, layout=None: _filled(dims, value),
        "tf.image.crop_and_resize": lambda image, boxes, box_indices, crop_size, **options: tensorflow_op(
            "CropAndResize"
        )(image, tensor(boxes), tensor(box_indices), list(sizes_in(crop_size)), **options),
        "tf.image.extract_patches": lambda x, sizes, strides, rates, padding: images.patches(
            x, sizes[1:-1], strides[1:-1], rates[1:-1], padding
        ),
        "tf.linalg.band_part": lambda x, num_lower, num_upper: ops.band_part(x, num_lower, num_upper),
        "tf.linalg.diag": lambda diagonal: tensorflow_op("MatrixDiag")(diagonal),
        "tf.linalg.diag_part": lambda x, k=0: linalg.diagonal(x, offset=k),
        "tf.linalg.matrix_transpose": lambda x, conjugate=False: ops.conj(x).mT if conjugate else x.mT,
        "tf.linalg.matvec": lambda a, b, transpose_a=False: ((a.mT if transpose_a else a) @ tensor(b)[..., None])[
            ..., 0
        ],
        "tf.math.argmin": lambda x, axis=None, output_type="int64": ops.argmin(x, axis=axis or 0).astype(output_type),
        "tf.math.atan2": lambda y, x: ops.atan2(y, x),
        "tf.math.count_nonzero": lambda x, axis=None, keepdims=None, dtype=int64: ops.count_nonzero(
            x, axis=axis, keepdims=bool(keepdims)
        ).astype(dtype),
        "tf.math.reduce_euclidean_norm": lambda x, axis=None, keepdims=False: linalg.vector_norm(
            x, axis=axis, keepdims=keepdims
        ),
        "tf.math.scalar_mul": lambda scalar, x: scalar * x,
        "tf.compat.v1.nn.sigmoid_cross_entropy_with_logits": lambda labels, logits: networks.binary_crossentropy(
            labels, logits, True
        ),
        "tf.nn.silu": lambda x, beta=1.0: nn.silu(x) if beta == 1 else x * ops.sigmoid(beta * x),
        "tf.compat.v1.nn.softmax_cross_entropy_with_logits_v2": lambda labels, logits, axis=-1: (
            networks.categorical_crossentropy(labels, logits, True, axis)
        ),
        "tf.one_hot": _one_hot,
        "tf.ones": lambda shape, dtype="float32", layout=None: _filled(shape, 1, dtype),
        "tf.range": _range,
        "tf.reverse_sequence": lambda x, seq_lengths, seq_axis=None, batch_axis=None: tensorflow_op("ReverseSequence")(
            x, tensor(seq_lengths), seq_dim=seq_axis, batch_dim=batch_axis or 0
        ),
        "tf.sequence_mask": _sequence_mask,
        "tf.signal.frame": lambda x, frame_length, frame_step, pad_end=False, pad_value=0: signal.frame(
            x, frame_length, frame_step, pad_end, pad_value
        ),
        "tf.signal.stft": _stft,
        "tf.slice": lambda x, begin, size: tensorflow_op("Slice")(x, list(sizes_in(begin)), list(sizes_in(size))),
        "tf.sort": _sorted(ops.sort),
        "tf.strided_slice": _strided_slice,
        "tf.tensor_scatter_nd_add": lambda x, indices, updates: arrays.scatter_update(x, indices, updates, "add"),
        "tf.tensor_scatter_nd_update": lambda x, indices, updates: arrays.scatter_update(x, indices, updates),
        "tf.tensordot": lambda a, b, axes: ops.tensordot(tensor_like(a, b), tensor_like(b, a), axes=axes),
        "tf.zeros": lambda shape, dtype="float32", layout=None: _filled(shape, 0, dtype),
    }
)
