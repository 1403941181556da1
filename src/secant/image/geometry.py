"""Resizing, cropping, flipping and warping. All are differentiable by the pixels, and where they interpolate, by the
boxes, angles and transforms too."""

from collections.abc import Callable

from secant.base.dtypes import FLOATS, float64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Shape, Size, hints, is_one, must_equal, must_reach, same
from secant.core.value import Value
from secant.image.sampling import FILL_MODES, METHODS, as_fill, as_images, batch_of, sampled
from secant.ops._support.arguments import ShapeLike, as_choice, as_flag, as_shape, possible
from secant.ops._support.conversion import TensorLike, is_scalar, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.interpolation import per_pixel
from secant.ops._support.resampling import Resampling, Stretch
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import positions, size_value
from secant.ops.manipulation import flip
from secant.primitives.elementwise import cos, select, sin
from secant.primitives.indexing import checked_indices
from secant.primitives.movement import slice_axis
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["crop_and_resize", "flip_left_right", "flip_up_down", "resize", "rotate", "transform"]

_FILTERS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


@op(namespace="image")
def resize(
    images: TensorLike,
    /,
    size: ShapeLike,
    method: str = "bilinear",
    *,
    align_corners: bool = False,
    half_pixel_centers: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """The images at the size (height, width), by the "nearest" pixel or by a "bilinear" or "bicubic" filter.

    By default the outer edges of the old and the new pixels meet. With `align_corners` the centres of the corner
    pixels do, and with `half_pixel_centers=False` only those at the top left. `antialias` widens the filter when
    an image shrinks, as Pillow does. A filter gives floats for integers.

    >>> sc.image.resize([[[0.0], [4.0]]], (1, 4))[..., 0]
    Tensor([[0., 1., 3., 4.]], dtype=float32)
    """
    mode = _FILTERS[as_choice(method, "method", _FILTERS)]
    value, corners = as_images(images, method), as_flag(align_corners, "align_corners")
    centres = not corners if half_pixel_centers is None else as_flag(half_pixel_centers, "half_pixel_centers")
    if corners and centres:
        raise ArgumentError("align_corners and half_pixel_centers exclude each other. Give one of them.")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    resampling = Resampling(
        mode,
        coordinates,
        rounding="floor" if coordinates == "asymmetric" else "round_prefer_ceil",
        cubic_coefficient=-0.5 if centres else -0.75,
        exclude_outside=as_flag(antialias, "antialias") or (centres and mode == "cubic"),
        antialias=bool(antialias),
    )
    sizes = zip((value.ndim - 3, value.ndim - 2), _as_size(size, "size", value))
    stretches = {axis: Stretch(value.shape[axis], new, new, value.shape[axis]) for axis, new in sizes}
    return resampling.resize(wrap(value), stretches)


def _as_size(size: ShapeLike, name: str, images: Value) -> Shape:
    shape = as_shape(size, name)
    if len(shape) != 2 or not all(must_reach(side, 1) for side in shape):
        raise ShapeError(f"{name} must be a height and a width of 1 or more, not {hints(shape)}.")
    possible((*images.shape[:-3], *shape, images.shape[-1]))
    return shape


@op(namespace="image", tensorflow="CropAndResize")
def crop_and_resize(
    images: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    /,
    crop_size: ShapeLike,
    method: str = "bilinear",
    extrapolation_value: TensorLike = 0,
) -> Tensor:
    """For each box (top, left, bottom, right), that part of the image at its index, at the size (height, width).

    0 and 1 are the centres of an image's first and last pixels. What lies beyond them is `extrapolation_value`, and a
    box whose corners are swapped is flipped.

    >>> sc.image.crop_and_resize(sc.arange(9.0).reshape(1, 3, 3, 1), [[0, 0, 0.5, 0.5]], [0], (2, 3))[0, ..., 0]
    Tensor([[0. , 0.5, 1. ],
            [3. , 3.5, 4. ]], dtype=float32)
    """
    return cropped(images, boxes, box_indices, crop_size, method, extrapolation_value, _spaced)


def _spaced(start: Value, end: Value, last: Value, steps: Value, gaps: Size) -> Value:
    if same(gaps, 0):
        return (start + end) * last / 2
    count = size_value(gaps, float64)
    return (start * (count - steps) + end * steps) * last / count


def cropped(
    images: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    crop_size: ShapeLike,
    method: str,
    extrapolation_value: TensorLike,
    spaced: Callable[[Value, Value, Value, Value, Size], Value],
) -> Tensor:
    """`spaced` gives the float64 positions along one axis of the boxes, so it decides how they are rounded."""
    value = batch_of(as_images(images, as_choice(method, "method", METHODS)))
    corners, which = _in_float64(boxes, "boxes"), as_indices(box_indices, "box_indices")
    if (corners.ndim, which.ndim) != (2, 1) or not all(map(must_equal, corners.shape, (*which.shape, 4))):
        raise ShapeError(
            f"boxes must be (n, 4) and box_indices (n,), not {hints(corners.shape)} and {hints(which.shape)}."
        )
    fill, (top, left, bottom, right) = as_fill(extrapolation_value, "extrapolation_value", value), _columns(corners)
    shape = possible((*which.shape, *_as_size(crop_size, "crop_size", value), value.shape[-1]))[:-1]

    def along(axis: int, start: Value, end: Value) -> tuple[Value, Value]:
        """The positions, and whether they lie in the image."""
        last = size_value(value.shape[axis] - 1, float64)
        position = spaced(start, end, last, positions(shape, axis, value.device).astype(float64), shape[axis] - 1)
        return position, (position >= 0) & (position <= last)

    (y, in_height), (x, in_width) = along(1, top, bottom), along(2, left, right)
    which = reshape_to(checked_indices(which, value.shape[0], 0, "image.crop_and_resize", from_end=False), top.shape)
    return wrap(select(per_pixel(in_height & in_width), sampled(value, which, y, x, method, "nearest", fill), fill))


def _in_float64(x: TensorLike, name: str) -> Value:
    """Python's numbers keep all their digits."""
    (value,) = promoted({name: x}, FLOATS)
    return value_of(x if is_scalar(x) or isinstance(x, list | tuple) else value, name, float64)


def _columns(table: Value) -> list[Value]:
    """Each column, shaped to broadcast over the pixels of a batch."""
    return [reshape_to(slice_axis(table, 1, i, 1), (table.shape[0], 1, 1)) for i in range(table.shape[1])]


@op(namespace="image", tensorflow="FlipLeftRight")
def flip_left_right(images: TensorLike, /) -> Tensor:
    """The images mirrored along their width.

    >>> sc.image.flip_left_right([[[1], [2]]])[..., 0]
    Tensor([[2, 1]], dtype=int64)
    """
    return flip(as_images(images), -2)


@op(namespace="image")
def flip_up_down(images: TensorLike, /) -> Tensor:
    """The images mirrored along their height.

    >>> sc.image.flip_up_down([[[1]], [[2]]])[:, 0, 0]
    Tensor([2, 1], dtype=int64)
    """
    return flip(as_images(images), -3)


@op(namespace="image", tensorflow="RotateWithOffset")
def rotate(
    images: TensorLike,
    /,
    radians: TensorLike,
    method: str = "nearest",
    *,
    fill_mode: str = "constant",
    fill_value: TensorLike = 0,
    center: TensorLike = None,
) -> Tensor:
    """The images rotated anticlockwise by one angle, or by one each, and filled as `transform` fills them.

    They rotate about their middle, or about the position `center` × (width, height).

    >>> sc.image.rotate([[[1], [2]], [[3], [4]]], sc.pi / 2)[..., 0]
    Tensor([[2, 4],
            [1, 3]], dtype=int64)
    """
    value, angles = as_images(images, as_choice(method, "method", METHODS)), _in_float64(radians, "radians")
    if angles.ndim > 1 or not _serves(angles.size, value):
        raise ShapeError(f"radians {hints(angles.shape)} must be a number, or one for each of {hints(value.shape)}.")
    height, width = (size_value(size, float64) for size in value.shape[-3:-1])
    pivot_x, pivot_y = (width - 1) / 2, (height - 1) / 2
    if center is not None:
        shares = _in_float64(center, "center")
        if shares.shape not in ((), (2,)):
            raise ShapeError(f"center must be a number or a pair (x, y), but has the shape {hints(shares.shape)}.")
        across, down = _columns(broadcast_to(shares, (1, 2)))
        pivot_x, pivot_y = across * width, down * height
    angles = reshape_to(angles, (angles.size, 1, 1))
    y, x = _grid(value.shape[-3:-1], value.device)
    y, x, sine, cosine = y - pivot_y, x - pivot_x, sin(angles), cos(angles)
    y, x = x * sine + y * cosine + pivot_y, x * cosine - y * sine + pivot_x
    return _warped(value, y, x, method, fill_mode, fill_value)


@op(namespace="image", tensorflow="ImageProjectiveTransformV3")
def transform(
    images: TensorLike,
    /,
    transforms: TensorLike,
    method: str = "nearest",
    *,
    fill_mode: str = "constant",
    fill_value: TensorLike = 0,
    output_shape: ShapeLike = None,
) -> Tensor:
    """The images under one projective transform (a, b, c, d, e, f, g, h), or under one each.

    The result's pixel in column x and row y is read at (ax + by + c, dx + ey + f) / (gx + hy + 1). Past its edges an
    image is the "constant" `fill_value` (one number, or one a channel), repeats the "nearest" pixel, is mirrored
    ("reflect") or starts again ("wrap").

    >>> sc.image.transform([[[1], [2], [3]]], [1, 0, 1, 0, 1, 0, 0, 0], fill_mode="wrap")[..., 0]
    Tensor([[2, 3, 1]], dtype=int64)
    """
    value, table = as_images(images, as_choice(method, "method", METHODS)), _in_float64(transforms, "transforms")
    if table.ndim not in (1, 2) or not must_equal(table.shape[-1], 8) or not _serves(table.size // 8, value):
        raise ShapeError(f"transforms {hints(table.shape)} must be 8 numbers, or 8 for each of {hints(value.shape)}.")
    a, b, c, d, e, f, g, h = _columns(reshape_to(table, (table.size // 8, 8)))
    size = value.shape[-3:-1] if output_shape is None else _as_size(output_shape, "output_shape", value)
    y, x = _grid(size, value.device)
    depth = g * x + h * y + 1
    return _warped(value, (d * x + e * y + f) / depth, (a * x + b * y + c) / depth, method, fill_mode, fill_value)


def _serves(count: Size, images: Value) -> bool:
    """Whether this number of settings fits the batch: one for all images, or one for each."""
    return is_one(count) or (images.ndim == 4 and must_equal(count, images.shape[0]))


def _grid(size: Shape, device: str | None) -> list[Value]:
    return [positions((1, *size), axis, device).astype(float64) for axis in (1, 2)]


def _warped(images: Value, y: Value, x: Value, method: str, fill_mode: str, fill_value: TensorLike) -> Tensor:
    batch, fill_mode = batch_of(images), as_choice(fill_mode, "fill_mode", FILL_MODES)
    which = positions(batch.shape[:3], 0, batch.device)
    result = sampled(batch, which, y, x, method, fill_mode, as_fill(fill_value, "fill_value", batch))
    return wrap(reshape_to(result, result.shape[-images.ndim :]))
