"""Random ops. They draw from sc.random, so `sc.random.seed` decides their numbers, and the node's seeds do not."""

from collections.abc import Callable
from typing import Any

from secant import ops, random
from secant.base.dtypes import DType, float32, int64
from secant.interop.table import Sizes
from secant.interop.tensorflow.ops.common import on_strings_too, only, tf_op
from secant.tensor import Tensor


def _register_distribution(name: str, draw: Callable[..., Tensor]) -> None:
    @tf_op(name)
    def distribution(shape: Sizes, *, dtype: DType = float32, seed: int = 0, seed2: int = 0) -> Tensor:
        return draw(tuple(shape), dtype=dtype)


_register_distribution("RandomUniform", random.uniform)
_register_distribution("RandomStandardNormal", random.normal)
_register_distribution("TruncatedNormal", random.truncated_normal)


@tf_op("RandomUniformInt")
def integers(shape: Sizes, low: Tensor, high: Tensor, *, seed: int = 0, seed2: int = 0, Tout: Any = None) -> Tensor:
    return random.integers(tuple(shape), low, high, dtype=low.dtype)


@tf_op("Multinomial")
def multinomial(logits: Tensor, count: Sizes, *, seed: int = 0, seed2: int = 0, output_dtype: DType = int64) -> Tensor:
    return random.categorical(logits, (only(count, "num_samples"), logits.shape[0]), dtype=output_dtype).mT


@tf_op("RandomShuffle")
@on_strings_too()
def shuffle(x: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return random.permutation(x) if x.ndim else x


@tf_op("RandomGamma")
def gamma(shape: Sizes, alpha: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return random.gamma((*shape, *alpha.shape), alpha, dtype=alpha.dtype)


@tf_op("RandomPoissonV2")
def poisson(
    shape: Sizes, rate: Tensor, *, seed: int = 0, seed2: int = 0, dtype: DType = int64, R: Any = None
) -> Tensor:
    return ops.astype(random.poisson((*shape, *rate.shape), rate), dtype)
