"""What makes a function a public op: its name in errors, its method on Tensor, and its names in other formats."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from secant.base.errors import SecantError
from secant.core.primitive import dispatch_cache
from secant.core.registry import Registry
from secant.core.tracing import running
from secant.core.value import Concrete
from secant.ops._support.dispatch_cache import note_call, signature
from secant.tensor import Tensor, functions, new_tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class ForeignNames(NamedTuple):
    """The ops that do the same in other formats. Empty where a format has none."""

    onnx: str
    tensorflow: str


foreign_names: Registry[str, ForeignNames] = Registry("public op")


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
            key: Any = [name]
            values: list[Concrete] = []
            try:
                if running or not signature(arguments, key, values) or not values:
                    return function(*arguments, **keywords)
                if keywords:
                    key += dict, *keywords
                    if not signature(keywords.values(), key, values):
                        return function(*arguments, **keywords)
                if cached := dispatch_cache.get(key := tuple(key)):
                    run, gives_view = cached
                    result = new_tensor(Tensor)
                    try:
                        result._value = run(*values)
                    except SecantError as error:  # the uncached path raises it again, with the op's name
                        if error.is_deferred:
                            raise
                        return function(*arguments, **keywords)
                    return result.viewing(arguments[0]) if gives_view else result
                result = function(*arguments, **keywords)
                note_call(key, function, arguments, keywords)
                return result
            except SecantError as error:
                error.op = error.op if error.is_deferred else name
                raise

        functions[name], foreign_names[name] = public, ForeignNames(onnx, tensorflow)
        if method and not namespace and not hasattr(Tensor, name):
            setattr(Tensor, name, public)
        return public

    return register
