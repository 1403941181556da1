"""Creating tensors."""

from typing import Any

from secant.base.dtypes import as_dtype
from secant.base.errors import ArgumentError
from secant.core.backend import check_device
from secant.ops.conversion import TensorLike, TracedScalar, value_of
from secant.ops.definition import op
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap

__all__ = ["asarray"]


@op(method=False)
def asarray(obj: TensorLike, /, *, dtype: Any = None, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor from a NumPy array, nested lists or a number. A Tensor that already fits is returned as it is.

    Python floats become float32 and ints int64; an array keeps its dtype. An array is copied unless `copy=False`.

    >>> sc.asarray([[1, 2], [3, 4]], dtype=sc.float32)
    Tensor([[1., 2.],
            [3., 4.]], dtype=float32)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    device = None if device is None else check_device(device)
    is_tensor = isinstance(obj, Tensor) and not isinstance(obj, TracedScalar)
    if is_tensor and not copy and (dtype is None or dtype == obj.dtype) and device in (None, obj.device):
        return obj
    value = value_of(obj, "obj", dtype)
    if copy is False and (is_tensor or not value.borrowed):
        raise ArgumentError("obj has to be converted, which copy=False forbids. Pass a dense array of the same dtype.")
    return wrap(on_device(value, device), share=copy is False)
