"""MediaPipe's custom ops for images and landmarks. A transform is a 4×4 matrix, of which the first two rows count."""

from secant import ops
from secant.base.dtypes import float32, int64
from secant.base.errors import ShapeError, UnsupportedError
from secant.base.sizes import Size, hints
from secant.image.sampling import sampled
from secant.interop.common.checks import require_shape
from secant.interop.common.gather import gathered
from secant.interop.common.padding import same_padding
from secant.interop.formats.tensorflow.ops import windows
from secant.interop.formats.tensorflow.ops.common import size_tensor
from secant.interop.formats.tflite.ops import layers
from secant.interop.formats.tflite.ops.common import ACTIVATIONS, TABLE, Activation, Padding, lite_op
from secant.interop.graph.op_table import Ints, Weight
from secant.tensor import Tensor, wrap


@lite_op("Convolution2DTransposeBias")
def transposed_convolution(
    x: Tensor, filter: Weight, bias: Weight, *, padding: Padding, stride_w: int, stride_h: int
) -> Tensor:
    """The result has TensorFlow's size, as in XNNPACK. MediaPipe's fallback kernel drops a row of some odd sizes."""
    axes = zip(x.shape[1:3], filter.shape[1:3], (stride_h, stride_w))
    sizes = [size * stride if padding == "SAME" else (size - 1) * stride + taps for size, taps, stride in axes]
    shape = [x.shape[0], *sizes, filter.shape[0]]
    return layers.transposed_convolution(shape, filter, x, bias, padding=padding, stride_w=stride_w, stride_h=stride_h)


