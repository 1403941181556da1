"""Which weights each layer has. The readers find them in a file by order, by position or by name."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from secant.interop.keras.config import MODELS, WRAPPERS, Layer
from secant.interop.keras.ops.common import ranks
from secant.interop.table import ForeignOp, table_of


class Slot(NamedTuple):
    role: str
    needs: str | None = None  # the option that can leave it out
    trains: bool = True


_BIAS = Slot("bias", "use_bias")
_AFFINE = (Slot("gamma", "scale"), Slot("beta", "center"))
_KERNEL = (Slot("kernel"), _BIAS)
_RECURRENT = (Slot("kernel"), Slot("recurrent_kernel"), _BIAS)


def _projections(*parts: str) -> tuple[Slot, ...]:
    return tuple(slot._replace(role=f"{part}/{slot.role}") for part in parts for slot in _KERNEL)


# In the order in which Keras makes them
SLOTS: dict[str, tuple[Slot, ...]] = {
    **dict.fromkeys(["Dense", "EinsumDense", *ranks("Conv{}D"), *ranks("Conv{}DTranspose")], _KERNEL),
    **dict.fromkeys(ranks("DepthwiseConv{}D"), (Slot("depthwise_kernel"), _BIAS)),
    **dict.fromkeys(ranks("SeparableConv{}D"), (Slot("depthwise_kernel"), Slot("pointwise_kernel"), _BIAS)),
    **dict.fromkeys(["SimpleRNN", "GRU", "LSTM", *ranks("ConvLSTM{}D")], _RECURRENT),
    **dict.fromkeys(["SimpleRNNCell", "GRUCell", "LSTMCell", "ConvLSTM2DCell"], _RECURRENT),
    "Embedding": (Slot("embeddings"),),
    "PReLU": (Slot("alpha"),),
    "BatchNormalization": (*_AFFINE, Slot("moving_mean", trains=False), Slot("moving_variance", trains=False)),
    "LayerNormalization": _AFFINE,
    "GroupNormalization": _AFFINE,
    "RMSNormalization": (Slot("scale"),),
    "Normalization": tuple(Slot(role, trains=False) for role in ("mean", "variance", "count")),
    "MultiHeadAttention": _projections("query", "key", "value", "attention_output"),
    "GroupedQueryAttention": _projections("query", "key", "value", "attention_output"),
    "Attention": (Slot("scale", "use_scale"), Slot("concat_score_weight", "concat")),
    "AdditiveAttention": (Slot("scale", "use_scale"),),
}


def op_of(kind: str) -> tuple[str, ForeignOp | None]:
    """The name under which the table has a kind of layer, or would have it, and its op."""
    table, plain = table_of("keras"), kind.removeprefix("Custom>")
    # A user's class may have the name of one of Keras's own, which must not run in its place.
    name = kind if plain in table and is_built_in(table[plain][-1]) else plain
    return name, table[name][-1] if name in table else None


def is_built_in(op: ForeignOp | None) -> bool:
    return op is not None and getattr(op.function, "__module__", "").startswith("secant.interop.keras")


def slots_of(layer: Layer) -> list[Slot] | None:
    """The weights that a layer must have, or None if only its author knows."""
    if layer.kind not in ("InputLayer", "ConvLSTM2DCell") and not is_built_in(
        op_of(layer.kind.removesuffix("Cell"))[1]
    ):
        return [] if layer.kind.startswith(("Lambda:", "ops.", "tf.")) else None
    options = layer.options | {"concat": layer.options.get("score_mode") == "concat"}
    if layer.kind == "EinsumDense":
        options["use_bias"] = options.get("bias_axes") is not None
    elif layer.kind == "Normalization" and options.get("mean") is not None:
        return []
    elif options.get("rms_scaling"):
        options |= {"scale": True, "center": False}
    return [slot for slot in SLOTS.get(layer.kind, ()) if options.get(slot.needs or "", True)]


def leaves(layer: Layer, around: tuple[Layer, ...] = ()) -> Iterator[tuple[Layer, tuple[Layer, ...]]]:
    """Each layer that may hold weights itself, with the models and wrappers around it."""
    if layer.kind not in (*MODELS, *WRAPPERS):
        yield layer, around
    for inner in layer.inner:
        yield from leaves(inner, (*around, layer))


def give(layer: Layer, slot: Slot, array: np.ndarray) -> None:
    layer.weights[slot.role] = (array, slot.trains and layer.trains and array.dtype.kind not in "biu")


def give_named(layer: Layer, stored: str, array: np.ndarray) -> None:
    """For a custom layer. Only the name tells a running statistic from what trains."""
    parts = stored.partition(":")[0].split("/")
    role = "/".join(parts[parts.index(layer.name) + 1 :] if layer.name in parts[:-1] else parts)
    while role in layer.weights:
        role += "_"
    give(layer, Slot(role, trains=not parts[-1].startswith("moving_")), array)
