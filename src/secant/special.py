"""Special functions, under SciPy's names. They take real numbers, and give NaN outside their domains."""

from secant.base.dtypes import FLOATS, float64
from secant.base.errors import ArgumentError
from secant.base.sizes import product
from secant.composites import activations, incomplete_gamma
from secant.composites import special as composite
from secant.core.primitive import Primitive
from secant.ops._support.arguments import Axes, as_axes
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops._support.elementwise import unary
from secant.ops.elementwise import erf
from secant.ops.elementwise import sigmoid as expit
from secant.ops.statistical import logsumexp
from secant.primitives import special as primitive
from secant.primitives.movement import inverse, permuted
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "betaln",
    "cbrt",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "lgamma",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]


def _apply(function: Primitive, out: Tensor | None, **operands: TensorLike) -> Tensor:
    return deliver(function(*promoted(operands, FLOATS)), out)


def _over_axes(along_one: Primitive, x: TensorLike, axis: Axes) -> Tensor:
    """Apply a function of one axis to several, as if they were one."""
    (value,) = promoted({"x": x}, FLOATS)
    axes = as_axes(axis, value.ndim)
    if len(axes) == 1:
        return wrap(along_one(value, axis=axes[0]))
    others = [axis for axis in range(value.ndim) if axis not in axes]
    moved, count = permuted(value, [*others, *axes]), len(others)
    result = along_one(reshape_to(moved, (*moved.shape[:count], product(moved.shape[count:]))), axis=count)
    return wrap(permuted(reshape_to(result, moved.shape), inverse([*others, *axes])))


# The error function and the normal distribution


