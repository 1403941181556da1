"""Small eager calls that no cached program could serve, since they take Python's data or give a data-dependent shape.
NumPy computes them."""

from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.core.backend import DEFAULT_DEVICE
from secant.core.observing import observers
from secant.core.ownership import aligned_copy
from secant.core.registry import overridden
from secant.core.strided import Strided
from secant.core.tracing import running
from secant.core.value import ArrayType, Concrete
from secant.ops._support.call_forms import TENSORS
from secant.ops._support.conversion import python_numbers, value_of
from secant.ops._support.dispatch_cache import LARGE
from secant.tensor import Tensor, new_tensor

LEAST_ALIGNED = 1 << 14  # elements. Kernels read fewer from the cache too quickly to repay aligning them


def small_array(x: Any, limit: int = LARGE) -> np.ndarray | None:
    """The elements of a small tensor on the CPU, unless a transform, a tool or a user's kernel has to see the ops."""
    if type(x) not in TENSORS or running or observers or overridden:
        return None
    value = x._value
    is_plain = (type(value) is Concrete or type(value) is Strided) and value.device == DEFAULT_DEVICE
    return array if is_plain and (array := value.array).size < limit else None


def from_new_array(array: np.ndarray) -> Tensor:
    """A tensor that takes over an array, which nothing else holds."""
    result, type = new_tensor(Tensor), tuple.__new__(ArrayType, (array.shape, array.dtype))
    result._value = Concrete(type, np.asarray(array, order="C"), DEFAULT_DEVICE)
    return result


def copied_from_host(data: Any, dtype: DType | None) -> Tensor | None:
    """`asarray` of a NumPy array in its own dtype, or of Python's numbers."""
    if running or observers:
        return None
    if type(data) is np.ndarray:
        if data.dtype not in dtypes.ALL or (dtype is not None and dtype != data.dtype):
            return None
        try:
            return from_new_array(aligned_copy(data) if data.size >= LEAST_ALIGNED else data.copy())
        except (MemoryError, ValueError):  # the general path says how much it takes
            return None
    if type(data) is float or type(data) is int:
        return from_new_array(value_of(data, "obj", dtype).array.copy())  # type: ignore[attr-defined]
    array = python_numbers(data, "obj", dtype) if type(data) is list else None
    return None if array is None else from_new_array(array)
