"""PyTorch's `nn.functional`: every function of `sc.nn`, and the two that differ from those of `sc` by that name."""

from collections.abc import Sequence
from typing import Any

from secant import nn, ops
from secant.base.dtypes import int64
from secant.base.errors import ArgumentError
from secant.nn.checks import checked_labels, named_in_errors
from secant.ops._support.arguments import as_choice, as_sizes
from secant.ops._support.conversion import TensorLike
from secant.ops._support.selection import as_indices
from secant.tensor import Tensor

__all__ = ["one_hot", "pad"]

PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(nn, name)


@named_in_errors
def pad(x: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """x padded by pairs (before, after) that start at the last dimension. A negative width crops.

    >>> sc.nn.functional.pad(sc.ones((1, 2)), (1, 0))
    Tensor([[0., 1., 1.]], dtype=float32)
    """
    x, widths = ops.asarray(x), as_sizes(pad, "pad")
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ArgumentError(f"pad must have a pair of widths for each of up to {x.ndim} dimensions, not {pad}.")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2]))
    if any(max(-before, 0) + max(-after, 0) > size for (before, after), size in zip(pairs, x.shape)):
        raise ArgumentError(f"pad is {pad}, which crops more than x has.")
    growth = [(max(before, 0), max(after, 0)) for before, after in pairs]
    crop = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    mode = PADDINGS[as_choice(mode, "mode", PADDINGS)]
    if mode == "wrap":  # it wraps what is left, where the other modes read the whole
        return ops.pad(x[crop], growth, mode)
    return ops.copy(ops.pad(x, growth, mode, constant_values=value or 0)[crop])


@named_in_errors
def one_hot(x: TensorLike, num_classes: int = -1) -> Tensor:
    """`sc.one_hot` as int64, where an index that is no class raises. By default the largest index is the last class.

    >>> sc.nn.functional.one_hot([1, 0])
    Tensor([[0, 1],
            [1, 0]], dtype=int64)
    """
    labels = as_indices(x, "x").astype(int64)
    count = int(ops.max(labels)) + 1 if num_classes == -1 else num_classes
    return ops.one_hot(checked_labels(labels, count, "one_hot"), count, dtype=int64)
