"""SciPy's convolution and correlation of matrices. Those of vectors are `sc.convolve` and `sc.correlate`."""

from secant import ops
from secant.base.dtypes import NUMERIC
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_reach
from secant.nn.convolution import conv2d
from secant.ops._support.arguments import as_choice
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.tensor import Tensor, wrap

__all__ = ["convolve2d", "correlate2d"]

BORDERS = {"fill": "constant", "symm": "symmetric", "wrap": "wrap"}


def _filtered(x1: TensorLike, x2: TensorLike, mode: str, boundary: str, fillvalue: TensorLike, flips: bool) -> Tensor:
    image, taps = map(wrap, promoted({"x1": x1, "x2": x2}, NUMERIC))
    if any(x.ndim != 2 or not must_reach(x.size, 1) for x in (image, taps)):
        raise ShapeError(f"x1 {hints(image.shape)} and x2 {hints(taps.shape)} must be matrices, not empty.")
    mode, border = as_choice(mode, "mode", ("full", "same", "valid")), BORDERS[as_choice(boundary, "boundary", BORDERS)]
    taps, spans = ops.flip(taps) if flips else ops.conj(taps), [int(size) - 1 for size in taps.shape]
    if mode == "valid" and not all(map(must_reach, image.shape, taps.shape)):
        if not all(map(must_reach, taps.shape, image.shape)):
            raise ShapeError(f'for "valid", x1 {hints(image.shape)} must hold x2 {hints(taps.shape)}, or lie in it.')
        return ops.flip(conv2d(taps[None], image[None, None])[0]).copy()
    halves = [((span + flips) // 2, (span + (not flips)) // 2) for span in spans]
    widths = {"full": [(span, span) for span in spans], "same": halves, "valid": 0}[mode]
    return conv2d(ops.pad(image, widths, border, constant_values=fillvalue)[None], taps[None, None])[0].copy()


@op(namespace="signal")
def convolve2d(
    x1: TensorLike, x2: TensorLike, /, mode: str = "full", boundary: str = "fill", fillvalue: TensorLike = 0
) -> Tensor:
    """The convolution at every overlap, with "same" in the shape of x1, or with "valid" where the overlap is complete.

    Beyond x1 lies the `fillvalue`, or with the boundary "symm" its mirror image, or with "wrap" its other side.

    >>> sc.signal.convolve2d([[1.0, 2.0]], [[1.0, 10.0]])
    Tensor([[ 1., 12., 20.]], dtype=float32)
    """
    return _filtered(x1, x2, mode, boundary, fillvalue, flips=True)


@op(namespace="signal")
def correlate2d(
    x1: TensorLike, x2: TensorLike, /, mode: str = "full", boundary: str = "fill", fillvalue: TensorLike = 0
) -> Tensor:
    """`convolve2d`, but x2 is conjugated instead of flipped.

    >>> sc.signal.correlate2d([[1.0, 2.0]], [[1.0, 10.0]])
    Tensor([[10., 21.,  2.]], dtype=float32)
    """
    return _filtered(x1, x2, mode, boundary, fillvalue, flips=False)
