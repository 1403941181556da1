"""Random numbers. They come from sc.random's default generator, so `sc.random.seed` decides them, not a node's seed."""

from secant import ops, random
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.interop.common.checks import only
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.tensors import FLOAT, INT32, dtype_of
from secant.interop.graph.op_table import Ints, Measured, Numbers
from secant.tensor import Tensor


def _dtype(code: int | None, like: Tensor) -> DType:
    return like.dtype if code is None else dtype_of(code)


@onnx_op("RandomNormal", since=1)
def normal(*, shape: Ints, dtype: int = FLOAT, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0) -> Tensor:
    return random.normal(shape, mean, scale, dtype=dtype_of(dtype))


@onnx_op("RandomNormalLike", since=1)
def normal_like(
    x: Measured, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Tensor:
    return random.normal(x.shape, mean, scale, dtype=_dtype(dtype, x))


@onnx_op("RandomUniform", since=1)
def uniform(*, shape: Ints, dtype: int = FLOAT, high: float = 1.0, low: float = 0.0, seed: float = 0.0) -> Tensor:
    return random.uniform(shape, low, high, dtype=dtype_of(dtype))


@onnx_op("RandomUniformLike", since=1)
def uniform_like(
    x: Measured, *, dtype: int | None = None, high: float = 1.0, low: float = 0.0, seed: float = 0.0
) -> Tensor:
    return random.uniform(x.shape, low, high, dtype=_dtype(dtype, x))


@onnx_op("Bernoulli", since=15)
def bernoulli(p: Tensor, *, dtype: int | None = None, seed: float = 0.0) -> Tensor:
    return ops.astype(random.bernoulli(p.shape, p), _dtype(dtype, p))


@onnx_op("Multinomial", since=7)
def multinomial(logits: Tensor, *, dtype: int = INT32, sample_size: int = 1, seed: float = 0.0) -> Tensor:
    return random.categorical(logits, (sample_size, logits.shape[0]), dtype=dtype_of(dtype)).mT


@onnx_op("Dropout", since=7, outputs=2)
def dropout_by_attribute(x: Tensor, *, ratio: float = 0.5, learning: bool = False) -> list[Tensor]:
    y, kept = dropout_with_bool_mask(x, ratio=ratio, learning=learning)
    return [y, ops.astype(kept, x.dtype)]


@onnx_op("Dropout", since=10, outputs=2)
def dropout_with_bool_mask(x: Tensor, *, ratio: float = 0.5, learning: bool = False) -> list[Tensor]:
    return dropout(x, ops.asarray(ratio), learning=learning)


@onnx_op("Dropout", since=12, outputs=2)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Numbers | None = None,
    *,
    seed: int = 0,
    learning: bool = False,
) -> list[Tensor]:
    if not (learning or (training_mode and only(training_mode, "training_mode"))):
        return [x, ops.ones_like(x, dtype=dtypes.bool_)]
    share = 0.5 if ratio is None else ops.reshape(ratio, ())
    kept = random.uniform(x.shape, dtype=dtypes.float32) >= share
    return [ops.astype(ops.where(kept, x / (1 - share), 0), x.dtype), kept]
