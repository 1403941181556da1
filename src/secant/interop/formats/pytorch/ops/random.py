"""Random draws and dropout. They have PyTorch's distributions, but not its numbers."""

import math
from typing import Any, TypeAlias

from secant import nn, ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.sizes import Size
from secant.interop.formats.pytorch.ops.common import aten, converted
from secant.interop.formats.pytorch.ops.shapes import Sizes
from secant.interop.graph.op_table import Measured
from secant.random import Generator, default_generator
from secant.tensor import Tensor

SELU_FLOOR = -1.7580993408473766  # what SELU tends to, and what alpha dropout puts in place of an element

Seed: TypeAlias = (
    tuple[Tensor, int] | None
)  # under torch.compile: the seeds of this call, and the op's place among them


def _source(seed: Seed) -> Generator:
    return default_generator if seed is None else Generator(seed[0][seed[1]])


def _wanted(x: Tensor | None, size: Sizes | None, dtype: DType | None) -> tuple[tuple[Size, ...], DType]:
    """The shape and the dtype of a draw, which is like x unless they are given."""
    like: Any = x
    return tuple(like.shape if size is None else size), like.dtype if dtype is None else dtype


@aten("rand", "rand_like", "uniform")
def uniform(
    x: Measured | None = None,
    size: Sizes | None = None,
    from_: float = 0.0,
    to: float = 1.0,
    dtype: DType | None = None,
    seed: Seed = None,
) -> Tensor:
    shape, dtype = _wanted(x, size, dtype)
    return _source(seed).uniform(shape, from_, to, dtype=dtype)


@aten("randn", "randn_like", "normal", "normal_functional")
def normal(
    x: Measured | None = None,
    size: Sizes | None = None,
    mean: Any = 0.0,
    std: Any = 1.0,
    dtype: DType | None = None,
    seed: Seed = None,
) -> Tensor:
    shape, dtype = _wanted(mean + std if x is None and size is None else x, size, dtype)
    return _source(seed).normal(shape, dtype=dtype) * std + mean


@aten("randint", "randint_like")
def integers(
    high: Size,
    low: Size = 0,
    x: Measured | None = None,
    size: Sizes | None = None,
    dtype: DType | None = None,
    seed: Seed = None,
) -> Tensor:
    return _source(seed).integers(_wanted(x, size, dtype)[0], low, high)


@aten("randperm")
def permutation(n: Size, dtype: DType, seed: Seed = None) -> Tensor:
    return _source(seed).permutation(ops.arange(n))


@aten("bernoulli")
def bernoulli(x: Tensor, p: Any = None, seed: Seed = None) -> Tensor:
    return _source(seed).bernoulli(x.shape, x if p is None else p)


@aten("exponential")
def exponential(x: Measured, lambd: float = 1.0, seed: Seed = None) -> Tensor:
    return _source(seed).exponential(x.shape, 1 / lambd, dtype=x.dtype)


@aten("multinomial")
def multinomial(x: Tensor, num_samples: int, replacement: bool = False, seed: Seed = None) -> Tensor:
    logits = ops.log(converted(x, dtypes.promote(x.dtype, dtypes.float32)))
    if replacement:
        return ops.moveaxis(_source(seed).categorical(logits, (num_samples, *x.shape[:-1])), 0, -1)
    return ops.topk(logits + _source(seed).gumbel(x.shape), num_samples)[1]  # the Gumbel top-k trick


@aten("dropout")
def dropout(x: Tensor, p: float, train: bool, seed: Seed = None, learning: bool = False) -> Tensor:
    return nn.dropout(x, p, bool(p) and (train or learning), generator=_source(seed))


@aten("native_dropout")
def dropout_with_mask(x: Tensor, p: float, train: bool | None, seed: Seed = None) -> list[Tensor]:
    factors = dropout(ops.ones_like(x), p, train is not False, seed)
    return [x * factors, factors != 0]


@aten("feature_dropout")
def drop_channels(x: Tensor, p: float, train: bool, seed: Seed = None, learning: bool = False) -> Any:
    if not train and not learning:
        return x
    return x * dropout(ops.ones((*x.shape[:2], *[1] * (x.ndim - 2)), x.dtype), p, True, seed)


@aten("alpha_dropout")
def alpha_dropout(x: Tensor, p: float, train: bool, seed: Seed = None, learning: bool = False) -> Any:
    """Klambauer et al., "Self-normalizing neural networks", 2017: it keeps a mean of 0 and a variance of 1."""
    if not train and not learning:
        return x
    scale = 1 / math.sqrt((1 - p) * (1 + p * SELU_FLOOR**2)) if p < 1 else 0
    return (ops.where(_source(seed).bernoulli(x.shape, p), SELU_FLOOR, x) - p * SELU_FLOOR) * scale
