"""Activations and softmax. At a kink the gradient is PyTorch's, and a NaN is never dropped."""

from collections.abc import Callable

from secant.base.dtypes import FLOATS, REAL
from secant.base.errors import ShapeError
from secant.base.sizes import hints, is_one, must_equal
from secant.composites import activations as composite
from secant.composites.precision import wide_dtype, widened
from secant.core.primitive import Composite
from secant.core.value import Value
from secant.nn.checks import named_in_errors
from secant.nn.logits_check import mark_softmax
from secant.ops._support.arguments import as_axis, as_choice, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops.manipulation import split
from secant.primitives.elementwise import abs, expm1, logaddexp, select, sigmoid, tanh
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "silu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
]


def _activate(function: Callable[[Value], Value], x: TensorLike, out: Tensor | None) -> Tensor:
    (value,) = promoted({"x": x}, FLOATS)
    return deliver(function(widened(value)).astype(value.dtype), out)


def _apply(activation: Composite, x: TensorLike, out: Tensor | None, **settings: float) -> Tensor:
    (value,) = promoted({"x": x}, FLOATS)
    numbers = [number_as(number, name, wide_dtype(value.dtype)) for name, number in settings.items()]
    return deliver(activation(value, *numbers), out)


@op(onnx="Relu", tensorflow="Relu", method=False)
def relu(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x where it is positive, else 0. The gradient at 0 is 0.

    >>> sc.nn.relu([-1.0, 2.0, sc.nan])
    Tensor([ 0.,  2., nan], dtype=float32)
    """
    return deliver(composite.relu(*promoted({"x": x}, REAL)), out)


@op(tensorflow="Relu6", method=False)
def relu6(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x held between 0 and 6. The gradient at both is 0.

    >>> sc.nn.relu6([-1.0, 2.0, 7.0])
    Tensor([0., 2., 6.], dtype=float32)
    """
    return deliver(composite.relu6(*promoted({"x": x}, REAL)), out)


@op(tensorflow="LeakyRelu", method=False)
def leaky_relu(x: TensorLike, /, negative_slope: float = 0.01, *, out: Tensor | None = None) -> Tensor:
    """x where it is positive, else x times the slope.

    >>> sc.nn.leaky_relu([-1.0, 2.0], 0.25)
    Tensor([-0.25,  2.  ], dtype=float32)
    """
    return _apply(composite.leaky_relu, x, out, negative_slope=negative_slope)


@op(method=False)
def prelu(x: TensorLike, /, weight: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """`leaky_relu` with one slope that is learnt, or one for each channel along axis 1.

    >>> sc.nn.prelu([[-1.0, -1.0]], [0.5, 0.25])
    Tensor([[-0.5 , -0.25]], dtype=float32)
    """
    value, slopes = promoted({"x": x, "weight": weight}, FLOATS)
    channels = value.shape[1] if value.ndim > 1 else 1
    if slopes.ndim > 1 or not (is_one(slopes.size) or must_equal(slopes.size, channels)):
        raise ShapeError(
            f"weight {hints(slopes.shape)} must hold one slope, or one a channel of x {hints(value.shape)}."
        )
    slopes = reshape_to(slopes, () if is_one(slopes.size) else slopes.shape + (1,) * (value.ndim - 2))
    return deliver(select(value > 0, value, value * slopes), out)


@op(tensorflow="Elu", method=False)
def elu(x: TensorLike, /, alpha: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1).

    >>> print(f"{sc.nn.elu(-1.0):.4f}")
    -0.6321
    """
    return _apply(composite.elu, x, out, alpha=alpha)


@op(tensorflow="Selu", method=False)
def selu(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1.

    >>> print(f"{sc.nn.selu(1.0):.4f}")
    1.0507
    """
    return _apply(composite.selu, x, out)


@op(method=False)
def gelu(x: TensorLike, /, approximate: str = "none", *, out: Tensor | None = None) -> Tensor:
    """x times the normal distribution function of x, which `approximate="tanh"` replaces with a cheaper curve.

    >>> print(f"{sc.nn.gelu(1.0):.4f}")
    0.8413
    """
    approximate = as_choice(approximate, "approximate", ("none", "tanh"))
    return deliver(composite.gelu(*promoted({"x": x}, FLOATS), approximate=approximate), out)


@op(method=False)
def silu(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x * sigmoid(x), also called swish.

    >>> print(f"{sc.nn.silu(1.0):.4f}")
    0.7311
    """
    return _activate(lambda x: x * sigmoid(x), x, out)


@op(onnx="Softplus", tensorflow="Softplus", method=False)
def softplus(x: TensorLike, /, beta: float = 1.0, threshold: float = 20.0, *, out: Tensor | None = None) -> Tensor:
    """log(1 + exp(beta * x)) / beta, and x itself where beta * x is above the threshold.

    >>> print(f"{sc.nn.softplus(0.0):.4f}")
    0.6931
    """
    return _apply(composite.softplus, x, out, beta=beta, threshold=threshold)


@op(method=False)
def hardsigmoid(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """A straight line from 0 at x = -3 to 1 at x = 3, and flat beyond.

    >>> sc.nn.hardsigmoid([-4.0, 0.0, 4.0])
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    return _apply(composite.hardsigmoid, x, out)


@op(onnx="HardSwish", method=False)
def hardswish(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x * hardsigmoid(x).

    >>> sc.nn.hardswish([1.5, 4.0])
    Tensor([1.125, 4.   ], dtype=float32)
    """
    return _apply(composite.hardswish, x, out)


@op(tensorflow="Softmax", method=False, is_cached=False)
def softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis.

    >>> sc.nn.softmax([1000.0, 1000.0])
    Tensor([0.5, 0.5], dtype=float32)
    """
    return mark_softmax(_softmax(x, axis))


@named_in_errors
def _softmax(x: TensorLike, axis: int) -> Tensor:
    (value,) = promoted({"x": x}, FLOATS)
    return wrap(composite.softmax(value, axis=as_axis(axis, value.ndim)))


@op(tensorflow="LogSoftmax", method=False)
def log_softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that is too small for a float.

    >>> sc.nn.log_softmax([0.0, -1000.0])
    Tensor([    0., -1000.], dtype=float32)
    """
    (value,) = promoted({"x": x}, FLOATS)
    return wrap(composite.log_softmax(value, axis=as_axis(axis, value.ndim)))


@named_in_errors
def celu(x: TensorLike, /, alpha: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """x where it is positive, else alpha * (exp(x / alpha) - 1).

    >>> print(f"{sc.nn.celu(-1.0, 2.0):.4f}")
    -0.7869
    """
    return _activate(lambda x: select(x > 0, x, alpha * expm1(composite.negative_part(x) / alpha)), x, out)


@named_in_errors
def mish(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x * tanh(softplus(x)).

    >>> print(f"{sc.nn.mish(1.0):.4f}")
    0.8651
    """
    return _activate(lambda x: x * tanh(logaddexp(x, x.like(0))), x, out)


@named_in_errors
def logsigmoid(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `sigmoid`, accurate where that is too small for a float.

    >>> sc.nn.logsigmoid(-1000.0)
    Tensor(-1000., dtype=float32)
    """
    return _activate(lambda x: -logaddexp(-x, x.like(0)), x, out)


@named_in_errors
def softsign(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x / (1 + |x|).

    >>> sc.nn.softsign([-1.0, 3.0])
    Tensor([-0.5 ,  0.75], dtype=float32)
    """
    return _activate(lambda x: x / (1 + abs(x)), x, out)


@named_in_errors
def tanhshrink(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x - tanh(x).

    >>> print(f"{sc.nn.tanhshrink(1.0):.4f}")
    0.2384
    """
    return _activate(lambda x: x - tanh(x), x, out)


@named_in_errors
def hardtanh(x: TensorLike, /, min_val: float = -1.0, max_val: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """x held between two limits. The gradient at both is 0.

    >>> sc.nn.hardtanh([-2.0, 0.5])
    Tensor([-1. ,  0.5], dtype=float32)
    """
    return _activate(lambda x: select(x <= min_val, min_val, select(x >= max_val, max_val, x)), x, out)


@named_in_errors
def hardshrink(x: TensorLike, /, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """x, but 0 within `lambd` of zero.

    >>> sc.nn.hardshrink([0.25, 2.0])
    Tensor([0., 2.], dtype=float32)
    """
    return _activate(lambda x: select(abs(x) <= lambd, 0, x), x, out)


@named_in_errors
def softshrink(x: TensorLike, /, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """x moved towards zero by `lambd`, and no further.

    >>> sc.nn.softshrink([0.25, 2.0])
    Tensor([0. , 1.5], dtype=float32)
    """
    return _activate(lambda x: select(abs(x) <= lambd, 0, select(x > 0, x - lambd, x + lambd)), x, out)


@named_in_errors
def threshold(x: TensorLike, /, threshold: float, value: float, *, out: Tensor | None = None) -> Tensor:
    """x where it is above the threshold, else `value`.

    >>> sc.nn.threshold([1.0, 2.0], 1.5, 0.0)
    Tensor([0., 2.], dtype=float32)
    """
    return _activate(lambda x: select(x <= threshold, value, x), x, out)


@named_in_errors
def glu(x: TensorLike, /, axis: int = -1) -> Tensor:
    """The first half of x along an axis, times the sigmoid of the second half.

    >>> sc.nn.glu([4.0, 0.0])
    Tensor([2.], dtype=float32)
    """
    values, gates = split(promoted({"x": x}, FLOATS)[0], 2, axis)
    return wrap(values.value * sigmoid(gates.value))
