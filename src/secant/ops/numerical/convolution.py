"""Convolution and correlation of vectors. Those of neural networks are in `sc.nn`."""

from secant.base.dtypes import COMPLEX, NUMERIC
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_reach
from secant.core.value import Value
from secant.ops._support.arguments import as_choice
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened
from secant.ops.manipulation.rearranging import flip
from secant.primitives.convolution import Geometry, conv_input_gradient
from secant.primitives.elementwise import conj
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["convolve", "correlate"]


@op(method=False)
def convolve(x1: TensorLike, x2: TensorLike, /, mode: str = "full") -> Tensor:
    """The convolution of two vectors: at every overlap, with "same" at as many as the longer has elements, or with
    "valid" where the overlap is complete.

    >>> sc.convolve([1, 2, 3], [1, 10])
    Tensor([ 1, 12, 23, 30], dtype=int64)
    """
    first, second = _signals(x1, x2)
    signal, taps = (second, first) if first.size < second.size else (first, second)
    return wrap(_correlated(signal, flip(taps).value, mode))


@op(method=False)
def correlate(x1: TensorLike, x2: TensorLike, /, mode: str = "valid") -> Tensor:
    """The dot products of x1 with the conjugate of x2 as it slides along. The modes are those of `convolve`.

    >>> sc.correlate([1, 2, 3], [1, 10])
    Tensor([21, 32], dtype=int64)
    """
    first, second = _signals(x1, x2)
    second = conj(second) if second.dtype in COMPLEX else second
    return (
        flip(_correlated(second, first, mode)) if first.size < second.size else wrap(_correlated(first, second, mode))
    )


def _signals(x1: TensorLike, x2: TensorLike) -> list[Value]:
    values = promoted({"x1": x1, "x2": x2}, NUMERIC)
    if any(value.ndim > 1 or not must_reach(value.size, 1) for value in values):
        shapes = [hints(value.shape) for value in values]
        raise ShapeError(f"x1 {shapes[0]} and x2 {shapes[1]} must be vectors, not empty. For images use sc.nn.conv.")
    return list(map(flattened, values))


def _correlated(signal: Value, taps: Value, mode: str) -> Value:
    width = int(taps.size)  # a filter's window is fixed while tracing
    crops = {"full": (0, 0), "same": ((width - 1) // 2, width // 2), "valid": (width - 1, width - 1)}
    crop = crops[as_choice(mode, "mode", crops)]
    # A transposed convolution, since zeros of padding would turn an infinite tap into NaN.
    image, filters = reshape_to(signal, (1, signal.size, 1)), reshape_to(flip(taps).value, (width, 1, 1))
    length = signal.size + width - 1 - sum(crop)
    return flattened(conv_input_gradient(image, filters, geometry=Geometry((1,), (1,), (crop,)), spatial=(length,)))
