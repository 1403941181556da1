"""Rounding groups of weights to evenly spaced values: block formats such as Q4_0, and 4 bits with zero points.

The usual scale of a group puts its largest weight on the last value. Here each group tries several scales near that,
fits each by least squares to the values that it gives, and keeps the one with the least error.
"""

from collections.abc import Callable, Iterator

import numpy as np

from secant import ops
from secant.base.dtypes import float16, float32, int8, uint8
from secant.quantization.blocks import BLOCK_SCHEMES, Blocks
from secant.tensor import Tensor
from secant.transforms.jit import jit

BLOCKS_AT_ONCE = 4096  # every call has this size, so one program serves all weights, and its arrays stay in the cache
# By format: the range of values, and the values on which the largest weight is tried. -128 would overflow a negation
SEARCHES = {
    "q4_0": ((-8, 7), (*np.linspace(-9.2, -6.8, 13), 6.7, 7.0, 7.3)),
    "q6_k": ((-32, 31), np.linspace(-32.5, -26.5, 16)),
    "q8_0": ((-127, 127), np.linspace(-127.25, -119.75, 16)),
}
STRETCHES = np.linspace(0.94, 1.18, 13, dtype=float32)  # of a group's range, over that of values with a zero point


def rounded(weights: np.ndarray, name: str) -> np.ndarray:
    """Finite floats (..., a multiple of a block's length) as uint8 (..., a row's bytes) of a format in SEARCHES."""
    scheme = BLOCK_SCHEMES[name]
    layout = scheme.layout
    assert isinstance(layout, Blocks)
    blocks = weights.reshape(-1, layout.values.length // scheme.group_size, scheme.group_size)
    result = np.empty((len(blocks), layout.size), np.uint8)
    for place, (values, scale, *factors) in _in_chunks(blocks, lambda chunk: _fields(chunk, name)):
        packed = np.zeros((layout.size, BLOCKS_AT_ONCE), np.uint8)
        for field, bits in zip((layout.values, *layout.scale), (values, scale.view(np.uint16), *factors), strict=True):
            field.write(packed, bits)
        result[place] = packed.T[: len(result[place])]
    return result.reshape(*weights.shape[:-1], -1)


def rounded_with_zero_points(groups: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finite floats (groups, group size) as unsigned values, with a float32 scale and a zero point for each group."""
    values = np.empty(groups.shape, uint8)
    scale, zero_point = np.empty(len(groups), float32), np.empty(len(groups), uint8)
    for place, found in _in_chunks(groups, lambda chunk: _asymmetric_fields(chunk, 2**bits - 1)):
        for result, field in zip((values, scale, zero_point), found):
            result[place] = field.T[: len(result[place])]
    return values, scale, zero_point


def _in_chunks(
    blocks: np.ndarray, fields: Callable[[np.ndarray], list[Tensor]]
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Each chunk's place and fields. The last chunk is padded."""
    for start in range(0, len(blocks), BLOCKS_AT_ONCE):
        part = blocks[start : start + BLOCKS_AT_ONCE]
        padded = np.zeros((BLOCKS_AT_ONCE, *blocks.shape[1:]), np.float32)
        padded[: len(part)] = part
        yield slice(start, start + len(part)), list(map(np.asarray, fields(padded)))


@jit(static_argnames="high")
def _asymmetric_fields(x: Tensor, high: int) -> list[Tensor]:
    """From (groups, group size): the values from 0 to `high`, the scales and the zero points, with the groups last."""
    x = x.T
    peak = ops.max(ops.abs(x), axis=0)
    x = x * _inverse(peak)  # so that no square overflows or vanishes
    lowest, highest = ops.minimum(ops.min(x, axis=0), 0), ops.maximum(ops.max(x, axis=0), 0)
    steps = ops.asarray(np.repeat(high * STRETCHES, 2)[:, None]) * _inverse(highest - lowest)
    sides = ops.asarray(
        np.tile(np.arange(2, dtype=float32), len(STRETCHES))[:, None]
    )  # the zero point is rounded both ways
    zero_points = ops.clip(ops.floor((high - (lowest + highest) * steps) / 2) + sides, 0, high)

    def centered(steps: Tensor, zero_points: Tensor) -> Tensor:
        return ops.clip(ops.round(x * steps), -zero_points, high - zero_points)

    values = centered(steps[:, None], zero_points[:, None])
    along, length = ops.sum(x * values, axis=1), ops.sum(values * values, axis=1)
    scales = along * _inverse(length)
    best = ops.argmax(scales * along, axis=0, keepdims=True)
    scale, zero_point = (ops.take_along_axis(field, best, axis=0)[0] for field in (scales, zero_points))
    values = centered(_inverse(scale), zero_point) + zero_point
    return [ops.astype(values, uint8), scale * peak, ops.astype(zero_point, uint8)]


@jit
def _fields(x: Tensor, name: str) -> list[Tensor]:
    """From (blocks, groups, group size): the values, the block's scale, and each group's factor if there are several.

    Each is (its length, blocks), so that all arithmetic runs along the blocks.
    """
    (low, high), targets = SEARCHES[name]
    x = ops.permute_dims(x, (1, 2, 0))
    scales = _best_scales(x, low, high, ops.asarray(np.array(targets, np.float32)))
    has_factors = x.shape[0] > 1
    scale = ops.astype(_extreme(scales, axis=0) / -128 if has_factors else scales, float16)
    steps = ops.astype(scale, float32)
    factors = [_nearest(scales, steps, -128, 127)] if has_factors else []
    values = _nearest(x, (steps * factors[0] if factors else steps)[:, None], low, high)
    values = ops.reshape(values + (BLOCK_SCHEMES[name].zero_point or 0), (-1, x.shape[2]))
    return [ops.astype(values, int8), scale, *(ops.astype(factor, int8) for factor in factors)]


def _best_scales(x: Tensor, low: int, high: int, targets: Tensor) -> Tensor:
    """(groups, blocks), from x (groups, group size, blocks)."""
    peak = _extreme(x, axis=1)
    x = x * _inverse(peak)
    # Large weights count for more. On SmolLM2 this gives a lower KL divergence than equal counts or x * x do.
    importance = ops.sqrt(x * x + ops.mean(x * x, axis=1, keepdims=True))
    values = ops.clip(ops.round(x * targets[:, None, None, None]), low, high)
    along, length = ops.sum(importance * x * values, axis=2), ops.sum(importance * values * values, axis=2)
    scales = along * _inverse(length)
    best = ops.argmax(scales * along, axis=0, keepdims=True)  # the error is a constant less this
    return ops.take_along_axis(scales, best, axis=0)[0] * peak[:, 0]


def _extreme(x: Tensor, axis: int) -> Tensor:
    """The number of the largest magnitude, with its sign."""
    lowest, highest = ops.min(x, axis=axis, keepdims=True), ops.max(x, axis=axis, keepdims=True)
    return ops.where(highest > -lowest, highest, lowest)


def _inverse(x: Tensor) -> Tensor:
    return ops.where(ops.abs(x) < 1e-30, 0, 1 / x)


def _nearest(x: Tensor, step: Tensor, low: int, high: int) -> Tensor:
    return ops.clip(ops.round(x * _inverse(step)), low, high)
