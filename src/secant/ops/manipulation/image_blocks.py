"""Moving blocks of an image between its spatial axes and its batch or its channels."""

from typing import Any

from secant.base.errors import ShapeError
from secant.base.sizes import Shape, Size, hint, hints, must_equal, must_span, product, settled
from secant.core.value import Value
from secant.ops._support.arguments import as_choice, as_flag, as_int, as_shape, as_size, listed, possible
from secant.ops._support.borders import padded, pairs_for
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.primitives.movement import Widths, inverse, permuted
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["batch_to_space", "depth_to_space", "space_to_batch", "space_to_depth"]


@op(tensorflow="SpaceToBatchND")
def space_to_batch(x: TensorLike, /, block_shape: Any, paddings: Any = 0) -> Tensor:
    """x (batch, *spatial, …) padded with zeros and cut into blocks, with a batch for each place in a block.

    `block_shape` has a size for each spatial axis, and `paddings` is given as to `pad`.

    >>> sc.space_to_batch([[1, 2, 3]], [2], [(0, 1)])
    Tensor([[1, 3],
            [2, 0]], dtype=int64)
    """
    value = value_of(x, "x")
    block, widths = _blocks(value, block_shape, paddings, "paddings")
    possible(tuple(before + size + after for size, (before, after) in zip(value.shape, widths)))
    value = padded(value, widths, value.like(0))
    batch, rest = value.shape[0], value.shape[1 + len(block) :]
    counts = [_divided(size, side, "a padded spatial size") for size, side in zip(value.shape[1:], block)]
    split = reshape_to(value, possible((batch, *(size for pair in zip(counts, block) for size in pair), *rest)))
    shape = (product(block) * batch, *counts, *rest)
    return wrap(reshape_to(permuted(split, _places_first(len(block), split.ndim)), shape))


@op(tensorflow="BatchToSpaceND")
def batch_to_space(x: TensorLike, /, block_shape: Any, crops: Any = 0) -> Tensor:
    """The inverse of `space_to_batch`: the blocks are put together, and `crops` is cut from the spatial axes.

    >>> sc.batch_to_space([[1, 3], [2, 0]], [2], [(0, 1)])
    Tensor([[1, 2, 3]], dtype=int64)
    """
    value = value_of(x, "x")
    block, widths = _blocks(value, block_shape, crops, "crops")
    split = reshape_to(
        value, possible((*block, _divided(value.shape[0], product(block), "the batch"), *value.shape[1:]))
    )
    spatial = (size * side for size, side in zip(value.shape[1:], block))
    shape = (split.shape[len(block)], *spatial, *value.shape[1 + len(block) :])
    if not all(must_span(settled(size - before - after), 0) for size, (before, after) in zip(shape, widths)):
        raise ShapeError(f"crops {crops!r:.60} is more than there is of the joined blocks {hints(shape)}.")
    whole = reshape_to(permuted(split, inverse(_places_first(len(block), split.ndim))), shape)
    return wrap(padded(whole, tuple((-before, -after) for before, after in widths), whole.like(0)))


def _blocks(x: Value, block_shape: Any, border: Any, name: str) -> tuple[tuple[int, ...], Widths]:
    """The block's sizes, and the border's widths for every axis of x."""
    block = tuple(as_int(side, "each size in block_shape", 1) for side in listed(block_shape))
    if x.ndim <= len(block):
        raise ShapeError(f"x {hints(x.shape)} must have a batch axis and the {len(block)} axes of block_shape.")
    widths = [
        (as_size(before, name, 0), as_size(after, name, 0)) for before, after in pairs_for(border, len(block), name)
    ]
    return block, ((0, 0), *widths, *[(0, 0)] * (x.ndim - 1 - len(block)))


def _places_first(spatial: int, rank: int) -> tuple[int, ...]:
    """The order that takes (batch, count, place, count, place, …) to (*places, batch, *counts, …)."""
    end = 1 + 2 * spatial
    return (*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank))


def _divided(size: Size, by: Size, what: str) -> Size:
    if not must_equal(size % by, 0):
        raise ShapeError(f"{what} is {hint(size)}, but the blocks need a multiple of {by}.")
    return settled(size // by)


# The axes of an image as letters: the batch n, the channels c, the blocks down h and across w, and y and x in a block.
_IN_CHANNELS = {"DCR": "yxc", "CRD": "cyx"}


def _layouts(mode: str, channels_first: bool) -> tuple[list[str], list[str]]:
    """The letters in each of the four axes, with the blocks in the channels and with them in space."""
    deep, wide = ["n", "h", "w", _IN_CHANNELS[as_choice(mode, "mode", _IN_CHANNELS)]], ["n", "hy", "wx", "c"]
    order = (0, 3, 1, 2) if channels_first else range(4)
    return [deep[axis] for axis in order], [wide[axis] for axis in order]


def _regrouped(x: Value, side: int, source: list[str], target: list[str]) -> Tensor:
    if x.ndim != 4:
        raise ShapeError(f"x must be a batch of images, with 4 axes, but has the shape {hints(x.shape)}.")
    sizes: dict[str, Size] = {"y": side, "x": side}
    for axis, letters in enumerate(source):
        sizes[letters.strip("yx")] = _divided(x.shape[axis], side ** (len(letters) - 1), f"axis {axis} of x")
    before = "".join(source)
    split: Shape = as_shape([sizes[letter] for letter in before])
    moved = permuted(reshape_to(x, split), [before.index(letter) for letter in "".join(target)])
    return wrap(reshape_to(moved, [product(sizes[letter] for letter in letters) for letters in target]))


@op(tensorflow="DepthToSpace")
def depth_to_space(x: TensorLike, /, block_size: int, *, channels_first: bool = False, mode: str = "DCR") -> Tensor:
    """Each pixel of x (batch, height, width, channels) spread over a square block of pixels with fewer channels.

    In the channels, the place in the block varies slowest ("DCR", as in TensorFlow) or fastest ("CRD", as in
    PyTorch's `pixel_shuffle`).

    >>> sc.depth_to_space([[[[1, 2, 3, 4]]]], 2)[0, ..., 0]
    Tensor([[1, 2],
            [3, 4]], dtype=int64)
    """
    deep, wide = _layouts(mode, as_flag(channels_first, "channels_first"))
    return _regrouped(value_of(x, "x"), as_int(block_size, "block_size", 1), deep, wide)


@op(tensorflow="SpaceToDepth")
def space_to_depth(x: TensorLike, /, block_size: int, *, channels_first: bool = False, mode: str = "DCR") -> Tensor:
    """The inverse of `depth_to_space`: each square block of pixels becomes one pixel with more channels.

    >>> sc.space_to_depth(sc.zeros((1, 4, 6, 3)), 2).shape
    (1, 2, 3, 12)
    """
    deep, wide = _layouts(mode, as_flag(channels_first, "channels_first"))
    return _regrouped(value_of(x, "x"), as_int(block_size, "block_size", 1), wide, deep)
