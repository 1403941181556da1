"""Resizing, one axis at a time: where each new element lies in the original, and how it is read from there.

Positions are computed with tensor ops, so a size that is symbolic stays so. They are float64 and divide last, which
keeps exact the ties that rounding modes differ on. Runtimes work in float32, and where that decides which element is
read, their rounding is repeated step by step.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.sizes import Size, Symbolic, exact_quotient, larger, may_specialise, same, scaled, smaller
from secant.composites.interpolation import weighted_take
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.interpreters.staging import stage_primitive
from secant.primitives.indexing import checked_indices
from secant.tensor import Tensor, wrap

TIE_WIDTH = 1e-6  # ONNX Runtime takes a position this near to the middle of two elements for a tie


class Stretch(NamedTuple):
    """What happens to one axis. Its scale is `up / down`, which need not be `new / old`."""

    old: Size
    new: Size
    up: Size
    down: Size
    region: tuple[float, float] = (0.0, 1.0)  # the part that a crop keeps

    @classmethod
    def by_factor(cls, old: Size, factor: float | np.float32) -> "Stretch":
        up, down = factor.as_integer_ratio()
        excess = max(down.bit_length() - 63, 0)  # both must fit an int64
        return cls(old, scaled(old, factor), up >> excess, down >> excess)

    def repeating_unless(self, difference: Size) -> "Stretch":
        """This stretch, with its scale rounded down to an integer at the sizes where `difference` (>= 0) is 0."""
        return self._replace(up=self.up - self.up % self.down * (1 - smaller(difference, 1)))


Stretches = tuple[tuple[int, Stretch], ...]  # each after its axis
Rounder = Callable[[Tensor], Tensor]


def _unrounded(x: Tensor) -> Tensor:
    return x


def _single(x: Tensor) -> Tensor:
    """What a float32 op would give. A GPU's own float32 division is not rounded correctly."""
    return ops.astype(ops.astype(x, dtypes.float32), dtypes.float64)


def _ratio(numerator: Size, denominator: Size, like: Tensor) -> Tensor:
    return (ops.zeros((), dtype=like.dtype, device=like.value.device) + numerator) / denominator


def _unscaled(i: Tensor, axis: Stretch, r: Rounder) -> Tensor:
    return i * axis.down / axis.up if r is _unrounded else i / r(_ratio(axis.up, axis.down, i))


def _half_pixel(i: Tensor, axis: Stretch, r: Rounder) -> Tensor:
    return r(r(_unscaled(i + 0.5, axis, r)) - 0.5)


def _symmetric(i: Tensor, axis: Stretch, r: Rounder) -> Tensor:
    kept = r(axis.new / r(r(_ratio(axis.up, axis.down, i)) * axis.old))  # the rounded size over the exact one
    return r(r(r(1 - kept) * axis.old / 2) + _unscaled(i + 0.5, axis, r) - 0.5)


def _corners(i: Tensor, axis: Stretch, r: Rounder) -> Tensor:
    return r(r(i * (axis.old - 1)) / larger(axis.new - 1, 1))


def _cropped(i: Tensor, axis: Stretch, r: Rounder) -> Tensor:
    (start, end), zero, last = axis.region, 0 * i, axis.old - 1
    if axis.new > 1:
        return r(r((zero + start) * last) + _corners(r(i * r(zero + (end - start))), axis, r))
    return r(r(zero + (start + end)) / 2 * last)


# The indices of the new elements -> their positions among the old ones. `r` is applied where ONNX Runtime rounds.
COORDINATES: dict[str, Callable[[Tensor, Stretch, Rounder], Tensor]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, axis, r: _half_pixel(i, axis, r) * smaller(axis.new - 1, 1),
    "tf_half_pixel_for_nn": lambda i, axis, r: r(_unscaled(i + 0.5, axis, r)),
    "asymmetric": lambda i, axis, r: r(_unscaled(i, axis, r)),
    "align_corners": _corners,
    "tf_crop_and_resize": _cropped,
}


