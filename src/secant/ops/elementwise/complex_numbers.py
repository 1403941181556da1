"""Taking complex numbers apart, and putting them together."""

from secant.base.dtypes import COMPLEX, FLOATS, INEXACT
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_flag
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import filled_like
from secant.ops.elementwise.trigonometric import rad2deg
from secant.primitives import elementwise as primitive
from secant.tensor import Tensor, wrap

__all__ = ["angle", "complex", "conj", "imag", "real"]


@op(tensorflow="Real")
def real(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The real part.

    >>> sc.real([1 + 2j])
    Tensor([1.], dtype=float32)
    """
    value = value_of(x, "x")
    return _part_of(x, primitive.real(value) if value.dtype in COMPLEX else value, out)


@op(tensorflow="Imag")
def imag(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The imaginary part. That of a real number is 0.

    >>> sc.imag([1 + 2j])
    Tensor([2.], dtype=float32)
    """
    value = value_of(x, "x")
    return _part_of(x, primitive.imag(value) if value.dtype in COMPLEX else filled_like(value, 0), out)


def _part_of(x: TensorLike, part: Value, out: Tensor | None) -> Tensor:
    return deliver(part, None).viewing(x) if out is None else deliver(part, out)


@op(tensorflow="Conj")
def conj(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The complex conjugate.

    >>> sc.conj([1 + 2j])
    Tensor([1.-2.j], dtype=complex64)
    """
    value = value_of(x, "x")
    return deliver(primitive.conj(value) if value.dtype in COMPLEX else value, out)


@op(tensorflow="Angle")
def angle(x: TensorLike, /, deg: bool = False) -> Tensor:
    """The angle of a complex number from the positive real axis, in radians or in degrees.

    >>> sc.angle([1j, -1], deg=True)
    Tensor([ 90., 180.], dtype=float32)
    """
    (value,) = promoted({"x": x}, INEXACT)
    parts = (primitive.imag(value), primitive.real(value)) if value.dtype in COMPLEX else (value.like(0), value)
    radians = primitive.atan2(*parts)
    return rad2deg(radians) if as_flag(deg, "deg") else wrap(radians)


@op(tensorflow="Complex", method=False)
def complex(real: TensorLike, imag: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Complex numbers from their parts. Unlike `real + 1j * imag`, it keeps an infinite part apart from the other.

    >>> sc.complex([1.0, 2.0], 3.0)
    Tensor([1.+3.j, 2.+3.j], dtype=complex64)
    """
    return deliver(primitive.complex(*map(widened, promoted({"real": real, "imag": imag}, FLOATS))), out)
