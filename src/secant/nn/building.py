"""What layers are built with: their settings, and their initial weights."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

from secant import ops, random
from secant.base.config import config
from secant.base.dtypes import FLOATS, DType
from secant.base.errors import DTypeError, SecantError
from secant.base.sizes import Shape
from secant.nn.module import Module
from secant.ops._support.arguments import dtype_or
from secant.tensor import Buffer, Parameter, wrap

Kind = TypeVar("Kind")


class Layer(Module):
    """A built-in layer. Its errors carry its name, unless they are those of an op or of a layer inside."""

    def __init_subclass__(cls) -> None:
        for name in ("__init__", "forward"):
            if cls.__module__.startswith("secant.") and name in vars(cls):
                setattr(cls, name, _naming_its_class(vars(cls)[name]))


def _naming_its_class(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def public(self: Layer, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except SecantError as error:
            error.op = error.op or type(self).__name__
            raise

    return public


@dataclass_transform(eq_default=False)
def plain_layer(kind: type[Kind]) -> type[Kind]:
    """Give a layer that has only settings a constructor that takes them."""
    return dataclass(eq=False, repr=False)(kind)


class Weights:
    """Makes weights of one float dtype on one device. Random ones come from the default generator."""

    def __init__(self, device: str | None, dtype: Any) -> None:
        self.device = device
        self.dtype: DType = dtype_or(dtype, config.default_float)
        if self.dtype not in FLOATS:
            raise DTypeError(f"a layer's dtype must be a float, not {self.dtype}.")

    def uniform(self, shape: Shape, fan_in: float) -> Parameter:
        """Within 1 / sqrt(fan_in) of zero."""
        bound = fan_in**-0.5
        return wrap(random.uniform(shape, -bound, bound, dtype=self.dtype, device=self.device).value, Parameter)

    def normal(self, shape: Shape) -> Parameter:
        return wrap(random.normal(shape, dtype=self.dtype, device=self.device).value, Parameter)

    def full(self, shape: Shape, number: float) -> Parameter:
        return wrap(ops.full(shape, number, dtype=self.dtype, device=self.device).value, Parameter)

    def scale_and_shift(self, shape: Shape, scale: bool, shift: bool) -> tuple[Parameter | None, Parameter | None]:
        return self.full(shape, 1) if scale else None, self.full(shape, 0) if shift else None

    def buffer(self, shape: Shape, number: float, dtype: DType | None = None) -> Buffer:
        return wrap(ops.full(shape, number, dtype=dtype or self.dtype, device=self.device).value, Buffer)
