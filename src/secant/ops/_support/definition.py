"""What makes a function a public op: its name in errors, its method on Tensor, and its names in other formats."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from secant.core.registry import Registry
from secant.ops._support.dispatch_cache import cached, naming_errors
from secant.ops._support.operators import bind_operators
from secant.ops._support.synonyms import taking_synonyms
from secant.tensor import Tensor, functions

Function = TypeVar("Function", bound=Callable[..., Any])


class ForeignNames(NamedTuple):
    """The ops that do the same in other formats. Empty where a format has none."""

    onnx: str
    tensorflow: str


foreign_names: Registry[str, ForeignNames] = Registry("public op")


def op(
    *,
    onnx: str = "",
    tensorflow: str = "",
    method: bool = True,
    namespace: str = "",
    takes_numbers: bool = False,
    is_cached: bool = True,
) -> Callable[[Function], Function]:
    """Register a public op. With `method`, its first argument is a tensor, on which it becomes a method.

    An op of a namespace such as `sc.linalg` has that in its name, and is never a method. `takes_numbers` is as in
    `cached`. An op that does more than compute tensors, or takes data as nested lists, must not be `is_cached`.
    """

    def register(function: Function) -> Any:
        name = f"{namespace}.{function.__name__}" if namespace else function.__name__
        function = taking_synonyms(function, name)
        public = cached(name, function, takes_numbers) if is_cached else naming_errors(name, function)
        functions[name], foreign_names[name] = public, ForeignNames(onnx, tensorflow)
        if method and not namespace and not hasattr(Tensor, name):
            setattr(Tensor, name, public)
        bind_operators(name, public, takes_numbers)
        return public

    return register