@lite_op("MaxPoolingWithArgmax2D", outputs=2)
def max_pool_with_argmax(
    x: Tensor, *, padding: Padding, stride_w: int, stride_h: int, filter_w: int, filter_h: int, activation: Activation
) -> list[Tensor]:
    """An index counts within its window, and is a float 0.1 above the whole number."""
    taps, strides = (filter_h, filter_w), (stride_h, stride_w)
    y, places = windows.max_pool_with_argmax(x, ksize=(1, *taps, 1), strides=(1, *strides, 1), padding=padding)
    border = same_padding(x.shape[1:3], taps, strides, odd_after=True) if padding == "SAME" else [(0, 0)] * 2
    top, left = _corners(y, strides, [before for before, _ in border])
    pixels, width = places // x.shape[3], size_tensor(x.shape[2])
    indices = (pixels // width - top) * filter_w + pixels % width - left
    return [ACTIVATIONS[activation](y), ops.astype(indices, float32) + 0.1]


def _corners(pooled: Tensor, strides: tuple[int, int], before: list[Size]) -> tuple[Tensor, Tensor]:
    """The first row and the first column of each window, shaped to broadcast against the pooled images."""
    top, left = (ops.arange(size) * step - size_tensor(x) for size, step, x in zip(pooled.shape[1:3], strides, before))
    return top[:, None, None], left[:, None]


@lite_op("MaxUnpooling2D")
def max_unpool(
    x: Tensor, indices: Tensor, *, padding: Padding, stride_w: int, stride_h: int, filter_w: int, filter_h: int
) -> Tensor:
    """Each number goes to its place in a window of zeros."""
    require_shape(indices, x.shape, "the indices")
    if (stride_h, stride_w) != (filter_h, filter_w):
        raise UnsupportedError("the strides must equal the window.")
    batch, height, width, channels = x.shape
    taps = ops.reshape(ops.arange(filter_h * filter_w), (filter_h, 1, filter_w, 1))
    y = ops.where(ops.astype(indices, int64)[:, :, None, :, None] == taps, x[:, :, None, :, None], 0)
    return ops.reshape(y, (batch, height * filter_h, width * filter_w, channels))


def _bilinear(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The images at positions of (batch, height, width), with zeros around them."""
    if x.ndim != 4:
        raise ShapeError(f"the images must have 4 axes, not {hints(x.shape)}.")
    which = ops.arange(x.shape[0])[:, None, None]
    return wrap(sampled(x.value, which.value, rows.value, columns.value, "bilinear", "constant", x.value.like(0)))


@lite_op("Resampler")
def resample(x: Tensor, warp: Tensor) -> Tensor:
    return _bilinear(x, warp[..., 1], warp[..., 0])


def _transformed(matrix: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
    """x and y have the batch as their first axis."""
    entries = ops.unstack(ops.reshape(matrix, (-1, 16, *[1] * (x.ndim - 1))), axis=1)
    return [entries[row] * x + entries[row + 1] * y + entries[row + 3] for row in (0, 4)]


@TABLE.register("TransformTensorBilinear", since=2)
def crop(x: Tensor, matrix: Tensor, *, output_height: int, output_width: int) -> Tensor:
    """The matrix maps the centres of the result's pixels into x. Beyond the outer centres of x, all is zero."""
    down, across = (ops.arange(size, dtype=float32) + 0.5 for size in (output_height, output_width))
    columns, rows = (position - 0.5 for position in _transformed(matrix, across[None, None], down[None, :, None]))
    is_inside = (columns >= 0) & (columns <= x.shape[2] - 1) & (rows >= 0) & (rows <= x.shape[1] - 1)
    return ops.where(is_inside[..., None], _bilinear(x, rows, columns), 0)


@TABLE.register("TransformLandmarks", since=2)
def transform_landmarks(landmarks: Tensor, matrix: Tensor) -> Tensor:
    """A third coordinate stays as it is."""
    x, y, *depth = ops.unstack(landmarks, axis=-1)
    return ops.stack([*_transformed(matrix, x, y), *depth], axis=-1)


@TABLE.register("Landmarks2TransformMatrix", since=2)
def landmarks_to_transform(
    landmarks: Tensor,
    *,
    subset_idxs: Ints,
    left_rotation_idx: int,
    right_rotation_idx: int,
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
    target_rotation_radians: float = 0.0,
) -> Tensor:
    """The transform from a crop to the image. The crop is the box around some landmarks, turned as two others are."""
    points = ops.reshape(landmarks, (landmarks.shape[0], -1, 3))
    dx, dy, _ = ops.unstack(points[:, right_rotation_idx] - points[:, left_rotation_idx], axis=-1)
    angle = target_rotation_radians - ops.atan2(dy, dx)
    cos, sin = ops.cos(angle), ops.sin(angle)
    x, y, _ = ops.unstack(gathered(points, ops.asarray(subset_idxs), 1), axis=-1)
    upright = cos[:, None] * x - sin[:, None] * y, sin[:, None] * x + cos[:, None] * y
    (left, right), (top, bottom) = ((ops.min(own, axis=1), ops.max(own, axis=1)) for own in upright)
    width, height = scale_x * (right - left), scale_y * (bottom - top)
    u, v = (left + right - width) / 2, (top + bottom - height) / 2  # the crop's first corner, upright
    across, down, zero = width / output_width, height / output_height, ops.zeros_like(angle)
    rows = [
        [cos * across, sin * down, zero, cos * u + sin * v],
        [-sin * across, cos * down, zero, cos * v - sin * u],
        [zero, zero, zero + 1, zero],
        [zero, zero, zero, zero + 1],
    ]
    return ops.stack([ops.stack(row, axis=-1) for row in rows], axis=1)


@lite_op("KmeansEmbeddingLookup")
def mean_embedding(tokens: Tensor, codes: Tensor, codebook: Weight) -> Tensor:
    """The mean embedding of the tokens before the first 0. Each is the codebook's rows for its codes, end to end."""
    is_used = ops.cumulative_sum(ops.astype(tokens == 0, int64), axis=1) == 0
    rows = gathered(codebook, gathered(codes, ops.where(is_used, tokens, 0)))
    total = ops.sum(ops.where(is_used[..., None], ops.reshape(rows, (*tokens.shape, -1)), 0), axis=1)
    return total / ops.astype(ops.maximum(ops.sum(is_used, axis=1, keepdims=True), 1), total.dtype)