def _pytorch_positions(i: Tensor, axis: Stretch, is_centred: bool) -> Tensor:
    """PyTorch multiplies by the inverse of the scale, where ONNX Runtime divides by the scale."""
    return _single((i + 0.5 * is_centred) * _single(_ratio(axis.down, axis.up, i)))


ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda position: ops.ceil(position - (0.5 + TIE_WIDTH)),
    "round_prefer_ceil": lambda position: ops.floor(position + (0.5 + TIE_WIDTH)),
    "floor": ops.floor,
    "ceil": ops.ceil,
}

# With these coordinates and roundings, a whole scale up to the limit just repeats each element.
REPEATS = {
    **{
        (coordinates, rounding): math.inf
        for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
    },
    ("asymmetric", "floor"): math.inf,
    ("asymmetric", "round_prefer_floor"): 2,
    ("tf_half_pixel_for_nn", "floor"): math.inf,
}


@dataclass(frozen=True)
class Resampling:
    """How to resize. The names of the modes are ONNX's, whose set is the largest."""

    mode: str  # "nearest", "linear" or "cubic"
    coordinates: str
    rounding: str = "floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False  # whether taps past the edge are dropped, or read the edge
    antialias: bool = False
    filler: float = 0.0  # for what a crop takes from outside
    runtime: Literal["onnxruntime", "pytorch"] | None = None  # whose rounding of positions to follow

    def resize(self, x: Tensor, stretches: dict[int, Stretch]) -> Tensor:
        changed = tuple((axis, stretch) for axis, stretch in stretches.items() if not self._keeps(stretch))
        return wrap(resize(x.value, resampling=self, stretches=changed, axes=tuple(stretches)) if changed else x.value)

    def resampled(self, x: Tensor, stretches: dict[int, Stretch]) -> Tensor:
        if self.mode == "nearest":
            factors = {axis: self.repeats(stretch) for axis, stretch in stretches.items()}
            y = _repeated(x, {axis: factor for axis, factor in factors.items() if factor})
            for axis in (axis for axis, factor in factors.items() if not factor):
                nearest = ROUNDINGS[self.rounding](self._positions(stretches[axis], x))
                y = ops.take(y, _clamped(nearest, y.shape[axis]), axis=axis)
        else:
            y = ops.astype(x, dtypes.promote(x.dtype, dtypes.float32))
            for axis, stretch in stretches.items():
                y = self._interpolated(y, axis, stretch)
            y = ops.astype(y if x.dtype in dtypes.INEXACT else ops.round(y), x.dtype)
        for axis, stretch in stretches.items() if self.coordinates == "tf_crop_and_resize" else ():
            positions = _along(self._positions(stretch, x), axis, x.ndim)
            filler = ops.astype(ops.asarray(self.filler, device=x.value.device), x.dtype)
            y = ops.where((positions < 0) | (positions > stretch.old - 1), filler, y)
        return y

    def _keeps(self, stretch: Stretch) -> bool:
        is_whole = self.coordinates != "tf_crop_and_resize" or stretch.region == (0, 1)
        shifts = self.coordinates == "tf_half_pixel_for_nn" and (self.mode, self.rounding) != ("nearest", "floor")
        equal = operator.eq if shifts or may_specialise(*stretch[:4]) else same  # or else resizing changes nothing
        return is_whole and equal(stretch.old, stretch.new) and equal(stretch.up, stretch.down)

    def repeats(self, stretch: Stretch) -> int | None:
        """How often the nearest mode repeats each element, if that is all that it does."""
        factor = exact_quotient(stretch.up, stretch.down)
        if factor is None or isinstance(factor, Symbolic) or not factor or not same(stretch.new, stretch.old * factor):
            return None
        if (self.runtime, self.coordinates) == ("pytorch", "asymmetric") and np.float32(1 / factor) * factor < 1:
            return None  # as for 41: the first copy of an element may read the one before
        return factor if factor <= REPEATS.get((self.coordinates, self.rounding), 0) else None

    def _positions(self, stretch: Stretch, x: Tensor) -> Tensor:
        """The source positions that decide which element is nearest, and which lie outside a crop."""
        i = _counted(0, stretch.new, x)
        if self.runtime == "pytorch":
            return _pytorch_positions(i, stretch, is_centred=self.coordinates != "asymmetric")
        return COORDINATES[self.coordinates](i, stretch, _single if self.runtime else _unrounded)

    def _interpolated(self, x: Tensor, axis: int, stretch: Stretch) -> Tensor:
        """A weighted sum of the elements around each position. With antialiasing, downscaling widens the filter."""
        width = stretch.down / stretch.up if self.antialias and stretch.up < stretch.down else 1
        reach = math.ceil(width * (1 if self.mode == "linear" else 2))
        positions = COORDINATES[self.coordinates](_counted(0, stretch.new, x), stretch, _unrounded)
        taps = ops.floor(positions) + _along(_counted(1 - reach, reach + 1, x), 0, 2)
        weights = self._filter(ops.abs(taps - positions) / width)
        if self.exclude_outside:
            weights = ops.where((taps < 0) | (taps > stretch.old - 1), 0, weights)
        if self.exclude_outside or width > 1:
            weights = weights / ops.sum(weights, axis=0)
        indices = checked_indices(_clamped(taps, x.shape[axis]).value, x.shape[axis], axis, "take")  # it may be empty
        return wrap(weighted_take(x.value, indices, ops.astype(weights, x.dtype).value, axis=axis))

    def _filter(self, distance: Tensor) -> Tensor:
        if self.mode == "linear":
            return ops.maximum(1 - distance, 0)
        return cubic_weight(distance, self.cubic_coefficient)


