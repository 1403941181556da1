"""The table of layers, and what several families of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from secant import ops
from secant.base.dtypes import FLOATS, bool_, float32
from secant.interop.formats.tensorflow.dialect import DIALECT as TENSORFLOW
from secant.interop.graph.op_table import Function, OpTable
from secant.tensor import Tensor

TABLE = OpTable()

DataFormat: TypeAlias = Literal["channels_last", "channels_first"]
Axes: TypeAlias = int | tuple[int, ...]
Off: TypeAlias = Literal[False]  # an option that is refused when it is on

# These say how a layer was built, trained or run faster, not what it computes in inference.
# A layer whose function names one, as Dropout does `training`, is given it all the same.
_TRAINING_OPTIONS = frozenset(
    [
        "dtype",
        "name",
        "trainable",
        "training",
        "rng_type",
        "seed",
        "autocast",
        "batch_input_shape",
        "batch_shape",
        "input_dtype",
        "dropout",
        "recurrent_dropout",
        "momentum",
        "implementation",
        "unroll",
        "synchronized",
        "fused",
        "renorm",
        "renorm_clipping",
        "renorm_momentum",
        "input_length",
        "input_spec",
        "lora_rank",
        "lora_alpha",
        "enable_caching_device",
        "flash_attention",
        "query_shape",
        "key_shape",
        "value_shape",
        "a_is_sparse",
        "b_is_sparse",
        "use_cudnn_on_gpu",
    ]
)
_UNSET_OPTIONS = (
    "quantization_config",
    "gptq_unpacked_column_size",
    "virtual_batch_size",
    "sliding_window",
    "bad_indices_policy",
)


def is_training_option(name: str, value: Any) -> bool:
    is_unset = name in _UNSET_OPTIONS and value in (None, "")
    return is_unset or name in _TRAINING_OPTIONS or name.endswith(("_initializer", "_regularizer", "_constraint"))


def in_training(training: bool | None, learning: bool) -> bool:
    """Whether a layer trains. A `training` argument saved in the model overrides the model's mode."""
    return learning if training is None else training


@dataclass(frozen=True)
class Place:
    """Stands for one of a node's inputs among an op's arguments."""

    number: int


def layer(*names: str, outputs: int | None = 1) -> Callable[[Function], Function]:
    return TABLE.register(*names, since=1, outputs=outputs)


def replaceable(function: Function) -> Function:
    """Marks what `sc.extend.importer_op` may supply without replace=True, as programs did before it was built in."""
    function.is_replaceable = True  # type: ignore[attr-defined]
    return function


def ranks(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


def floating(x: Tensor, like: Tensor | None = None) -> Tensor:
    """Keras casts a layer's input to the type of its weights."""
    if like is not None:
        return x if x.dtype == like.dtype else x.astype(like.dtype)
    return x if x.dtype in FLOATS else x.astype(float32)


def sorted_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    return tuple(sorted(range(rank)[one] for one in ((axis,) if isinstance(axis, int) else axis)))


def spread(weight: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A weight that lies along some axes of x, shaped to broadcast against it."""
    return weight.reshape([x.shape[axis] if axis in axes else 1 for axis in range(min(axes, default=x.ndim), x.ndim)])


def widened(mask: Tensor, x: Tensor) -> Tensor:
    """A mask over the first axes of x, shaped to broadcast against it."""
    return mask.astype(bool_).reshape([*mask.shape, *[1] * (x.ndim - mask.ndim)])


def channels_first(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "channels_first" else ops.moveaxis(x, -1, 1)


def channels_back(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "channels_first" else ops.moveaxis(x, 1, -1)


def spatial_axes(x: Tensor, data_format: str) -> tuple[int, ...]:
    return tuple(range(2, x.ndim) if data_format == "channels_first" else range(1, x.ndim - 1))


def each(value: Any, rank: int) -> tuple[Any, ...]:
    """An option that is given once, or for each spatial axis."""
    values = value if isinstance(value, tuple) else (value,)
    return values * rank if len(values) == 1 else values


def tensorflow_op(name: str) -> Callable[..., Any]:
    """The function of one of TensorFlow's ops, which Keras calls. Their table is imported when one is first needed."""
    return TENSORFLOW.op_table()[name][-1].function
