"""Initialisers. Each fills a tensor in place and returns it. Weights are taken to be (outputs, inputs, *window)."""

import math

from secant import ops, random
from secant.base.dtypes import float32, promote
from secant.base.errors import ArgumentError, DTypeError, Function, ShapeError, raising_as
from secant.ops._support.arguments import as_choice
from secant.ops._support.conversion import TensorLike, deliver
from secant.ops.linalg.decompositions import qr
from secant.random import Generator
from secant.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "lecun_normal_",
    "lecun_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "variance_scaling_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

LINEAR = ("linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
GAINS = {**dict.fromkeys(LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
TRUNCATED_STD = 0.87962566103423978  # of a standard normal that is cut at -2 and 2


def _target(tensor: Tensor, least_rank: int = 0) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"an initialiser fills a Tensor, such as layer.weight, not {type(tensor).__name__}.")
    if tensor.ndim < least_rank:
        raise ShapeError(f"the tensor must be (outputs, inputs, …), not {tensor.shape}. For a bias, use zeros_.")
    return tensor


def _filled(tensor: Tensor, numbers: Tensor) -> Tensor:
    return deliver(numbers.value.astype(tensor.dtype), tensor)


def _drawn(tensor: Tensor, distribution: str, generator: Generator | None, *parameters: float) -> Tensor:
    if not isinstance(generator, Generator | None):
        raise DTypeError(f"generator must be a sc.random.Generator, not {generator!r:.60}.")
    draw = getattr(generator or random.default_generator, distribution)
    return _filled(tensor, draw(_target(tensor).shape, *parameters, dtype=tensor.dtype, device=tensor.device))


def _named_in_errors(function: Function) -> Function:
    return raising_as(function.__name__, function)


@_named_in_errors
def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's standard deviation that makes up for an activation. `param` is leaky_relu's slope.

    >>> sc.nn.init.calculate_gain("leaky_relu", 1.0)
    1.0
    """
    if as_choice(nonlinearity, "nonlinearity", [*GAINS, "leaky_relu"]) == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return GAINS[nonlinearity]


@_named_in_errors
def constant_(tensor: Tensor, val: TensorLike) -> Tensor:
    """Fill with one number.

    >>> sc.nn.init.constant_(sc.empty(2), 3)
    Tensor([3., 3.], dtype=float32)
    """
    return _filled(tensor, ops.full_like(_target(tensor), val))


@_named_in_errors
def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros.

    >>> sc.nn.init.zeros_(sc.empty(2))
    Tensor([0., 0.], dtype=float32)
    """
    return constant_(tensor, 0)


@_named_in_errors
def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones.

    >>> sc.nn.init.ones_(sc.empty(2))
    Tensor([1., 1.], dtype=float32)
    """
    return constant_(tensor, 1)


@_named_in_errors
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal and zeros elsewhere.

    >>> sc.nn.init.eye_(sc.empty((1, 2)))
    Tensor([[1., 0.]], dtype=float32)
    """
    if _target(tensor).ndim != 2:
        raise ShapeError(f"the tensor must be a matrix, not {tensor.shape}.")
    return _filled(tensor, ops.eye(len(tensor), int(tensor.shape[1]), device=tensor.device))


@_named_in_errors
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with uniform numbers from a to b.

    >>> print(f"{sc.nn.init.uniform_(sc.empty(100_000), 2, 4).mean():.1f}")
    3.0
    """
    return _drawn(tensor, "uniform", generator, a, b)


@_named_in_errors
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with normal numbers.

    >>> print(f"{sc.nn.init.normal_(sc.empty(100_000), std=0.02).std():.2f}")
    0.02
    """
    return _drawn(tensor, "normal", generator, mean, std)


@_named_in_errors
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with normal numbers that lie from a to b. Those are limits of the numbers, not multiples of `std`.

    >>> bool(sc.nn.init.trunc_normal_(sc.empty(1000), a=0).min() >= 0)
    True
    """
    if not std > 0:
        raise ArgumentError(f"std must be more than 0, not {std}.")
    return _drawn(tensor, "truncated_normal", generator, mean, std, (a - mean) / std, (b - mean) / std)


@_named_in_errors
def variance_scaling_(
    tensor: Tensor,
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    generator: Generator | None = None,
) -> Tensor:
    """Fill with numbers whose variance is `scale` over the weight's "fan_in", "fan_out" or "fan_avg".

    The distribution is "truncated_normal", "normal" or "uniform".

    >>> print(f"{sc.nn.init.variance_scaling_(sc.empty((500, 100)), 4.0).std():.2f}")
    0.20
    """
    outputs, inputs, *window = map(int, _target(tensor, 2).shape)
    fans = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}
    if not scale >= 0:
        raise ArgumentError(f"scale must be 0 or more, not {scale}.")
    std = math.sqrt(scale / max(1, fans[as_choice(mode, "mode", fans)] * math.prod(window)))
    parameters = {
        "truncated_normal": (0.0, std / TRUNCATED_STD),
        "normal": (0.0, std),
        "uniform": (-math.sqrt(3) * std, math.sqrt(3) * std),
    }
    return _drawn(tensor, distribution, generator, *parameters[as_choice(distribution, "distribution", parameters)])


@_named_in_errors
def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with uniform numbers of the variance gain² * 2 / (fan in + fan out), as Glorot and Bengio (2010) do.

    >>> print(f"{sc.nn.init.xavier_uniform_(sc.empty((150, 50))).std():.2f}")
    0.10
    """
    return variance_scaling_(tensor, gain**2, "fan_avg", "uniform", generator)


@_named_in_errors
def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with normal numbers of the variance gain² * 2 / (fan in + fan out), as Glorot and Bengio (2010) do.

    >>> print(f"{sc.nn.init.xavier_normal_(sc.empty((150, 50))).std():.2f}")
    0.10
    """
    return variance_scaling_(tensor, gain**2, "fan_avg", "normal", generator)


@_named_in_errors
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0.0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill with uniform numbers of the variance gain² / fan, as He and others (2015) do. `a` is leaky_relu's slope.

    >>> print(f"{sc.nn.init.kaiming_uniform_(sc.empty((100, 200))).std():.2f}")
    0.10
    """
    return variance_scaling_(tensor, calculate_gain(nonlinearity, a) ** 2, mode, "uniform", generator)


@_named_in_errors
def kaiming_normal_(
    tensor: Tensor,
    a: float = 0.0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill with normal numbers of the variance gain² / fan, as He and others (2015) do. `a` is leaky_relu's slope.

    >>> print(f"{sc.nn.init.kaiming_normal_(sc.empty((100, 200))).std():.2f}")
    0.10
    """
    return variance_scaling_(tensor, calculate_gain(nonlinearity, a) ** 2, mode, "normal", generator)


@_named_in_errors
def lecun_uniform_(tensor: Tensor, generator: Generator | None = None) -> Tensor:
    """Fill with uniform numbers of the variance 1 / fan in.

    >>> print(f"{sc.nn.init.lecun_uniform_(sc.empty((200, 100))).std():.2f}")
    0.10
    """
    return variance_scaling_(tensor, 1.0, "fan_in", "uniform", generator)


@_named_in_errors
def lecun_normal_(tensor: Tensor, generator: Generator | None = None) -> Tensor:
    """Fill with truncated normal numbers of the variance 1 / fan in.

    >>> print(f"{sc.nn.init.lecun_normal_(sc.empty((200, 100))).std():.2f}")
    0.10
    """
    return variance_scaling_(tensor, 1.0, "fan_in", "truncated_normal", generator)


@_named_in_errors
def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with a random matrix whose rows, or columns if those are fewer, are orthogonal and of the length `gain`.

    >>> w = sc.nn.init.orthogonal_(sc.empty((2, 5)))
    >>> abs(w @ w.T).round(4)
    Tensor([[1., 0.],
            [0., 1.]], dtype=float32)
    """
    rows, columns = len(_target(tensor, 2)), math.prod(map(int, tensor.shape[1:]))
    tall = ops.empty(sorted((rows, columns), reverse=True), dtype=promote(tensor.dtype, float32), device=tensor.device)
    q, r = qr(normal_(tall, generator=generator))
    q = gain * q * ops.sign(ops.diagonal(r))  # QR's choice of signs would otherwise bias the distribution
    return _filled(tensor, ops.reshape(q.T if rows < columns else q, tensor.shape))
