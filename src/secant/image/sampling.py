"""Reading images between their pixels and beyond their edges.

The pixel in row i and column j lies at the position (i, j). Positions are float64, so that those of float32
arguments keep exact the ties that rounding decides and the edges that they must not cross.
"""

from collections.abc import Callable

from secant.base import dtypes
from secant.base.errors import ShapeError
from secant.base.sizes import Size, hints, is_one, must_equal, must_reach
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.borders import SOURCES
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.steps import size_value
from secant.primitives.elementwise import chain, floor, isfinite, select
from secant.primitives.indexing import take
from secant.primitives.rules import reshape_to

METHODS = ("nearest", "bilinear")

# How the image goes on past its edges -> the mode of `pad` that does the same
FILL_MODES = {"constant": None, "nearest": "edge", "reflect": "symmetric", "wrap": "wrap"}


def as_images(images: TensorLike, method: str = "nearest") -> Value:
    """Images that have pixels. Unless those are only picked, integers become the default float."""
    (value,) = promoted({"images": images}, dtypes.ALL if method == "nearest" else dtypes.FLOATS)
    if value.ndim not in (3, 4) or not all(must_reach(size, 1) for size in value.shape[-3:-1]):
        raise ShapeError(
            "images must be (batch, height, width, channels) or one such image, and have at least one pixel, but the "
            f"shape is {hints(value.shape)}. For gray images, add an axis of channels with images[..., None]."
        )
    return value


def batch_of(images: Value) -> Value:
    return reshape_to(images, (1,) * (4 - images.ndim) + images.shape)


def as_fill(fill: TensorLike, name: str, images: Value) -> Value:
    value = value_of(fill, name, images.dtype)
    if value.ndim > 1 or not (is_one(value.size) or must_equal(value.size, images.shape[-1])):
        raise ShapeError(f"{name} {hints(value.shape)} must be a number, or one a channel of {hints(images.shape)}.")
    return value


def per_pixel(x: Value) -> Value:
    """With an axis that broadcasts over the channels."""
    return reshape_to(x, (*x.shape, 1))


def sampled(images: Value, which: Value, y: Value, x: Value, method: str, fill_mode: str, fill: Value) -> Value:
    """The batch of images read at these positions, each in the image `which`. The three broadcast to one shape."""
    batch, height, width, channels = images.shape
    rows = reshape_to(images, (batch * height * width, channels))
    mode = FILL_MODES[fill_mode]
    is_finite = isfinite(y) & isfinite(x)

    def placed(position: Value, size: Size) -> Value:
        position, length = select(isfinite(position), position, 0), size_value(size, position.dtype)
        return SOURCES[mode](position, length) if mode else position

    def pixel(i: Value, j: Value) -> Value:
        i, j = i.astype(dtypes.int64), j.astype(dtypes.int64)
        row, column = (SOURCES[mode or "edge"](at, size_value(size)) for at, size in ((i, height), (j, width)))
        found = take(rows, (which * size_value(height) + row) * size_value(width) + column, axis=0)
        return found if mode else select(per_pixel(row.equals(i) & column.equals(j)), found, fill)

    y, x = placed(y, height), placed(x, width)
    if method == "nearest":
        result = pixel(floor(y + 0.5), floor(x + 0.5))
    else:
        result = _between(y, lambda i: _between(x, lambda j: widened(pixel(i, j)))).astype(images.dtype)
    return select(per_pixel(is_finite), result, fill)


def _between(position: Value, read: Callable[[Value], Value]) -> Value:
    """Linear interpolation along one axis."""
    whole = floor(position)
    before, after = read(whole), read(whole + 1)
    share = per_pixel(position - whole).astype(before.dtype)
    return chain(before, 1 - share) + chain(after, share)  # a neighbour with no share may be NaN or infinite
