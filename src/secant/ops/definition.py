"""What makes a function a public op: its name in errors, its method on Tensor, and its names in other formats."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from secant.base.errors import SecantError
from secant.core.registry import Registry
from secant.tensor import Tensor, functions

Function = TypeVar("Function", bound=Callable[..., Any])


class ForeignNames(NamedTuple):
    """The ops that do the same in other formats. Empty where a format has none."""

    onnx: str
    tensorflow: str


foreign_names = Registry("public op")  # name -> ForeignNames


def op(
    *, onnx: str = "", tensorflow: str = "", method: bool = True, namespace: str = ""
) -> Callable[[Function], Function]:
    """Register a public op. With `method`, its first argument is a tensor, on which it becomes a method.

    An op of a namespace such as `sc.linalg` has that in its name, and is never a method.
    """

    def register(function: Function) -> Any:
        name = f"{namespace}.{function.__name__}" if namespace else function.__name__

        @functools.wraps(function)
        def public(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            except SecantError as error:
                error.op = name
                raise

        functions[name], foreign_names[name] = public, ForeignNames(onnx, tensorflow)
        if method and not namespace and not hasattr(Tensor, name):
            setattr(Tensor, name, public)
        return public

    return register
