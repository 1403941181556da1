"""A model's JSON configuration as a tree of layers, in one form for every version of Keras and of TensorFlow.js."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from secant.base.errors import ModelError, SecantError, UnsupportedError

DEEPEST = 32  # models and wrappers inside each other
MODELS = ("Sequential", "Functional", "Model")
WRAPPERS = ("TimeDistributed", "Bidirectional", "RNN")
OP_LAMBDAS = ("TFOpLambda", "SlicingOpLambda")
SILENT_ON_TRAINING = ("Discretization", "HashedCrossing", "Pipeline", "SpatialDropout")  # layers that look like ops
NO_TENSOR = "_CONSTANT_VALUE"  # Keras 2 writes this for a layer's name where the first argument is a constant
PLAIN_POLICIES = (None, "mixed_float16", "mixed_bfloat16", "bfloat16", "string", "bool", *np.sctypeDict)


class Writer(NamedTuple):
    """What wrote the file, for the few layers whose meaning depends on it."""

    version: tuple[int, int]
    is_tfjs: bool = False

    @classmethod
    def of(cls, version: object, is_tfjs: bool = False) -> Writer:
        text = str(version)
        found = re.match(r"(\d{1,3})\.(\d{1,3})", text)
        if not found or text.endswith("-tf"):  # TF.js writes its own version, and tf.keras long said "2.2.4-tf"
            return cls((2, 4), is_tfjs)
        if int(found[1]) < 2:
            raise UnsupportedError(f"it was written by Keras {text}. Load and save it again with Keras 2.")
        return cls((int(found[1]), int(found[2])), is_tfjs)


@dataclass(frozen=True)
class Link:
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    """The arguments of a layer, with a Link for each tensor."""

    positional: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(eq=False)
class Layer:
    kind: str  # its name in the table of layers
    class_name: str
    name: str
    trains: bool
    options: dict[str, Any]
    calls: list[Call] = field(default_factory=list)
    inner: list[Layer] = field(default_factory=list)  # of a model or a wrapper, or an RNN's cells
    shared_id: int | None = None  # the same for one layer that several models hold
    built_for: Any = None  # the shape of its input, if the file tells
    weights: dict[str, tuple[np.ndarray, bool]] = field(default_factory=dict)  # role -> numbers, whether they train


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Name the file in whatever goes wrong. JSON of another shape than Keras writes fails in these built-in ways."""
    try:
        yield
    except SecantError as error:
        if label in str(error):
            raise
        raise type(error)(f"{label} cannot be loaded: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{label} is damaged or no Keras model ({type(error).__name__}: {error}).") from error


def policy_of(dtype: Any) -> Any:
    """The name of a layer's dtype policy."""
    if not isinstance(dtype, dict):
        return dtype
    return dtype["config"].get("name") or dtype["class_name"]


def is_quantized(options: dict[str, Any]) -> bool:
    return policy_of(options.get("dtype")) not in PLAIN_POLICIES


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments, with each item of one type changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: mapped(item, kind, change) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped((value.start, value.stop, value.step), kind, change))
    return tuple(mapped(item, kind, change) for item in value) if isinstance(value, tuple | list) else value


