"""PyTorch's ways to make a tensor."""

from typing import Any

from secant import ops, random
from secant.habits.definition import thin
from secant.ops._support.arguments import ShapeLike
from secant.ops._support.conversion import TensorLike
from secant.ops._support.synonyms import refuse_requires_grad
from secant.random import rand, randint, randn
from secant.tensor import Tensor

__all__ = ["from_numpy", "manual_seed", "rand", "rand_like", "randint", "randn", "randn_like", "randperm", "tensor"]

manual_seed = random.seed


@thin
def tensor(data: TensorLike, dtype: Any = None, device: str | None = None, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of the data, as `sc.array`.

    >>> sc.tensor([1.0, 2.0])
    Tensor([1., 2.], dtype=float32)
    """
    refuse_requires_grad(requires_grad)
    return ops.array(data, dtype, device=device)


@thin
def from_numpy(array: TensorLike, /) -> Tensor:
    """`sc.asarray`. The tensor does not follow later writes to the array.

    >>> sc.from_numpy(np.arange(2.0))
    Tensor([0., 1.], dtype=float64)
    """
    return ops.asarray(array)


@thin
def randperm(n: int, /, *, device: str | None = None) -> Tensor:
    """The integers below n in a random order.

    >>> sc.randperm(3).sort()
    Tensor([0, 1, 2], dtype=int64)
    """
    return random.permutation(n, device=device)


def _like(x: TensorLike, dtype: Any) -> tuple[ShapeLike, dict[str, Any]]:
    x = ops.asarray(x)
    return x.shape, {"dtype": x.dtype if dtype is None else dtype, "device": x.device}


@thin
def rand_like(x: TensorLike, /, *, dtype: Any = None) -> Tensor:
    """Uniform numbers from 0 up to 1, with the shape, the dtype and the device of x.

    >>> sc.rand_like(sc.zeros((2, 3))).shape
    (2, 3)
    """
    shape, options = _like(x, dtype)
    return random.uniform(shape, **options)


@thin
def randn_like(x: TensorLike, /, *, dtype: Any = None) -> Tensor:
    """Standard normal numbers, with the shape, the dtype and the device of x.

    >>> sc.randn_like(sc.zeros(2, sc.float16)).dtype
    dtype('float16')
    """
    shape, options = _like(x, dtype)
    return random.normal(shape, **options)
