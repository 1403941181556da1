"""Converting between dtypes, and asking about them."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType, as_dtype
from secant.base.errors import ArgumentError, DTypeError
from secant.core.value import constant
from secant.ops._support.arguments import as_choice, as_device
from secant.ops._support.conversion import TensorLike, is_scalar, result_dtype, value_of
from secant.ops._support.definition import op
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_KINDS = {
    "bool": dtypes.BOOL,
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGERS,
    "real floating": dtypes.FLOATS,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMERIC,
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    min: int
    max: int
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else x)


@op(tensorflow="Cast")
def astype(x: TensorLike, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """x in another dtype. A float becomes an integer by truncation, saturating, with NaN as 0.

    >>> sc.asarray([-1.9, 1e30, sc.nan]).astype(sc.int8)
    Tensor([ -1, 127,   0], dtype=int8)
    """
    dtype, device = as_dtype(dtype), as_device(device)
    if not copy and isinstance(x, Tensor) and not is_scalar(x) and dtype == x.dtype and device in (None, x.device):
        return x
    return wrap(on_device(value_of(x, "x", dtype), device))


@op(method=False)
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these tensors, dtypes and Python scalars are promoted to.

    >>> sc.result_type(sc.int8, sc.uint8, 1)
    dtype('int16')
    """
    if not arrays_and_dtypes:
        raise ArgumentError("give at least one tensor or dtype.")
    return result_dtype([x if is_scalar(x) else constant(0, _dtype_of(x)) for x in arrays_and_dtypes])


@op(method=False)
def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether type promotion of `from_` and `to` gives the dtype `to`.

    >>> sc.can_cast(sc.int8, sc.int16), sc.can_cast(sc.float64, sc.float32)
    (True, False)
    """
    source, target = _dtype_of(from_), as_dtype(to)
    try:
        return dtypes.promote(source, target) == target
    except DTypeError:
        return False


@op(method=False)
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral" or "real floating", or a tuple of those.

    >>> sc.isdtype(sc.bfloat16, "real floating")
    True
    """
    kinds = kind if isinstance(kind, tuple) else (kind,)
    sets = [_KINDS[as_choice(k, "kind", _KINDS)] if isinstance(k, str) else {as_dtype(k)} for k in kinds]
    return any(as_dtype(dtype) in members for members in sets)


@op(method=False)
def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of the parts of a complex one.

    >>> sc.finfo(sc.float16).max
    65504.0
    """
    dtype = dtypes.real_part(_dtype_of(type))
    if dtype not in dtypes.FLOATS:
        raise DTypeError(f"type must be a float or complex dtype, not {dtype}. For integers use iinfo.")
    info = ml_dtypes.finfo(dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


@op(method=False)
def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype.

    >>> sc.iinfo(sc.int8).min
    -128
    """
    dtype = _dtype_of(type)
    if dtype not in dtypes.INTEGERS:
        raise DTypeError(f"type must be an integer dtype, not {dtype}. For floats use finfo.")
    return IntegerInfo(8 * dtype.itemsize, *dtypes.extremes(dtype), dtype)
