"""Random ops. Those with state draw from sc.random, so `sc.random.seed` decides their numbers, not the node's seeds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secant import ops, random
from secant.base.dtypes import DType, float32, int32, int64
from secant.base.errors import UnsupportedError
from secant.base.sizes import ceil_divide
from secant.interop.common.checks import only
from secant.interop.formats.tensorflow.ops.common import numbers, on_strings_too, tf_op
from secant.interop.graph.op_table import Integers, Sizes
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


# The stateless ops are functions of their seeds, so these give TensorFlow's own numbers.

PHILOX, AUTOMATIC = 1, 3  # TensorFlow's numbers for algorithms. On a CPU the second is the first
SCRAMBLING_KEY = 0x02461E29_3EC8F720
LOW = np.uint64(0xFFFFFFFF)


def philox_rounds(key: Any, low: Any, high: Any) -> list[Any]:
    """Philox4x32-10 (Salmon and others, 2011): four 32-bit words for each counter, on arrays or tensors of uint64."""
    a, b, c, d = low & LOW, low >> 32, high & LOW, high >> 32
    for round_number in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        k0, k1 = (key + round_number * 0x9E3779B9) % 2**32, ((key >> 32) + round_number * 0xBB67AE85) % 2**32
        a, b, c, d = (second >> 32) ^ b ^ k0, second & LOW, (first >> 32) ^ d ^ k1, first & LOW
    return [a, b, c, d]


def _philox(key: int, counter: int, blocks: int) -> np.ndarray:
    """The words for each count from `counter` on."""
    low: Any = np.arange(blocks, dtype=np.uint64) + np.uint64(counter % 2**64)
    return np.stack(philox_rounds(key, low, (low < low[:1]) + np.uint64(counter >> 64)), axis=1).ravel()


def _joined(words: Tensor) -> int:
    """Words of 64 bits as one number, the lowest first."""
    return sum((word % 2**64) << (64 * place) for place, word in enumerate(numbers(words).tolist()))


@tf_op("StatelessRandomGetKeyCounter", outputs=2)
def key_and_counter(seed: Tensor, *, Tseed: Any = None) -> list[Tensor]:
    a, b, c, d = _philox(SCRAMBLING_KEY, _joined(seed), 1).tolist()
    return [ops.asarray(np.array(words, np.uint64)) for words in ([a | b << 32], [0, c | d << 32])]


@tf_op("StatelessRandomGetAlg")
def algorithm() -> Tensor:
    return ops.asarray(PHILOX, dtype=int32)


def _normal(uniform: np.ndarray) -> np.ndarray:
    """Box and Muller's transform of each pair."""
    radius, angle = np.sqrt(-2 * np.log(np.maximum(uniform[::2], 1e-7))), 2 * np.pi * uniform[1::2]
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], axis=1).ravel()


def _register_stateless(name: str, from_uniform: Callable[[np.ndarray], np.ndarray]) -> None:
    @tf_op(f"{name}V2")
    def by_counter(shape: Integers, key: Tensor, counter: Tensor, alg: Integers, *, dtype: DType = float32) -> Tensor:
        if dtype != float32 or only(alg, "alg") not in (PHILOX, AUTOMATIC):
            raise UnsupportedError(f"only float32 by Philox is supported, not {dtype} by the algorithm {alg[0]}.")
        count = math.prod(map(int, shape))
        words = _philox(_joined(key), _joined(counter[:2]), ceil_divide(count, 4))
        drawn = from_uniform((words % 2**23).astype(float32) / 2**23)
        return ops.asarray(drawn[:count].reshape(list(map(int, shape))))

    @tf_op(name)
    def by_seed(shape: Integers, seed: Tensor, *, dtype: DType = float32, Tseed: Any = None) -> Tensor:
        key, counter = key_and_counter(seed)
        return by_counter(shape, key, counter, [PHILOX], dtype=dtype)


_register_stateless("StatelessRandomUniform", lambda uniform: uniform)
_register_stateless("StatelessRandomNormal", _normal)