def found_in(value: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(value, kind, found.append)
    return found


def parse(entry: dict[str, Any], depth: int = 0, trains: bool = True) -> Layer:
    """The layer or model that an entry with a `class_name` and a `config` describes."""
    if depth > DEEPEST:
        raise ModelError(f"its layers are nested more than {DEEPEST} deep.")
    class_name, config = entry["class_name"].rpartition(">")[2], entry["config"]
    # Before Keras 2.2.3, a Sequential was only a list.
    options: dict[str, Any] = {"layers": config} if isinstance(config, list) else dict(config)
    kind = _kind(entry, class_name, options)
    name = options.pop("name", None) or entry.get("name") or snake_case(class_name)
    if class_name == "TensorFlowOpLayer":  # its configuration leaves out a prefix
        name = f"tf_op_layer_{name}"
    if not isinstance(name, str):
        raise ModelError(f"a layer is named {name!r}.")
    trains = bool(options.pop("trainable", True)) and trains
    layer = Layer(kind, class_name, name, trains, {}, shared_id=entry.get("shared_object_id"))
    layer.inner = [parse(inner, depth + 1, trains) for inner in _inner_entries(kind, options)]
    if class_name == "Lambda":  # its code is never looked at
        options = dict(options.get("arguments") or {})
    elif class_name in OP_LAMBDAS:
        del options["function"]
    layer.options = {key: _decoded(value) for key, value in options.items()}
    layer.calls = [_call(node) for node in entry.get("inbound_nodes", ())]
    layer.built_for = _decoded((entry.get("build_config") or {}).get("input_shape"))
    return layer


def _kind(entry: dict[str, Any], class_name: str, options: dict[str, Any]) -> str:
    module = entry.get("module") or "keras"
    if class_name in MODELS or {"layers", "input_layers", "output_layers"} <= options.keys():
        return "Sequential" if class_name == "Sequential" else "Functional"
    if class_name == "Lambda":
        return f"Lambda:{options['name']}"
    if class_name in OP_LAMBDAS:
        return f"tf.{options['function']}"
    if entry["class_name"] == "Custom>CustomScaleLayer":  # as Keras 2 registers a layer of its own InceptionResNetV2
        return class_name
    if ">" in entry["class_name"] or module.split(".")[0] not in ("keras", "tf_keras", "tensorflow"):
        return f"Custom>{class_name}"
    # An .h5 file has no modules, but there only a layer says whether it trains.
    is_call = any(isinstance(node, dict) for node in entry.get("inbound_nodes", ()))
    is_op = ".ops" in module or (is_call and "module" not in entry and "trainable" not in options)
    return f"ops.{class_name}" if is_op and not class_name.startswith(SILENT_ON_TRAINING) else class_name


def _inner_entries(kind: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    if kind in MODELS:
        return list(options.pop("layers"))
    if kind == "TimeDistributed":
        return [options.pop("layer")]
    if kind == "RNN":
        cell = options.pop("cell")
        options.pop("cells", None)  # TF.js repeats them here
        return list(cell["config"]["cells"]) if cell["class_name"] == "StackedRNNCells" else [cell]
    if kind == "Bidirectional":
        forward = options.pop("layer")
        backward = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
        return [forward, options.pop("backward_layer", None) or forward | {"config": backward}]
    return []


def _decoded(value: Any) -> Any:
    """JSON with tuples for lists, and with the objects that Keras encodes in it."""
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    if decode := _DECODERS.get(str(value.get("class_name"))):
        return decode(value.get("config", value.get("items")))
    return {key: _decoded(item) for key, item in value.items()}


def _array(config: dict[str, Any]) -> np.ndarray:
    if config["dtype"] not in np.sctypeDict or np.dtype(config["dtype"]).kind not in "biuf":
        raise UnsupportedError(f"it holds a constant of the type {config['dtype']}.")
    return np.array(config["value"], config["dtype"])


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "__keras_tensor__": lambda config: Link(*config["keras_history"]),
    "__tuple__": _decoded,
    "TensorShape": _decoded,
    "__numpy__": _array,
    "__tensor__": _array,
    "__slice__": lambda config: slice(*(_decoded(config[part]) for part in ("start", "stop", "step"))),
    "__ellipsis__": lambda config: ...,
    "function": lambda config: config if isinstance(config, str) else "function",
    "__lambda__": lambda config: "lambda",
}


def linked(value: Any) -> Any:
    """Decoded JSON in which each (layer, call, output) has become a Link."""
    if isinstance(value, dict):
        return {key: linked(item) for key, item in value.items()}
    if not isinstance(value, tuple):
        return value
    if _is_link(value):
        return value[2] if value[0] == NO_TENSOR else Link(*value[:3])
    return tuple(map(linked, value))


def _is_link(value: tuple[Any, ...]) -> bool:
    return len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _call(node: Any) -> Call:
    node = _decoded(node)
    if isinstance(node, dict) and "args" in node:
        return Call(tuple(node["args"]), dict(node.get("kwargs", {})))
    # Keras 2 writes the first argument alone, and the others by keyword after each of its tensors.
    first, argument = node, linked(node)
    while not (isinstance(first, tuple) and _is_link(first)):
        first = next(iter(first.values())) if isinstance(first, dict) else tuple.__getitem__(first, 0)
    if first is not node and isinstance(argument, tuple) and len(argument) == 1:
        argument = argument[0]
    return Call((argument,), dict(linked(first[3])) if first[3:] else {})


def snake_case(class_name: str) -> str:
    """As Keras spells a class in the names that it makes: Conv2DTranspose is conv2d_transpose, and PReLU p_re_lu."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()
