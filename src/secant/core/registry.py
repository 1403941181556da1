"""The tables in which primitives, their gradients, their kernels and the back ends are found."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from secant.base.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])


class Registry(dict[Any, Any]):
    """A dict that names what is missing from it."""

    def __init__(self, holds: str) -> None:
        self.holds = holds

    def __missing__(self, key: Hashable) -> Any:
        raise UnsupportedError(f"no {self.holds} is registered for {key!r}.")

    def register(self, key: Hashable) -> Callable[[Function], Function]:
        def add(entry: Function) -> Function:
            self[key] = entry
            return entry

        return add


primitives = Registry("primitive")  # name -> Primitive

# name -> rule(primals, tangents, **params) -> (result, its tangent). A tangent of None is zero.
gradients = Registry("derivative")

# name -> rule(cotangent, *operands, **params) -> a cotangent or None for each operand.
# The operands in which the primitive is linear come as `Linear`, which has only a type.
transposes = Registry("transpose")

# name -> rule(operands, is_batched, **params) -> the result or results, batched. A batch axis is always the first.
batchers = Registry("batching rule")

kernels = Registry("kernel")  # (device, name) -> whatever that back end runs or lowers the primitive with

# What users have given in place of a primitive's own kernels, through sc.extend.
overridden = Registry("user's kernel")  # name -> True. Such an op is never folded while tracing: its device runs it
cpu_overrides = Registry("stand-in")  # name -> [rewriting rule], which the CPU applies before its own

registrations: list[Any] = []  # all that is in effect of what users have given, the oldest first

backends = Registry("back end")  # device -> function that makes its Backend
