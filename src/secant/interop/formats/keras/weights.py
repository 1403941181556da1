"""Which weights each layer has. The readers find them in a file by order, by position or by name."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from secant.base.errors import ModelError, UnsupportedError
from secant.interop.formats.keras.config import MODELS, WRAPPERS, Layer, is_quantized
from secant.interop.formats.keras.ops import TABLE
from secant.interop.formats.keras.ops.common import each, ranks
from secant.interop.graph.op_table import ForeignOp

RANDOM_STATES = ("StateVar", "StateVar:0", "seed_generator_state")  # which some versions store among the weights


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
    **dict.fromkeys(["SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", *ranks("ConvLSTM{}D")], _RECURRENT),
    **dict.fromkeys(["SimpleRNNCell", "GRUCell", "LSTMCell", "ConvLSTM2DCell"], _RECURRENT),
    "Embedding": (Slot("embeddings"),),
    "LayerScale": (Slot("gamma"),),
    "PReLU": (Slot("alpha"),),
    "BatchNormalization": (
        *_AFFINE,
        *(Slot(role, trains=False) for role in ("moving_mean", "moving_variance")),
        *(Slot(role, "renorm", trains=False) for role in ("moving_stddev", "renorm_mean", "renorm_stddev")),
    ),
    "Discretization": (Slot("summary", "is_adapted", trains=False),),
    "LayerNormalization": _AFFINE,
    "GroupNormalization": _AFFINE,
    "RMSNormalization": (Slot("scale"),),
    "Normalization": tuple(Slot(role, trains=False) for role in ("mean", "variance", "count")),
    "MultiHeadAttention": _projections("query", "key", "value", "attention_output"),
    "GroupedQueryAttention": _projections("query", "key", "value", "attention_output"),
    "Attention": (Slot("scale", "use_scale"), Slot("concat_score_weight", "concat")),
    "AdditiveAttention": (Slot("scale", "use_scale"),),
}

# A weight's role -> the options that state some of its sizes, where its layer has them
_STATED_SIZES = {
    "kernel": {"kernel_size": slice(-2)},
    "depthwise_kernel": {"kernel_size": slice(-2), "depth_multiplier": slice(-1, None)},
    "recurrent_kernel": {"units": slice(1)},
    "embeddings": {"input_dim": slice(1), "output_dim": slice(1, None)},
}
# The option that is the last size of a layer's kernel and bias
_WIDTHS = {"Dense": "units", **dict.fromkeys(ranks("Conv{}D"), "filters")}


def op_of(kind: str) -> tuple[str, ForeignOp | None]:
    """The name under which the table has a kind of layer, or would have it, and its op."""
    table, plain = TABLE, kind.removeprefix("Custom>")
    # A user's class may have the name of one of Keras's own, which must not run in its place.
    name = kind if plain in table and is_built_in(table[plain][-1]) else plain
    return name, table[name][-1] if name in table else None


def is_built_in(op: ForeignOp | None) -> bool:
    return op is not None and getattr(op.function, "__module__", "").startswith("secant.interop.formats.keras")


def slots_of(layer: Layer) -> list[Slot] | None:
    """The weights that a layer must have, or None if only its author knows."""
    if layer.kind not in ("InputLayer", "ConvLSTM2DCell") and not is_built_in(
        op_of(layer.kind.removesuffix("Cell"))[1]
    ):
        return [] if layer.kind.startswith(("Lambda:", "ops.", "tf.")) else None
    options = {"renorm": False} | layer.options | {"concat": layer.options.get("score_mode") == "concat"}
    # Keras 2 writes no boundaries for a Discretization that was adapted. Keras 3 writes them, and no summary.
    options["is_adapted"] = options.get("bin_boundaries") is None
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


def require_all_used(unused: Collection[str]) -> None:
    if unused:
        raise UnsupportedError(
            f"it stores {len(unused)} array{'s' * (len(unused) > 1)} that no layer uses, such as {min(unused)!r}, so "
            "the results could be wrong. If the model is quantized, save it unquantized. If a layer is not Keras's "
            "own, supply it with sc.extend.importer_op(..., format='keras', replace=True)."
        )


def give_known(layer: Layer, slot: Slot, array: np.ndarray) -> None:
    """For one of Keras's own layers, whose options the array must fit."""
    if slot.role == "summary":
        layer.options["bin_boundaries"] = _quantiles(array, layer.options["num_bins"])
        return
    if not is_quantized(layer.options):  # which is refused by name, unless the model is cut before it
        name = f"{layer.name}/{slot.role}"
        if array.dtype.kind in "biu" and slot.role != "count":
            raise UnsupportedError(f"the weight {name!r} is {array.dtype}. Save the model unquantized.")
        stated = _STATED_SIZES.get(slot.role, {})
        if layer.kind in _WIDTHS:
            stated = stated | {_WIDTHS[layer.kind]: slice(-1, None)}
        for option, axes in stated.items():
            wanted, sizes = layer.options.get(option), array.shape[axes]
            if wanted is not None and each(wanted, len(sizes)) != sizes:
                raise ModelError(f"the weight {name!r} {array.shape} does not fit {option}={wanted}.")
    give(layer, slot, array)


def _quantiles(summary: np.ndarray, count: int) -> tuple[float, ...] | None:
    """The boundaries of `count` bins, from Keras 2's summary of the data: a row of values and one of their weights."""
    values, weights = summary
    if values.size >= count:
        shares = 1 / count + np.arange(0, 1, 1 / count)
        values = np.interp(shares, weights.cumsum() / weights.cumsum()[-1], values)
    return tuple(values[:-1].tolist()) if values.size else None


def give(layer: Layer, slot: Slot, array: np.ndarray) -> None:
    layer.weights[slot.role] = (array, slot.trains and layer.trains and array.dtype.kind not in "biu")


def give_named(layer: Layer, stored: str, array: np.ndarray) -> None:
    """For a custom layer. Only the name tells a running statistic from what trains."""
    parts = stored.partition(":")[0].split("/")
    role = "/".join(parts[parts.index(layer.name) + 1 :] if layer.name in parts[:-1] else parts)
    while role in layer.weights:
        role += "_"
    give(layer, Slot(role, trains=not parts[-1].startswith("moving_")), array)
