"""An image's sliding windows as columns (im2col), and back (col2im)."""

from secant import ops
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal, product
from secant.composites.precision import widened
from secant.nn.checks import named_in_errors
from secant.nn.pooling import Pooling, framed
from secant.nn.spatial import Padding, PerAxis, as_widths, channels_first, channels_last, per_axis, with_rank
from secant.ops._support.arguments import as_shape, listed
from secant.ops._support.conversion import TensorLike, value_of
from secant.primitives.convolution import Geometry, overlap_add
from secant.tensor import Tensor, wrap

__all__ = ["fold", "unfold"]


@named_in_errors
def unfold(
    x: TensorLike, kernel_size: PerAxis, dilation: PerAxis = 1, padding: Padding = 0, stride: PerAxis = 1
) -> Tensor:
    """The windows of x (batch, channels, height, width), as (batch, channels * taps, windows).

    >>> sc.nn.unfold(sc.zeros((1, 3, 4, 4)), 2, stride=2).shape
    (1, 12, 4)
    """

    def columns(images: TensorLike) -> Tensor:
        pooling = Pooling.over(images, kernel_size, stride, padding, dilation, False)
        windows = pooling.windows(framed(channels_last(images), pooling.border, 0))
        return ops.flatten(ops.flatten(ops.permute_dims(windows, (0, 5, 3, 4, 1, 2)), 1, 3), 2)

    return with_rank(2, columns, x)


@named_in_errors
def fold(
    x: TensorLike,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """Columns such as `unfold` gives, laid back into an image of this size and summed where they overlap.

    >>> sc.nn.fold(sc.ones((1, 2, 2)), (1, 3), (1, 2))
    Tensor([[[[1., 2., 1.]]]], dtype=float32)
    """
    sizes = as_shape(output_size if isinstance(output_size, tuple | list) else listed(output_size) * 2, "output_size")
    rank = len(sizes)
    taps, strides = per_axis(kernel_size, rank, "kernel_size"), per_axis(stride, rank, "stride")
    gaps, widths = per_axis(dilation, rank, "dilation"), as_widths(padding, rank)
    counts = Geometry(strides, gaps, widths).positions(sizes, taps)

    def image(columns: TensorLike) -> Tensor:
        batch, rows, count = columns.shape
        if not must_equal(rows % product(taps), 0) or not must_equal(count, product(counts)):
            raise ShapeError(
                f"x {hints(columns.shape)} must be (batch, channels * {product(taps)}, {hint(product(counts))})."
            )
        windows = ops.reshape(widened(columns), (batch, rows // product(taps), *taps, *counts))
        windows = ops.permute_dims(windows, (0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1))
        spatial = tuple(before + size + after for size, (before, after) in zip(sizes, widths))
        whole = wrap(channels_first(overlap_add(windows.value, spatial=spatial, strides=strides, dilations=gaps)))
        inside = (slice(before, before + size) for size, (before, _) in zip(sizes, widths))
        return ops.astype(whole[..., *inside], columns.dtype)

    return with_rank(1, image, value_of(x, "x"))