@op(tensorflow="Erfc", namespace="special")
def erfc(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """1 - erf(x), accurate where that is tiny.

    >>> print(f"{sc.special.erfc(5.0):.5g}")
    1.5375e-12
    """
    return unary(primitive.erfc, x, out)


@op(namespace="special")
def erfcx(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """exp(x²) erfc(x), which does not underflow for a large x.

    >>> print(f"{sc.special.erfcx(100.0):.5g}")
    0.0056416
    """
    return unary(primitive.erfcx, x, out)


@op(tensorflow="Erfinv", namespace="special")
def erfinv(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`, from -1 to 1.

    >>> print(f"{sc.special.erfinv(0.5):.5g}")
    0.47694
    """
    return unary(primitive.erfinv, x, out)


@op(namespace="special")
def erfcinv(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erfc`, from 0 to 2.

    >>> print(f"{sc.special.erfcinv(1e-20):.5g}")
    6.6016
    """
    return unary(primitive.erfcinv, x, out)


@op(namespace="special")
def ndtr(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The probability that a standard normal number is below x.

    >>> print(f"{sc.special.ndtr(1.96):.5g}")
    0.975
    """
    return unary(primitive.ndtr, x, out)


@op(namespace="special")
def log_ndtr(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `ndtr`, accurate in both tails.

    >>> print(f"{sc.special.log_ndtr(-100.0):.5g}")
    -5005.5
    """
    return _apply(composite.log_ndtr, out, x=x)


@op(tensorflow="Ndtri", namespace="special")
def ndtri(p: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `ndtr`: the standard normal quantile of p.

    >>> print(f"{sc.special.ndtri(0.975):.5g}")
    1.96
    """
    return _apply(composite.ndtri, out, p=p)


# The gamma function and its relatives


@op(namespace="special")
def gamma(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The gamma function, which is (x - 1)! for a whole x. It is NaN at the negative integers.

    >>> sc.special.gamma([1.0, 5.0, -1.0])
    Tensor([ 1., 24., nan], dtype=float32)
    """
    return unary(primitive.tgamma, x, out)


@op(tensorflow="Lgamma", namespace="special")
def gammaln(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the absolute value of `gamma`. Also called `lgamma`.

    >>> print(f"{sc.special.gammaln(100.0):.5g}")
    359.13
    """
    return unary(primitive.lgamma, x, out)


@op(tensorflow="Digamma", namespace="special")
def digamma(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `gammaln`. Also called `psi`.

    >>> print(f"{sc.special.digamma(1.0):.5g}")
    -0.57722
    """
    return unary(primitive.digamma, x, out)


@op(tensorflow="Polygamma", namespace="special")
def polygamma(n: TensorLike, x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The nth derivative of `digamma`. It is NaN unless n is 0, 1, 2, …

    >>> print(f"{sc.special.polygamma(1, 1.0):.5g}")
    1.6449
    """
    if isinstance(n, int | float) and not (n >= 0 and n % 1 == 0):
        raise ArgumentError(f"n must be a whole number, 0 or more, not {n}.")
    order, value = promoted({"n": n, "x": x}, FLOATS)
    # It is n! times a zeta function, either of which can leave the range of float32 where their product does not.
    dtype = value.dtype if isinstance(n, int | float) and n <= 2 else float64
    return deliver(composite.polygamma(order.astype(dtype), value.astype(dtype)).astype(value.dtype), out)


@op(namespace="special")
def betaln(a: TensorLike, b: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the absolute value of the beta function, gamma(a) gamma(b) / gamma(a + b).

    >>> print(f"{sc.special.betaln(2.0, 1e10):.5g}")
    -46.052
    """
    return _apply(composite.betaln, out, a=a, b=b)


@op(tensorflow="Igamma", namespace="special")
def gammainc(a: TensorLike, x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The regularised lower incomplete gamma function: the probability that a gamma number of shape a is below x.

    >>> print(f"{sc.special.gammainc(3.0, 2.0):.5g}")
    0.32332
    """
    return _apply(incomplete_gamma.gammainc, out, a=a, x=x)


@op(tensorflow="Igammac", namespace="special")
def gammaincc(a: TensorLike, x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """1 - gammainc(a, x), accurate where that is tiny.

    >>> print(f"{sc.special.gammaincc(1.0, 50.0):.4g}")
    1.929e-22
    """
    return _apply(incomplete_gamma.gammaincc, out, a=a, x=x)


@op(tensorflow="Zeta", namespace="special")
def zeta(x: TensorLike, q: TensorLike = None, /, *, out: Tensor | None = None) -> Tensor:
    """The sum of (q + k)⁻ˣ over k = 0, 1, …. Without q it is Riemann's zeta function. It is NaN for x < 1.

    >>> print(f"{sc.special.zeta(2.0):.5g}")
    1.6449
    """
    return _apply(primitive.zeta, out, x=x, q=1 if q is None else q)


# Probabilities and entropy


@op(namespace="special")
def logit(p: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """log(p / (1 - p)), the inverse of `expit`.

    >>> print(f"{sc.special.logit(0.75):.5g}")
    1.0986
    """
    return _apply(composite.logit, out, p=p)


@op(namespace="special")
def log_expit(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `expit`, accurate in both tails.

    >>> print(f"{sc.special.log_expit(-1000.0):.5g}")
    -1000
    """
    return _apply(composite.log_expit, out, x=x)


@op(tensorflow="Xlogy", namespace="special")
def xlogy(x: TensorLike, y: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x log(y), and 0 where x is 0, unless y is NaN.

    >>> sc.special.xlogy([0.0, 2.0], [0.0, 1.0])
    Tensor([0., 0.], dtype=float32)
    """
    return _apply(composite.xlogy, out, x=x, y=y)


@op(tensorflow="Xlog1py", namespace="special")
def xlog1py(x: TensorLike, y: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x log(1 + y), and 0 where x is 0, unless y is NaN.

    >>> print(f"{sc.special.xlog1py(2.0, 1e-10):.5g}")
    2e-10
    """
    return _apply(composite.xlog1py, out, x=x, y=y)


@op(namespace="special")
def entr(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """-x log(x), the terms of an entropy: 0 at 0, and -inf below.

    >>> print(f"{sc.special.entr(0.5):.5g}")
    0.34657
    """
    return _apply(composite.entr, out, x=x)


@op(namespace="special")
def softmax(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """exp(x), scaled to sum to 1 over the axes. As in SciPy, and unlike `sc.nn.softmax`, the default is all of them.

    >>> sc.special.softmax([[7.0, 7.0], [7.0, 7.0]])
    Tensor([[0.25, 0.25],
            [0.25, 0.25]], dtype=float32)
    """
    return _over_axes(activations.softmax, x, axis)


@op(namespace="special")
def log_softmax(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """The logarithm of `softmax`, accurate where that is too small for a float.

    >>> sc.special.log_softmax([0.0, -1000.0])
    Tensor([    0., -1000.], dtype=float32)
    """
    return _over_axes(activations.log_softmax, x, axis)


# Bessel functions


@op(tensorflow="BesselI0", namespace="special")
def i0(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0.

    >>> print(f"{sc.special.i0(1.0):.5g}")
    1.2661
    """
    return _apply(composite.i0, out, x=x)


@op(tensorflow="BesselI0e", namespace="special")
def i0e(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """i0(x) exp(-|x|), which does not overflow.

    >>> print(f"{sc.special.i0e(1000.0):.5g}")
    0.012617
    """
    return unary(primitive.i0e, x, out)


@op(tensorflow="BesselI1", namespace="special")
def i1(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 1.

    >>> print(f"{sc.special.i1(1.0):.5g}")
    0.56516
    """
    return _apply(composite.i1, out, x=x)


@op(tensorflow="BesselI1e", namespace="special")
def i1e(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """i1(x) exp(-|x|), which does not overflow.

    >>> print(f"{sc.special.i1e(1000.0):.5g}")
    0.012611
    """
    return unary(primitive.i1e, x, out)


# Elementary functions


@op(namespace="special")
def sinc(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """sin(πx) / (πx), and 1 at 0.

    >>> print(f"{sc.special.sinc(0.5):.5g}")
    0.63662
    """
    return _apply(composite.sinc, out, x=x)


@op(namespace="special")
def exp2(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """2 to the power x, exact for a whole x.

    >>> sc.special.exp2([-1.0, 10.0])
    Tensor([5.000e-01, 1.024e+03], dtype=float32)
    """
    return unary(primitive.exp2, x, out)


@op(namespace="special")
def cbrt(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The real cube root.

    >>> sc.special.cbrt([-8.0, 27.0])
    Tensor([-2.,  3.], dtype=float32)
    """
    return unary(primitive.cbrt, x, out)


lgamma, psi = gammaln, digamma
