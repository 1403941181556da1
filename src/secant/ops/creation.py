"""Creating tensors."""

import functools
import math
import numbers
from typing import Any, cast

from secant.base import dlpack, dtypes
from secant.base.config import config
from secant.base.dtypes import DType, as_dtype, float64, int64
from secant.base.errors import ArgumentError, DTypeError, Function, IntegerOverflowError, ShapeError
from secant.base.sizes import Shape, Size, Symbolic, ceil_divide, hint, hints, larger, must_span
from secant.core.backend import backend_of, check_device
from secant.core.strided import dense
from secant.core.value import Value
from secant.ops._support.arguments import (
    MAX_ELEMENTS,
    ShapeLike,
    as_choice,
    as_device,
    as_flag,
    as_shape,
    as_size,
    dtype_or,
    number_as,
    plain,
    possible,
)
from secant.ops._support.conversion import (
    TensorLike,
    TracedScalar,
    is_scalar,
    promoted,
    result_dtype,
    scalar_as,
    value_of,
)
from secant.ops._support.definition import op
from secant.ops._support.small_calls import copied_from_host
from secant.ops._support.steps import filled, positions, size_value
from secant.primitives.elementwise import floor, maximum, pow, select
from secant.primitives.movement import on_device, replaced
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "arange",
    "array",
    "asarray",
    "band_part",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "identity",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "to_device",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


class NoDLPackError(DTypeError, AttributeError):
    """An object lacks DLPack's methods. The Array API asks for an AttributeError."""


