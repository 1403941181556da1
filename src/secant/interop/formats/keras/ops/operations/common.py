"""How an op's function gets the arguments that a file gives it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from secant import ops
from secant.base.dtypes import int32
from secant.interop.formats.keras.config import found_in, mapped
from secant.interop.formats.keras.ops.common import Place, layer, replaceable
from secant.interop.graph.op_table import elements
from secant.tensor import Tensor


def operation(names: str, function: Callable[..., Any]) -> None:
    def run(*tensors: Tensor, arguments: Any) -> Any:
        positional, keywords = mapped(arguments, Place, lambda place: tensors[place.number])
        return function(*positional, **keywords)

    run.operation = function  # type: ignore[attr-defined]
    layer(*names.split(), outputs=None)(replaceable(run))


def sizes_in(value: Any) -> Any:
    """Sizes, of which some or all were computed from a shape."""
    return mapped(value, Tensor, lambda x: elements(x) if x.ndim else elements(x)[0])


def tensor_like(value: Any, like: Any = None) -> Any:
    """JSON lists carry no type, so they take that of the tensor that they meet."""
    return np.asarray(value, getattr(like, "dtype", np.float32)) if isinstance(value, tuple) else value


def operations(table: Mapping[str, Callable[..., Any]]) -> None:
    for names, function in table.items():
        operation(names, function)


def unary(table: Mapping[str, Callable[..., Any]]) -> None:
    """Ops that take one tensor and no option, whatever else their functions here take."""
    operations({names: functools.partial(lambda function, x: function(x), each) for names, each in table.items()})


def binary(table: Mapping[str, Callable[..., Any]]) -> None:
    def run(function: Callable[..., Any], x: Any, y: Any) -> Any:
        return function(tensor_like(x, y), tensor_like(y, x))

    operations({names: functools.partial(run, each) for names, each in table.items()})


def tensor(value: Any, dtype: Any = None) -> Tensor:
    """An argument as a tensor. Python's integers become int32, and a list may have tensors among its items."""
    if isinstance(value, tuple) and (held := found_in(value, Tensor)):
        return ops.stack([tensor(item, dtype or held[0].dtype) for item in value])
    x = ops.asarray(value)
    if dtype is None and x.dtype.kind == "i" and not isinstance(value, Tensor | np.ndarray):
        dtype = int32
    return x if dtype is None else x.astype(dtype)
