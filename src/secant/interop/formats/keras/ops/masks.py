"""How masks arise, which layers propagate them, and how merging layers combine them."""

import functools
from typing import Any

from secant import ops
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import layer, widened
from secant.interop.formats.keras.ops.core import MERGES, aligned
from secant.tensor import Tensor

MERGING = (*MERGES, "Average", "Concatenate")
SKIPPING = ("Multiply", "Maximum", "Minimum")  # in Keras 3 these leave out what is masked
RECURRENT_LAYERS_END_MASKS = (3, 16)  # from this version on, and so does TimeDistributed

_KEEPING = frozenset(
    [
        "Activation",
        "ActivityRegularization",
        "AdditiveAttention",
        "AlphaDropout",
        "Attention",
        "BatchNormalization",
        "Dense",
        "Dropout",
        "ELU",
        "GaussianDropout",
        "GaussianNoise",
        "GroupNormalization",
        "GroupedQueryAttention",
        "LayerNormalization",
        "LeakyReLU",
        "MultiHeadAttention",
        "PReLU",
        "ReLU",
        "Softmax",
        "SpatialDropout1D",
        "SpatialDropout2D",
        "SpatialDropout3D",
        "ThresholdedReLU",
        "UnitNormalization",
    ]
)
_KEEPING_IN_KERAS_3 = ("Identity", "Normalization", "Rescaling")


def keeps(kind: str, writer: Writer) -> bool:
    """Whether a layer's result has the mask of its first input. Any other layer ends a mask."""
    return kind in _KEEPING or (kind in _KEEPING_IN_KERAS_3 and writer.version >= (3, 0))


def consumes(kind: str, writer: Writer) -> bool:
    """Whether a layer takes the masks off its inputs, so that the layers that read them later find none."""
    return kind == "MultiHeadAttention" and writer.version >= (3, 7)


def survives(masked: list[bool], kind: str, writer: Writer) -> bool:
    """Whether a merging layer's result has a mask, given which of its inputs do."""
    return any(masked) if kind == "Concatenate" or writer.version < (3, 0) else all(masked)


@layer("masks.Masking")
def of_masking(x: Tensor, *, mask_value: float) -> Tensor:
    return ops.any(x != mask_value, axis=-1)


@layer("masks.Embedding")
def of_embedding(x: Tensor) -> Tensor:
    return x != 0


@layer("masks.Steps")
def of_steps(mask: Tensor) -> Tensor:
    """(batch, time): a step is kept if any part of it is."""
    return ops.any(mask, axis=tuple(range(2, mask.ndim)))


@layer("masks.Merge")
def of_merge(*pairs: Any, kind: str, axis: int, writer: Writer) -> Tensor:
    """The merged mask. A step is kept if any mask keeps it in Keras 3, and if all do in Keras 2."""
    inputs, masks = pairs[::2], pairs[1::2]
    combine, reduce = (ops.logical_or, ops.any) if writer.version >= (3, 0) else (ops.logical_and, ops.all)
    if kind != "Concatenate":
        return functools.reduce(combine, [mask for mask in masks if mask is not None])
    full = [ops.broadcast_to(True if mask is None else widened(mask, x), x.shape) for x, mask in zip(inputs, masks)]
    return reduce(ops.concat(full, axis=axis), axis=-1)


@layer("masks.Skip")
def merge_unmasked(*pairs: Any, kind: str) -> Tensor:
    inputs = aligned(pairs[::2])
    masks = [ops.asarray(True) if mask is None else widened(mask, x) for x, mask in zip(inputs, pairs[1::2])]
    y, live = inputs[0], masks[0]
    for x, mask in zip(inputs[1:], masks[1:]):
        y, live = ops.where(mask, ops.where(live, MERGES[kind](y, x), x), y), live | mask
    return ops.where(live, y, 0) if kind == "Multiply" else y
