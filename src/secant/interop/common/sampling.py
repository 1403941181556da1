"""Where the taps of sliding windows lie in an image, and adding windows back into one."""

from collections.abc import Sequence

from secant import nn, ops
from secant.base.sizes import Size, product
from secant.interop.common.padding import Window
from secant.tensor import Tensor


def window_places(sizes: Sequence[Size], taps: Sequence[Size], window: Window) -> list[Tensor]:
    """For each axis, where each tap of each window lies: (taps, *windows), and below 0 or past the end in padding."""
    rank, lines = len(taps), []
    for axis, (size, step, (before, after), gap) in enumerate(zip(sizes, *window, strict=True)):
        count = (size + before + after - (taps[axis] - 1) * gap - 1) // step + 1
        line = ops.arange(taps[axis])[:, None] * gap + ops.arange(count) * step - before
        lines.append(ops.expand_dims(line, axis=tuple(one for one in range(2 * rank) if one % rank != axis)))
    return [ops.reshape(line, (product(taps), *line.shape[rank:])) for line in ops.broadcast_arrays(*lines)]


def summed_columns(x: Tensor, sizes: Sequence[Size], block: Sequence[Size], window: Window) -> Tensor:
    return nn.fold(x, sizes, block, window.dilation, window.padding, window.stride)