def cubic_weight(distance: Tensor, coefficient: float) -> Tensor:
    a, d = coefficient, distance  # Keys, "Cubic convolution interpolation", 1981, equation 4
    return ops.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, ops.where(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0))


def _resized(x: Value, *, resampling: Resampling, stretches: Stretches, axes: tuple[int, ...]) -> Value:
    """`axes` are all the image's spatial axes, also those that keep their size. Only an exporter needs them."""
    return resampling.resampled(wrap(x), dict(stretches)).value


def _resized_type(x: ArrayType, *, resampling: Resampling, stretches: Stretches, axes: tuple[int, ...]) -> ArrayType:
    new = {axis: stretch.new for axis, stretch in stretches}
    sizes = [*x.shape, *(size for _, stretch in stretches for size in stretch[:4])]
    if any(isinstance(size, Symbolic) and size.scope.is_open for size in sizes):
        # The decomposition branches on sizes. Tracing it now leaves the guards that it will need.
        stage_primitive(_resized, [x], {"resampling": resampling, "stretches": stretches, "axes": axes})
    return ArrayType(tuple(new.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)


resize = Composite(_resized, _resized_type, name="image.resize")


def _counted(start: int, stop: Size, x: Tensor) -> Tensor:
    """Whole numbers in float64, on the device of x."""
    return ops.astype(ops.arange(start, stop, device=x.value.device), dtypes.float64)


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return ops.reshape(vector, (vector.shape[0], *(1,) * (rank - axis - 1)))


def _clamped(positions: Tensor, size: Size) -> Tensor:
    """Whole positions as indices, which stop at the edges."""
    return ops.minimum(ops.maximum(ops.astype(positions, dtypes.int64), 0), size - 1)


def _repeated(x: Tensor, factors: dict[int, int]) -> Tensor:
    """Each element repeated, by a broadcast, which needs no indices."""
    if not factors:
        return x
    single = []
    many = []
    for axis, size in enumerate(x.shape):
        single += [size, 1] if axis in factors else [size]
        many += [size, factors[axis]] if axis in factors else [size]
    shape = [size * factors.get(axis, 1) for axis, size in enumerate(x.shape)]
    return ops.reshape(ops.broadcast_to(ops.reshape(x, single), many), shape)
