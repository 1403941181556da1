"""Sampling an image at computed positions, along any number of axes: what warps, crops and ONNX's GridSample share.

Along each axis a sample has a few taps: one for the nearest element, two for linear interpolation. It is the weighted
sum over every combination of one tap from each axis, so bilinear sampling reads four corners.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from secant.base.dtypes import DType, int64
from secant.base.errors import ShapeError
from secant.base.sizes import Size, hints, must_reach, product
from secant.core.value import Value
from secant.ops._support.borders import SOURCES
from secant.ops._support.steps import size_value
from secant.primitives.elementwise import add, bitwise_and, chain, floor, select
from secant.primitives.indexing import take
from secant.primitives.rules import reshape_to


class Tap(NamedTuple):
    """What each sample reads along one axis."""

    source: Value  # the index, which always lies within the axis
    weight: Value | None  # None for the nearest element, which is copied
    is_inside: Value | None  # where it is False, the fill value is read instead


def tap_at(position: Value, weight: Value | None, size: Size, border: str | None) -> Tap:
    """A tap at a whole position, held as a float. Outside the axis it follows a mode of `pad`, or None to fill."""
    source = SOURCES[border or "edge"](position.astype(int64), size_value(size))
    return Tap(source, weight, None if border else (position >= 0) & (position < size_value(size, position.dtype)))


def linear_taps(position: Value, size: Size, border: str | None) -> list[Tap]:
    below = floor(position)
    return [tap_at(below, 1 - (position - below), size, border), tap_at(below + 1, position - below, size, border)]


def weighted_corners(
    images: Value, which: Value, taps: Sequence[Sequence[Tap]], fill: Value, dtype: DType
) -> list[Value]:
    """Each corner's weighted pixels (*samples, channels), for images (batch, *spatial, channels).

    `which` holds each sample's image, and must be in range. It and the taps broadcast to the shape of the samples.
    """
    spatial = images.shape[1:-1]
    if not all(must_reach(size, 1) for size in spatial):
        raise ShapeError(f"an image of the size {hints(spatial)} has no pixel to sample.")
    rows = reshape_to(images, (product(images.shape[:-1]), images.shape[-1]))

    def weighted(corner: Sequence[Tap]) -> Value:
        offsets = which
        for tap, size in zip(corner, spatial):
            offsets = offsets * size_value(size) + tap.source
        pixels = take(rows, offsets, axis=0)
        if insides := [tap.is_inside for tap in corner if tap.is_inside is not None]:
            pixels = select(per_pixel(functools.reduce(bitwise_and, insides)), pixels, fill)
        if weights := [tap.weight.astype(dtype) for tap in corner if tap.weight is not None]:
            # Unlike a multiplication, `chain` drops a neighbour whose weight is 0 even if it is NaN or infinite.
            pixels = chain(pixels.astype(dtype), per_pixel(functools.reduce(chain, weights)))
        return pixels

    return [weighted(corner) for corner in itertools.product(*taps)]


def interpolated(images: Value, which: Value, taps: Sequence[Sequence[Tap]], fill: Value, dtype: DType) -> Value:
    """The sum of the `weighted_corners`."""
    return functools.reduce(add, weighted_corners(images, which, taps, fill, dtype))


def per_pixel(x: Value) -> Value:
    """x with a last axis that broadcasts over the channels."""
    return reshape_to(x, (*x.shape, 1))
