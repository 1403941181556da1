"""Ops that make a tensor from sizes and numbers. What PyTorch leaves uninitialized is zeros."""

import functools
import math
from typing import Any

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.sizes import Size, Symbolic, ceil_divide
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import aten, converted
from secant.interop.formats.pytorch.ops.shapes import Sizes
from secant.interop.graph.op_table import Measured
from secant.tensor import Tensor


@aten("secant.constant")
def constant(value: np.ndarray) -> Tensor:
    return ops.asarray(value)


@aten("full")
def full(size: Sizes, fill_value: Operand, dtype: DType) -> Tensor:
    return ops.broadcast_to(converted(fill_value, dtype), tuple(size))


@aten("full_like")
def full_like(x: Measured, fill_value: Operand, dtype: DType | None = None) -> Tensor:
    return new_full(x, x.shape, fill_value, dtype)


@aten("new_full")
def new_full(x: Measured, size: Sizes, fill_value: Operand, dtype: DType | None = None) -> Tensor:
    return full(size, fill_value, x.dtype if dtype is None else dtype)


@aten("fill")
def fill(x: Measured, value: Operand) -> Tensor:
    return full_like(x, value)


@aten("scalar_tensor")
def scalar_tensor(s: Operand, dtype: DType) -> Tensor:
    return converted(s, dtype)


def _filled(number: int, size: Sizes, dtype: DType, stride: Sizes = (), physical_layout: Sizes = ()) -> Tensor:
    return full(size, number, dtype)


def _filled_like(number: int, x: Measured, size: Any = None, dtype: DType | None = None, stride: Sizes = ()) -> Tensor:
    return new_full(x, x.shape if size is None else size, number, dtype)


aten("zeros", "empty", "empty_strided", "empty_permuted", "_efficientzerotensor")(functools.partial(_filled, 0))
aten("ones")(functools.partial(_filled, 1))
aten("zero", "zeros_like", "empty_like", "new_zeros", "new_empty", "new_empty_strided")(
    functools.partial(_filled_like, 0)
)
aten("ones_like", "new_ones")(functools.partial(_filled_like, 1))


@aten("arange")
def arange(end: Any, dtype: DType, start: Any = 0, step: Any = 1) -> Tensor:
    if all(isinstance(number, int | Symbolic) for number in (start, end, step)):
        count = ceil_divide(end - start, step) if step > 0 else ceil_divide(start - end, -step)
        return ops.arange(count) * step + start
    steps = ops.arange(math.ceil((end - start) / step), dtype=dtypes.float64)
    return steps * int(step) + int(start) if dtype in dtypes.INTEGERS else steps * step + start


@aten("linspace")
def linspace(start: Operand, end: Operand, steps: Size, dtype: DType | None = None) -> Tensor:
    first, last = converted(start, dtypes.float64), converted(end, dtypes.float64)
    return first + (last - first) * ops.arange(steps) / max(steps - 1, 1)


@aten("logspace")
def logspace(start: Operand, end: Operand, steps: Size, base: float = 10.0, dtype: DType | None = None) -> Tensor:
    return base ** linspace(start, end, steps)


@aten("eye")
def eye(n: Size, dtype: DType, m: Size | None = None) -> Tensor:
    return ops.arange(n)[:, None] == ops.arange(n if m is None else m)


def _triangle_indices(triangle: Any, row: int, col: int, dtype: DType, offset: int = 0) -> Tensor:
    return ops.asarray(np.stack(triangle(int(row), offset, int(col))))


aten("tril_indices")(functools.partial(_triangle_indices, np.tril_indices))
aten("triu_indices")(functools.partial(_triangle_indices, np.triu_indices))
