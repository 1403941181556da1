"""Rotary position embedding (Su et al., "RoFormer", 2021)."""

from secant import ops
from secant.base.dtypes import float32, promote
from secant.base.errors import ShapeError
from secant.base.sizes import hints, is_one, must_equal, must_reach, same
from secant.nn.checks import floats, has_shape, named_in_errors
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = ["rotary_embedding"]


@named_in_errors
def rotary_embedding(x: TensorLike, cos: TensorLike, sin: TensorLike, *, interleaved: bool = False) -> Tensor:
    """x with pairs of its features rotated, each by the angle whose cosine and sine are given.

    x is (..., features), and `cos` and `sin` broadcast to (..., pairs). Feature i is paired with i + pairs, as in
    Llama, or with `interleaved` feature 2i with 2i + 1, as in GPT-J. Features from 2 * pairs on stay as they are.

    >>> sc.nn.rotary_embedding([1.0, 2.0, 3.0, 4.0, 5.0], cos=[0.0, 1.0], sin=[1.0, 0.0])
    Tensor([-3.,  2.,  1.,  4.,  5.], dtype=float32)
    """
    x = floats(x)
    cos, sin = floats(cos, "cos", x), floats(sin, "sin", x)
    leading = zip(cos.shape[-2::-1], x.shape[-2::-1])
    if not (
        has_shape(sin, cos.shape)
        and 0 < cos.ndim <= x.ndim
        and all(is_one(own) or must_equal(own, size) for own, size in leading)
        and must_reach(x.shape[-1], 2 * cos.shape[-1])
    ):
        raise ShapeError(
            f"cos {hints(cos.shape)} and sin {hints(sin.shape)} must have one shape, which broadcasts to that of x "
            f"{hints(x.shape)} but for its last axis: that has one angle for each pair of features."
        )
    pairs = cos.shape[-1]
    wide, cos, sin = (ops.astype(part, promote(x.dtype, float32)) for part in (x, cos, sin))
    front = wide[..., : 2 * pairs]
    first, second = (front[..., ::2], front[..., 1::2]) if interleaved else (front[..., :pairs], front[..., pairs:])
    parts = [ops.astype(part, x.dtype) for part in (cos * first - sin * second, sin * first + cos * second)]
    if interleaved:
        parts = [ops.reshape(ops.stack(parts, axis=-1), front.shape)]
    return ops.concat(parts if same(x.shape[-1], 2 * pairs) else [*parts, x[..., 2 * pairs :]], axis=-1)
