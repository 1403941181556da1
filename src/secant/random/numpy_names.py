"""The draws that only NumPy and PyTorch name, with their order of arguments."""

from typing import Any

from secant.ops._support.arguments import ShapeLike, packed
from secant.ops._support.call_forms import SETTINGS
from secant.ops._support.conversion import TensorLike
from secant.ops._support.synonyms import taking_synonyms
from secant.random.generator import Generator
from secant.tensor import Tensor

default_generator = Generator()


class NumPyGenerator(Generator):
    """A Generator whose distributions take their parameters first and `size` last."""

    _has_numpy_order = True

    def random(self, size: ShapeLike = None, dtype: Any = None) -> Tensor:
        return self.uniform(size=size, dtype=dtype)  # type: ignore[call-arg]

    def standard_normal(self, size: ShapeLike = None, dtype: Any = None) -> Tensor:
        return self.normal(size=size, dtype=dtype)  # type: ignore[call-arg]


SETTINGS.add(NumPyGenerator)


def default_rng(seed: TensorLike = None) -> Any:
    """A Generator that takes its arguments in NumPy's order, and has `random` and `standard_normal`.

    Its numbers are not NumPy's.

    >>> sc.random.default_rng(0).normal(5, 2, 100).shape
    (100,)
    """
    return NumPyGenerator(seed)


@taking_synonyms
def rand(*sizes: Any, shape: ShapeLike = None, dtype: Any = None, device: str | None = None) -> Tensor:
    """`uniform`, with the shape given size by size or as one.

    >>> sc.random.rand(2, 3).shape
    (2, 3)
    """
    return default_generator.uniform(packed(sizes) if shape is None else shape, dtype=dtype, device=device)


@taking_synonyms
def randn(*sizes: Any, shape: ShapeLike = None, dtype: Any = None, device: str | None = None) -> Tensor:
    """`normal`, with the shape given size by size or as one.

    >>> sc.random.randn(2, 3).shape
    (2, 3)
    """
    return default_generator.normal(packed(sizes) if shape is None else shape, dtype=dtype, device=device)


def random(size: ShapeLike = None) -> Tensor:
    """`uniform`.

    >>> sc.random.random(3).shape
    (3,)
    """
    return default_generator.uniform(size)


def standard_normal(size: ShapeLike = None) -> Tensor:
    """`normal`.

    >>> sc.random.standard_normal(3).shape
    (3,)
    """
    return default_generator.normal(size)


def randint(
    low: TensorLike = 0,
    high: TensorLike = None,
    size: ShapeLike = None,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    """`integers`, with the shape last. PyTorch's `randint(high, shape)` works too.

    >>> sc.random.randint(0, 10, (2, 3)).shape
    (2, 3)
    """
    if size is None and isinstance(high, tuple):
        high, size = None, high
    return default_generator.integers(low, high, size=size, dtype=dtype, device=device)  # type: ignore[call-arg]
