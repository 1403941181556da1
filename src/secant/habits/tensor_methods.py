"""PyTorch's conversions, and its short names for ops."""

from typing import Any

import numpy as np

from secant import linalg, nn, ops
from secant.base import dtypes
from secant.core.backend import DEFAULT_DEVICE
from secant.habits.definition import method
from secant.ops._support.arguments import Axes
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor
from secant.transforms import stop_gradient

__all__ = ["bmm", "cdist", "clone", "detach", "eq", "log_softmax", "mm", "norm", "relu", "softmax"]

CONVERSIONS = {
    "bfloat16": dtypes.bfloat16,
    "bool": dtypes.bool_,
    "double": dtypes.float64,
    "float": dtypes.float32,
    "half": dtypes.float16,
    "int": dtypes.int32,
    "long": dtypes.int64,
}

bmm = mm = ops.matmul
cdist = linalg.cdist
clone, detach, eq = ops.copy, stop_gradient, ops.equal
log_softmax, relu, softmax = nn.log_softmax, nn.relu, nn.softmax

SAME_AS = {
    **{"bmm": bmm, "clone": clone, "contiguous": clone, "detach": detach, "mm": mm, "neg": ops.negative},
    **{"div": ops.divide, "mul": ops.multiply, "sub": ops.subtract, "t": ops.transpose},
    **{"eq": eq, "ge": ops.greater_equal, "gt": ops.greater, "le": ops.less_equal, "lt": ops.less, "ne": ops.not_equal},
    **{"log_softmax": log_softmax, "relu": relu, "softmax": softmax},
}


def _converting_to(dtype: dtypes.DType) -> Any:
    return lambda x: ops.astype(x, dtype)


for _name, _function in (SAME_AS | {name: _converting_to(dtype) for name, dtype in CONVERSIONS.items()}).items():
    setattr(Tensor, _name, _function)


@method
def numpy(x: Tensor, /) -> np.ndarray:
    """`np.asarray(x)`. It is read-only, since a write could not reach the tensor."""
    return np.asarray(x)


@method
def dim(x: Tensor, /) -> int:
    """`x.ndim`."""
    return x.ndim


@method
def cpu(x: Tensor, /) -> Tensor:
    """`x.to_device("cpu")`."""
    return ops.to_device(x, DEFAULT_DEVICE)


@method
def to(x: Tensor, /, *targets: Any, device: str | None = None, dtype: Any = None, non_blocking: bool = False) -> Tensor:
    """x on a device, in a dtype, or with both as another tensor has them. `non_blocking` changes nothing."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, str):
            device = target
        else:
            dtype = target
    return ops.astype(x, x.dtype if dtype is None else dtype, device=device)


@method
def type_as(x: Tensor, other: Tensor, /) -> Tensor:
    """x in the dtype of the other."""
    return ops.astype(x, other.dtype)


@method
def norm(x: TensorLike, /, p: Any = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """`linalg.vector_norm`.

    >>> sc.asarray([3.0, 4.0]).norm()
    Tensor(5., dtype=float32)
    """
    return linalg.vector_norm(x, axis=dim, keepdims=keepdim, ord=2 if p == "fro" else p)
