"""Dropout."""

from secant.base.dtypes import INEXACT
from secant.base.errors import DTypeError
from secant.composites.precision import widened
from secant.ops._support.arguments import as_flag
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.primitives.elementwise import select
from secant.random import Generator, default_generator
from secant.random.parameters import probability
from secant.tensor import Tensor, wrap

__all__ = ["dropout"]


@op(onnx="Dropout", method=False)
def dropout(
    x: TensorLike, /, p: TensorLike = 0.5, training: bool = True, *, generator: Generator | None = None
) -> Tensor:
    """x with each element zeroed with the probability p, and the rest divided by 1 - p. Unless `training`, just x.

    >>> sc.nn.dropout(sc.ones(6), 0.5, generator=sc.random.Generator(0))
    Tensor([0., 0., 0., 0., 2., 0.], dtype=float32)
    """
    (value,), rate = promoted({"x": x}, INEXACT), probability(p)
    generator = default_generator if generator is None else generator
    if not isinstance(generator, Generator):
        raise DTypeError(f"generator must be a sc.random.Generator, not {type(generator).__name__}.")
    if not as_flag(training, "training"):
        return wrap(value)
    wide = widened(value)
    dropped = generator.bernoulli(value.shape, p, device=value.device).value
    return wrap(select(dropped, 0, wide * (1 / (1 - rate)).astype(wide.dtype)).astype(value.dtype))