@op(method=False, is_cached=False)
def asarray(obj: TensorLike, /, dtype: Any = None, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor from a NumPy array, nested lists or a number. A Tensor that already fits is returned as it is.

    Python floats become float32 and ints int64; an array keeps its dtype. An array is copied unless `copy=False`.

    >>> sc.asarray([[1, 2], [3, 4]], dtype=sc.float32)
    Tensor([[1., 2.],
            [3., 4.]], dtype=float32)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if device is None and copy is not False and (copied := copied_from_host(obj, dtype)) is not None:
        return copied
    device = None if device is None else check_device(device)
    is_tensor = isinstance(obj, Tensor) and not isinstance(obj, TracedScalar)
    if is_tensor and copy is None and obj._viewed and obj.stands_for_array:
        copy = True  # as the array itself would be copied
    if is_tensor and not copy and (dtype is None or dtype == obj.dtype) and device in (None, obj.device):
        return obj
    value = value_of(obj, "obj", dtype)
    if copy is False and (is_tensor or not value.borrowed):
        raise ArgumentError("obj has to be converted, which copy=False forbids. Pass a dense array of the same dtype.")
    return wrap(on_device(value, device), share=copy is False)


@op(method=False, is_cached=False)
def array(obj: TensorLike, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """NumPy's name for `asarray` with `copy=True`.

    >>> sc.array([1, 2], sc.int8)
    Tensor([1, 2], dtype=int8)
    """
    return asarray(obj, dtype=dtype, device=device, copy=True)


@op(method=False, is_cached=False)
def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor from any library's array, by DLPack. As in `asarray`, it is copied unless `copy=False`.

    An array on one of NVIDIA's GPUs stays there, unless `device` names another.

    >>> sc.from_dlpack(np.arange(3))
    Tensor([0, 1, 2], dtype=int64)
    """
    if isinstance(x, Tensor):
        return wrap(asarray(x, device=device, copy=copy).value, share=copy is False)
    if not hasattr(x, "__dlpack__") or not hasattr(x, "__dlpack_device__"):
        raise NoDLPackError(f"x is a {type(x).__name__}, which does not speak DLPack. Use sc.asarray.")
    device, (kind, number) = device and check_device(device), x.__dlpack_device__()
    if kind == dlpack.CUDA and (device is None or device.startswith("cuda")):
        own = check_device(f"cuda:{number}")
        device = device or own
        if (device == own or copy is not False) and (value := backend_of[own].from_dlpack(x, copy)):
            return wrap(on_device(value, device), share=copy is False)
    return asarray(dlpack.view_of(x, may_copy=copy is not False), device=device, copy=copy)


@op(tensorflow="Identity")
def copy(x: TensorLike, /) -> Tensor:
    """A tensor with the same numbers, which can be written to even if x was cut from another.

    >>> row = sc.zeros((2, 2))[0].copy()
    >>> row[1] = 5
    >>> row
    Tensor([0., 5.], dtype=float32)
    """
    return wrap(value_of(x, "x"))


@op()
def to_device(x: TensorLike, device: str, /, *, stream: None = None) -> Tensor:
    """A copy of x on a device.

    >>> sc.ones(2).to_device("reference")
    Tensor([1., 1.], dtype=float32, device='reference')
    """
    if stream is not None:
        raise ArgumentError("stream must be None, since no device has streams.")
    return wrap(on_device(value_of(x, "x"), check_device(device)))


def _taking_sizes(function: Function) -> Function:
    """It also takes the shape size by size, as PyTorch's `zeros(2, 3)` does."""

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Tensor:
        are_sizes = len(arguments) > 1 and isinstance(arguments[1], numbers.Integral | Symbolic | TracedScalar)
        return function(arguments, **keywords) if are_sizes else function(*arguments, **keywords)

    return cast(Function, public)


@op(method=False)
@_taking_sizes
def zeros(shape: ShapeLike, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """A tensor of zeros, by default of the default float.

    >>> sc.zeros(3)
    Tensor([0., 0., 0.], dtype=float32)
    """
    return wrap(filled(as_shape(shape), 0, dtype_or(dtype, config.default_float), as_device(device)))


@op(method=False)
@_taking_sizes
def ones(shape: ShapeLike, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """A tensor of ones, by default of the default float.

    >>> sc.ones((1, 2), dtype=sc.int8)
    Tensor([[1, 1]], dtype=int8)
    """
    return wrap(filled(as_shape(shape), 1, dtype_or(dtype, config.default_float), as_device(device)))


@op(method=False)
@_taking_sizes
def empty(shape: ShapeLike, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """A tensor to be written to. It holds zeros, so that no result depends on what ran before.

    >>> sc.empty((2, 3)).shape
    (2, 3)
    """
    return zeros(shape, dtype, device=device)


@op(tensorflow="Fill", method=False)
def full(shape: ShapeLike, fill_value: TensorLike, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """A tensor with one value everywhere, by default of that value's dtype.

    >>> sc.full(3, 7)
    Tensor([7, 7, 7], dtype=int64)
    """
    value = value_of(fill_value, "fill_value", None if dtype is None else as_dtype(dtype))
    return wrap(dense(broadcast_to(on_device(value, as_device(device)), as_shape(shape))))


@op(tensorflow="ZerosLike", method=False)
def zeros_like(x: TensorLike, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Zeros with the shape, dtype and device of x.

    >>> sc.zeros_like([1, 2])
    Tensor([0, 0], dtype=int64)
    """
    return full_like(x, 0, dtype, device=device)


@op(tensorflow="OnesLike", method=False)
def ones_like(x: TensorLike, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Ones with the shape, dtype and device of x.

    >>> sc.ones_like([0.5, 2.0])
    Tensor([1., 1.], dtype=float32)
    """
    return full_like(x, 1, dtype, device=device)


@op(method=False)
def empty_like(x: TensorLike, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """`empty` with the shape, dtype and device of x.

    >>> sc.empty_like([[1, 2]]).shape
    (1, 2)
    """
    return full_like(x, 0, dtype, device=device)


@op(method=False)
def full_like(x: TensorLike, /, fill_value: TensorLike, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """One value everywhere, with the shape, dtype and device of x.

    >>> sc.full_like([0.5, 2.0], 7)
    Tensor([7., 7.], dtype=float32)
    """
    like = value_of(x, "x")
    return full(like.shape, fill_value, dtype_or(dtype, like.dtype), device=as_device(device, like.device))


@op(tensorflow="Range", method=False)
def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """start, start + step, … up to but without stop. One argument alone is the stop.

    >>> sc.arange(2, 10, 3)
    Tensor([2, 5, 8], dtype=int64)
    """
    given = {"start": 0 if stop is None else start, "stop": start if stop is None else stop, "step": step}
    operands = [x if is_scalar(x) else value_of(x, name) for name, x in given.items()]
    dtype = dtype_or(dtype, result_dtype(operands))
    device = as_device(device, next((x.device for x in operands if isinstance(x, Value) and x.device), None))
    start, stop, step = (_bound(x, name) for name, x in given.items())
    if step == 0:
        raise ArgumentError("step cannot be 0.")
    if any(isinstance(bound, float) for bound in (start, stop, step)):
        count = math.ceil(min(max((stop - start) / step, 0), 2**63))
        ramp = positions(as_shape(count), 0, device).astype(float64)
        return wrap((ramp * size_value(step, float64) + size_value(start, float64)).astype(dtype))
    count = larger(ceil_divide(stop - start, step) if step > 0 else ceil_divide(start - stop, -step), 0)
    return wrap(_whole_numbers(start, step, as_shape(count), dtype, device).astype(dtype))


def _bound(x: Any, name: str) -> Any:
    """A whole number as an integer, so that it keeps a symbolic size exact, and any other as a float."""
    number = plain(x)
    if not isinstance(number, int | float | Symbolic):
        raise DTypeError(f"{name} must be a single real number, not {number!r:.60}")
    if not isinstance(number, float):
        return number
    if not math.isfinite(number):
        raise ArgumentError(f"{name} must be finite, not {number}.")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _whole_numbers(start: Size, step: Size, shape: Shape, dtype: DType, device: str | None) -> Value:
    if not hint(shape[0]):
        return positions(shape, 0, device)
    for limit in {int64, dtype} & dtypes.INTEGERS:
        low, high = dtypes.extremes(limit)
        for end in (start, start + (shape[0] - 1) * step):
            if not (must_span(end, low) and must_span(high, end)):
                raise IntegerOverflowError(f"the range reaches {hint(end)}, which does not fit {limit}.")
    if step == 1:
        return positions(shape, 0, device, start)
    return positions(shape, 0, device) * scalar_as(step, int64, "step") + size_value(start)


@op(tensorflow="LinSpace", method=False)
def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from start to stop, which is the last of them if `endpoint`.

    >>> sc.linspace(0, 1, 5)
    Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    natural = promoted({"start": start, "stop": stop}, dtypes.INEXACT)[0].dtype
    dtype, wide = dtype_or(dtype, natural), dtypes.promote(natural, float64)
    first, last = number_as(start, "start", wide), number_as(stop, "stop", wide)
    shape = as_shape(as_size(num, "num", least=0))
    index = positions(shape, 0, as_device(device))
    gaps = maximum(size_value(shape[0] - as_flag(endpoint, "endpoint")), index.like(1))
    result = select(index.equals(gaps), last, first + index.astype(wide) * ((last - first) / gaps.astype(wide)))
    return wrap((floor(result.astype(float64)) if dtype in dtypes.INTEGERS else result).astype(dtype))


@op(method=False)
def logspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: int = 50,
    *,
    base: TensorLike = 10.0,
    dtype: Any = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`base` to the powers that `linspace` gives.

    >>> sc.logspace(0, 2, 3)
    Tensor([  1.,  10., 100.], dtype=float32)
    """
    natural = promoted({"start": start, "stop": stop, "base": base}, dtypes.INEXACT)[0].dtype
    wide = dtypes.promote(natural, float64)
    powers = linspace(start, stop, num, dtype=wide, device=device, endpoint=endpoint).value
    return wrap(pow(number_as(base, "base", wide), powers).astype(dtype_or(dtype, natural)))


@op(method=False)
def meshgrid(*arrays: TensorLike, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    """The coordinates of a grid, from a vector for each axis. With "xy" the first two swap axes, and with "ij" not.

    With `sparse` the results only broadcast to the grid.

    >>> sc.meshgrid([1, 2], [5, 6])[0]
    Tensor([[1, 2],
            [1, 2]], dtype=int64)
    """
    lines, axes = [value_of(x, f"arrays[{i}]") for i, x in enumerate(arrays)], list(range(len(arrays)))
    if as_choice(indexing, "indexing", ("xy", "ij")) == "xy":
        axes[:2] = reversed(axes[:2])
    shape = possible(tuple(lines[axis].size for axis in axes))
    placed = [reshape_to(line, replaced((1,) * len(axes), axis, line.size)) for line, axis in zip(lines, axes)]
    return tuple(wrap(line if as_flag(sparse, "sparse") else broadcast_to(line, shape)) for line in placed)


@op(method=False)
def identity(n: int, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """The n by n identity matrix.

    >>> sc.identity(1)
    Tensor([[1.]], dtype=float32)
    """
    return eye(n, dtype=dtype, device=device)


@op(method=False)
def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: str | None = None
) -> Tensor:
    """A matrix with ones on the diagonal that lies k above the main one, and zeros elsewhere.

    >>> sc.eye(2, 3, k=1)
    Tensor([[0., 1., 0.],
            [0., 0., 1.]], dtype=float32)
    """
    rows = as_size(n_rows, "n_rows")
    shape = as_shape((rows, rows if n_cols is None else as_size(n_cols, "n_cols")))
    on_diagonal = _diagonals(shape, as_device(device)).equals(_offset(k))
    return wrap(on_diagonal.astype(dtype_or(dtype, config.default_float)))


@op()
def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above the diagonal that lies k above the main one.

    >>> sc.tril([[1, 2], [3, 4]])
    Tensor([[1, 0],
            [3, 4]], dtype=int64)
    """
    value = value_of(x, "x")
    return wrap(select(_diagonals(value.shape, value.device) <= _offset(k), value, 0))


@op()
def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below the diagonal that lies k above the main one.

    >>> sc.triu([[1, 2], [3, 4]])
    Tensor([[1, 2],
            [0, 4]], dtype=int64)
    """
    value = value_of(x, "x")
    return wrap(select(_diagonals(value.shape, value.device) >= _offset(k), value, 0))


@op(tensorflow="MatrixBandPart")
def band_part(x: TensorLike, /, num_lower: int, num_upper: int) -> Tensor:
    """Each matrix with zeros outside so many diagonals below and above the main one. A negative count keeps all.

    >>> sc.band_part(sc.ones((3, 3), sc.int8), 1, 0)
    Tensor([[1, 0, 0],
            [1, 1, 0],
            [0, 1, 1]], dtype=int8)
    """
    value, lower, upper = value_of(x, "x"), _offset(num_lower, "num_lower"), _offset(num_upper, "num_upper")
    diagonals = _diagonals(value.shape, value.device)
    return wrap(select(((lower < 0) | (-diagonals <= lower)) & ((upper < 0) | (diagonals <= upper)), value, 0))


def _diagonals(shape: Shape, device: str | None) -> Value:
    """For each element of a matrix, how far above the main diagonal it lies."""
    if len(shape) < 2:
        raise ShapeError(f"x must be a matrix or a stack of them, but has the shape {hints(shape)}.")
    return positions(shape[-2:], 1, device) - positions(shape[-2:], 0, device)


def _offset(k: Any, name: str = "k") -> Value:
    offset = k if isinstance(k, Tensor) and k.dtype in dtypes.INTEGERS else as_size(k, name)
    if isinstance(offset, int):  # one that does not fit int64 lies past every matrix too
        offset = min(max(offset, -MAX_ELEMENTS), MAX_ELEMENTS)
    return number_as(offset, name, int64)
