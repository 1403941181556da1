"""Casts between numbers, narrow numbers and strings, and small integers packed into words."""

from typing import Annotated, Any, Literal

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import DTypeError, ModelError, ShapeError
from secant.base.sizes import Size, ceil_divide, hints
from secant.interop.common.checks import only
from secant.interop.formats.onnx.narrow import BITS, narrowed, widened
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.tensors import dtype_of, element_type
from secant.interop.graph.op_table import Flag, Sizes, Use
from secant.tensor import Tensor

RoundMode = Literal["up", "down", "nearest"]


def _converted(x: Any, dtype: DType, saturate: int, round_mode: str) -> Any:
    if x.dtype.kind == "U":
        if dtype.kind == "U":
            return x
        x = ops.asarray(_parsed(x, dtype))
    if dtype.kind == "U":
        return _written(np.asarray(widened(x)))
    return narrowed(widened(x), dtype, bool(saturate), round_mode) if dtype in BITS else ops.astype(widened(x), dtype)


def _parsed(texts: np.ndarray, dtype: DType) -> np.ndarray:
    if dtype not in dtypes.INTEGERS:
        return texts.astype(np.float64)
    # Whole numbers do not pass through a float, which would round the large ones.
    numbers = [int(text) if text.strip().lstrip("+-").isdigit() else int(float(text)) for text in texts.flat]
    return np.array(numbers, dtype).reshape(texts.shape)


def _written(numbers: np.ndarray) -> np.ndarray:
    """As ONNX Runtime writes them."""
    special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
    texts = [f"{float(number):.8g}" if numbers.dtype in dtypes.FLOATS else str(int(number)) for number in numbers.flat]
    return np.array([special.get(text, text) for text in texts], str).reshape(numbers.shape)


@onnx_op("Cast", since=6)
def cast(x: Annotated[Any, Use.CARRIED], *, to: int, saturate: Flag = 1, round_mode: RoundMode = "up") -> list[Any]:
    return [_converted(x, element_type(to), saturate, round_mode)]


@onnx_op("CastLike", since=15)
def cast_like(
    x: Annotated[Any, Use.CARRIED],
    target: Annotated[Any, Use.MEASURED],
    *,
    saturate: Flag = 1,
    round_mode: RoundMode = "up",
) -> list[Any]:
    return [_converted(x, target.dtype, saturate, round_mode)]


@onnx_op("BitCast", since=26)
def bit_cast(x: Any, *, to: int) -> list[Any]:
    dtype = element_type(to)
    if "U" in (x.dtype.kind, dtype.kind) or len({BITS.get(one, 8 * one.itemsize) for one in (x.dtype, dtype)}) > 1:
        raise DTypeError(f"{x.dtype} and {dtype} are not numbers of the same width.")
    if {x.dtype, dtype} <= dtypes.INTEGERS:
        return [ops.astype(x, dtype)]
    seen = np.array(x).view(dtype)
    return [seen if dtype in BITS else ops.asarray(seen)]


def _code(bits: int | None, radix: int | None, group_size: int | None) -> tuple[Tensor, int, int]:
    """The place value of each digit in a group, the radix, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        radix, group_size = 2**bits, 1
    elif bits is not None or not radix or not group_size or not (2 <= radix <= 256 and 0 < group_size < 63):
        raise ModelError("either bits from 1 to 8, or a radix from 2 to 256 and a group_size, must be given.")
    return ops.asarray([radix**place for place in range(group_size)]), radix, (radix**group_size - 1).bit_length()


def _numbers(digits: Tensor, places: Tensor) -> Tensor:
    """The last axis, filled up with zeros and read as numbers of so many digits, the lowest first."""
    size, count = places.size, ceil_divide(digits.shape[-1], places.size)
    full = ops.pad(digits, [*[(0, 0)] * (digits.ndim - 1), (0, count * size - digits.shape[-1])])
    return ops.sum(ops.reshape(full, (*digits.shape[:-1], count, size)) * places, axis=-1)


def _digits(numbers: Tensor, places: Tensor, radix: int, count: Size | None = None) -> Tensor:
    digits = numbers[..., None] // places % radix
    return ops.reshape(digits, (*numbers.shape[:-1], numbers.shape[-1] * places.size))[..., :count]


def _binary(width: int) -> Tensor:
    return 1 << ops.arange(width)


@onnx_op("Pack", since=29)
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: Literal[2, 12] = 2,
    radix: int | None = None,
) -> Tensor:
    (places, _, width), word = _code(bits, radix, group_size), dtype_of(output_type)
    stream = _digits(_numbers(ops.astype(ops.moveaxis(x, axis, -1), dtypes.int64), places), _binary(width), 2)
    return ops.moveaxis(ops.astype(_numbers(stream, _binary(8 * word.itemsize)), word), -1, axis)


@onnx_op("Unpack", since=29)
def unpack(
    x: Tensor,
    count: Sizes,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    (places, radix, width), length = _code(bits, radix, group_size), only(count, "count")
    words, needed = ops.astype(ops.moveaxis(x, axis, -1), dtypes.int64), ceil_divide(length, places.size) * width
    if words.shape[-1] != ceil_divide(needed, 8 * x.itemsize):
        raise ShapeError(f"axis {axis} of {hints(x.shape)} does not hold {length} codes.")
    groups = _numbers(_digits(words, _binary(8 * x.itemsize), 2, needed), _binary(width))
    return ops.moveaxis(ops.astype(_digits(groups, places, radix, length), dtypes.uint8), -1, axis)
