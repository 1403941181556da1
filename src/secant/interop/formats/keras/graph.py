"""From a tree of layers to a source graph. Nested models and wrappers are unfolded, and masks become values."""

import inspect
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.formats.keras.config import (
    MODELS,
    Call,
    Layer,
    Link,
    Writer,
    found_in,
    is_quantized,
    linked,
    mapped,
    policy_of,
)
from secant.interop.formats.keras.dialect import DIALECT, LINEAR
from secant.interop.formats.keras.ops import masks
from secant.interop.formats.keras.ops.common import Place, is_training_option
from secant.interop.formats.keras.ops.lookups import LOOKUPS
from secant.interop.formats.keras.ops.recurrent import STATE_COUNTS
from secant.interop.formats.keras.ordering import depths
from secant.interop.formats.keras.weights import SLOTS, is_built_in, op_of
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.transforms.spec import Spec

MOST_NODES = 500_000
LARGEST_STATE = 1 << 26  # numbers in one state of a stateful layer
OPTIONAL_TENSORS = ("mask", "key", "query_mask", "value_mask", "key_mask", "attention_mask", "distributed_input")
FLOAT_POLICIES = {dtype.name: dtype.name for dtype in dtypes.FLOATS}
FLOAT_POLICIES |= dict.fromkeys(["mixed_float16", "mixed_bfloat16"], "float32")
NEVER_CASTING = (
    "Embedding",
    "CategoryEncoding",
    "Discretization",
    "Hashing",
    "TensorFlowOpLayer",
    "TimeDistributed",
    *LOOKUPS,
    *MODELS,
)


@dataclass(frozen=True)
class Value:
    """The name of a tensor in the graph, and that of the mask that travels with it."""

    name: str
    mask: str = ""


def source_graph(model: Layer, writer: Writer, label: str, metadata: dict[str, Any]) -> SourceGraph:
    if model.kind not in MODELS:
        raise UnsupportedError(
            f"it is a {model.class_name}, a subclassed model whose layers only its Python code connects. "
            "Export it as a SavedModel or to ONNX."
        )
    inputs = _inputs(model)
    batch = next((spec.shape[0] for spec in inputs.values() if spec.shape), None)
    builder = _Builder(writer, batch, casts=not writer.is_tfjs and len(_float_types(model)) > 1)
    outputs = builder.model(model, "", "", [Value(name) for name in inputs])
    graph = SourceGraph(
        dialect=DIALECT,
        file=label,
        inputs=tuple(inputs),
        outputs=tuple(dict.fromkeys(value.name for value in outputs)),
        nodes=tuple(builder.nodes),
        constants=builder.constants,
        declared=inputs,
        metadata=dict(metadata),
        trainable=builder.trainable,
    )
    return graph.in_order()


def _ends(model: Layer, which: str) -> list[Link]:
    return found_in(_by_key(linked(model.options[which])), Link)


def _by_key(value: Any) -> Any:
    """Keras numbers the tensors of a dict in the order of their keys, but may write them in another."""
    if isinstance(value, dict):
        return tuple(_by_key(value[key]) for key in sorted(value))
    return tuple(map(_by_key, value)) if isinstance(value, tuple) else value


def _inputs(model: Layer) -> dict[str, Spec]:
    if model.kind == "Functional":
        layers = {layer.name: layer for layer in model.inner}
        return {link.layer: _spec(layers[link.layer], link.layer) for link in _ends(model, "input_layers")}
    first = model.inner[0]
    name = first.name if first.kind == "InputLayer" else f"{first.name}_input"  # an old Sequential only implies it
    shape = model.options.get("build_input_shape") or model.built_for
    while first.kind in MODELS:
        first = first.inner[0]
    spec = _spec(first, name, shape)
    if spec.shape and not _is_stateful(model):  # a Sequential notes the size of its first batch, but takes any
        spec = Spec(("batch", *spec.shape[1:]), spec.dtype)
    return {name: spec}


def _is_stateful(layer: Layer) -> bool:
    return bool(layer.options.get("stateful")) or any(map(_is_stateful, layer.inner))


def _spec(layer: Layer, name: str, otherwise: Any = None) -> Spec:
    options = layer.options
    shape = options.get("batch_shape") or options.get("batch_input_shape") or otherwise
    if options.get("ragged"):
        raise UnsupportedError(f"its input {name!r} is ragged.")
    if shape is not None:
        shape = [(f"{name}_{axis}" if axis else "batch") if size is None else size for axis, size in enumerate(shape)]
    kind = policy_of(options.get("dtype")) or "float32"
    if kind == "string":
        return Spec(shape, str)
    return Spec(shape, dtypes.float32 if kind.startswith("mixed_") else kind)


def _float_type(policy: Any) -> str | None:
    """The float dtype that a layer with this policy computes in. For mixed precision, that of its weights."""
    return FLOAT_POLICIES.get(policy) if isinstance(policy, str) else None


def _float_types(layer: Layer) -> set[str]:
    """Those that a layer, the layers in it or their calls name. Where there is one, no input needs a cast."""
    named = map(_float_type, found_in((layer.options, layer.calls), str))
    return set(filter(None, named)).union(*map(_float_types, layer.inner))


class _Builder:
    """`name` is what the values of one call are named after, and `home` what the layer's weights are."""

    def __init__(self, writer: Writer, batch: Any, casts: bool) -> None:
        self.writer, self.batch, self._casts = writer, batch, casts
        self.nodes: list[SourceNode] = []
        self.constants: dict[str, np.ndarray] = {}
        self.trainable: dict[str, bool] = {}
        self._unmasked: set[str] = set()  # values whose mask a layer has taken away
        self._training: bool | None = None  # what the innermost call that says so passes as training=
        self._sequences = ""  # the input of the outermost TimeDistributed around this layer
        self._stored: dict[int, str] = {}  # one stored array is one weight, whichever layers hold it

    def add(self, op: str, name: str, inputs: list[str], count: int = 1, /, **attributes: Any) -> list[str]:
        if len(self.nodes) + count > MOST_NODES:
            raise ModelError(f"it unfolds to more than {MOST_NODES:,} values.")
        outputs = [f"{name}:{number}" if number else name for number in range(count)]
        self.nodes.append(SourceNode(name, op, self.writer.version[0], tuple(inputs), tuple(outputs), attributes))
        return outputs

    def renamed(self, name: str, values: list[Value]) -> list[Value]:
        names = [f"{name}:{number}" if number else name for number in range(len(values))]
        return [Value(self.add("Identity", new, [value.name])[0], value.mask) for new, value in zip(names, values)]

    def weight(self, name: str, array: np.ndarray, trains: bool) -> str:
        name = self._stored.setdefault(id(array), name)
        self.constants[name], self.trainable[name] = array, trains
        return name

    def model(self, model: Layer, scope: str, home: str, inputs: list[Value]) -> list[Value]:
        if model.kind == "Functional":
            return self._functional(model, scope, home, inputs)
        for layer in model.inner:
            if layer.kind != "InputLayer":
                call = Call((inputs[0] if len(inputs) == 1 else tuple(inputs),), {})
                inputs = self.layer(layer, scope + layer.name, home + layer.name, call)
            elif scope:
                inputs = self.renamed(scope + layer.name, inputs)
        return inputs

    def _functional(self, model: Layer, scope: str, home: str, inputs: list[Value]) -> list[Value]:
        starts, ends = _ends(model, "input_layers"), _ends(model, "output_layers")
        if len(starts) != len(inputs):
            raise ModelError(f"the model {model.name!r} has {len(starts)} inputs, but is given {len(inputs)}.")
        numbers, counts = defaultdict(set), defaultdict[str, int](lambda: 1)
        for link in found_in([ends, [layer.calls for layer in model.inner]], Link):
            numbers[link.layer].add(link.call)
            counts[link.layer] = max(counts[link.layer], link.output + 1)
        # Writers number a layer's calls from 0 or from 1, but always in order.
        positions = {}
        for layer in model.inner:
            used = sorted(numbers[layer.name])
            for position, number in enumerate(used):
                is_whole = len(used) == len(layer.calls)
                positions[layer.name, number] = 0 if len(layer.calls) <= 1 else position if is_whole else number

        def call_of(link: Link) -> tuple[str, int]:
            if (link.layer, link.call) not in positions:
                raise ModelError(f"it refers to a layer {link.layer!r} that it does not have.")
            return link.layer, positions[link.layer, link.call]

        done = {
            (link.layer, 0): self.renamed(scope + link.layer, [value]) if scope else [value]
            for link, value in zip(starts, inputs)
        }
        pending = deque((layer, number) for layer in model.inner for number in range(len(layer.calls)))
        if any(layer.calls[1:] and _is_stateful(layer) for layer in model.inner):
            links = {(layer.name, number): found_in(layer.calls[number], Link) for layer, number in pending}
            found = depths(list(map(call_of, ends)), lambda call: map(call_of, links.get(call, ())))
            ranks = {call: (-depth, place) for place, (call, depth) in enumerate(found.items())}
            pending = deque(sorted(pending, key=lambda item: ranks.get((item[0].name, item[1]), (1, 0))))
        waiting = defaultdict(list)
        while pending:
            layer, number = pending.popleft()
            if missing := [call_of(link) for link in found_in(layer.calls[number], Link) if call_of(link) not in done]:
                waiting[missing[-1]].append((layer, number))
                continue
            call = Call(*mapped(layer.calls[number], Link, lambda link: done[call_of(link)][link.output]))
            name = scope + layer.name + (f"@{number}" if number else "")
            done[layer.name, number] = self.layer(layer, name, home + layer.name, call, counts[layer.name])
            pending.extendleft(reversed(waiting.pop((layer.name, number), [])))
        if waiting:
            raise ModelError(f"it has a cycle, or lacks a call, at the layer {next(iter(waiting))[0]!r}.")
        return [done[call_of(link)][link.output] for link in ends]

    def layer(self, layer: Layer, name: str, home: str, call: Call, count: int = 1) -> list[Value]:
        # Keras 3 also writes training=False for a layer that was given nothing but has that default, as Dropout has.
        is_meant = self.writer.version < (3, 0) or layer.kind in (*MODELS, "BatchNormalization")
        given, around = call.keywords.get("training"), self._training
        if layer.kind == "BatchNormalization" and not layer.trains:
            self._training = False
        elif given in (False, True) and (not self.writer.is_tfjs if given else is_meant):  # TF.js ignores True
            self._training = bool(given)
        results = self._unfolded(layer, name, home, call, count)
        self._training = around
        return results

    def _unfolded(self, layer: Layer, name: str, home: str, call: Call, count: int) -> list[Value]:
        call = Call(*mapped(call, Value, lambda x: Value(x.name) if x.name in self._unmasked else x))
        if "mask" in call.keywords and self.writer.version < (3, 0):  # even None takes the place of the inputs' masks
            call = Call(mapped(call.positional, Value, lambda x: Value(x.name)), call.keywords)
        if masks.consumes(layer.kind, self.writer):
            self._unmasked.update(x.name for x in found_in(call, Value))
        if self._casts:
            call = self._autocast(layer, name, call)
        if layer.kind in MODELS:
            return self.renamed(name, self.model(layer, f"{name}/", f"{home}/", _model_inputs(layer, call)))
        if layer.kind == "TimeDistributed":
            return self._time_distributed(layer, name, home, call)
        if layer.kind in ("Bidirectional", "RNN") or (layer.kind in STATE_COUNTS and is_built_in(op_of(layer.kind)[1])):
            x, *states = found_in([call.positional, call.keywords.get("initial_state")], Value)
            # Keras 3 passes a mask on its own only to a layer that is given no other tensor.
            mask = _given_mask(call) or ("" if states and self.writer.version >= (3, 0) else x.mask)
            x = replace(x, mask=mask or x.mask)
            return self._recurrent(layer, name, home, x, mask, [state.name for state in states])
        return self._plain(layer, name, home, call, count)

    def _autocast(self, layer: Layer, name: str, call: Call) -> Call:
        """A layer casts its float inputs to its own dtype."""
        dtype = _float_type(policy_of(layer.options.get("dtype")))
        if not dtype or layer.kind in NEVER_CASTING or layer.kind.startswith(("ops.", "tf.", "Lambda:")):
            return call
        cast = {x.name: "" for x in found_in(call.positional, Value)}
        for number, given in enumerate(cast):
            (cast[given],) = self.add("autocast", f"{name}/input_{number}", [given], dtype=dtype)
        return Call(mapped(call.positional, Value, lambda x: Value(cast[x.name], x.mask)), call.keywords)

    def _weights(self, layer: Layer, home: str) -> list[str]:
        return [self.weight(f"{home}/{role}", *weight) for role, weight in layer.weights.items()]

    def _attributes(self, kind: str, options: dict[str, Any]) -> dict[str, Any]:
        """The options that matter when a layer runs, and those that its function asks for."""
        op = op_of(kind)[1]
        asked = inspect.signature(getattr(op.function, "operation", op.function)).parameters if op else {}
        attributes = {
            key: value for key, value in options.items() if key in asked or not is_training_option(key, value)
        }
        policy = policy_of(options.get("dtype"))
        if is_quantized(options):
            attributes["quantization"] = policy
        if "dtype" in attributes:
            attributes["dtype"] = policy
        for key in ("activation", "recurrent_activation"):
            if attributes.get(key) == "hard_sigmoid" and self.writer.version < (3, 0) and is_built_in(op):
                attributes[key] = "keras2_hard_sigmoid"
        if op and op.learns:
            attributes["training"] = self._training
        return attributes | ({"writer": self.writer} if "writer" in asked else {})

    def _plain(self, layer: Layer, name: str, home: str, call: Call, count: int) -> list[Value]:
        kind, op = op_of(layer.kind)
        if op and hasattr(op.function, "operation"):
            return self._operation(layer, name, call, count)
        tensors = found_in(call.positional, Value)
        named = {key: value for key, value in call.keywords.items() if found_in(value, Value)}
        plain = {key: value for key, value in call.keywords.items() if key not in named and value is not None}
        plain = {key: value for key, value in plain.items() if key != "mask"}
        attributes = self._attributes(layer.kind, layer.options | plain)
        if op and not is_built_in(op):  # a user's function is given the constants among the arguments too
            tensors = [self._tensor(x, f"{name}/argument_{n}") for n, x in enumerate(_flat(call.positional))]
        slots = _positional_names(op.function) if op else []
        named.pop("mask", None)
        by_name = dict(zip(slots, tensors)) | {key: found_in(value, Value)[0] for key, value in named.items()}
        if "key" in slots[2:3] and len(tensors) > 2:  # an attention's optional third tensor
            named["key"] = tensors.pop(2)
        tensors += [value for key in named if key not in slots for value in found_in(named[key], Value)]
        if not tensors and not by_name:
            raise ModelError(f"the layer {name!r} has no input.")
        first = [*tensors, *by_name.values()][0]
        optional = {f"{key}_mask": value.mask for key, value in by_name.items()}
        optional["mask"] = _given_mask(call) or first.mask
        if self._sequences and self.writer.version >= (3, 0):  # Keras 3 calls the layer once for each step
            optional["distributed_input"] = self._sequences
        if isinstance(pair := call.keywords.get("mask"), tuple):
            optional |= {key: mask.name if mask else "" for key, mask in zip(("query_mask", "value_mask"), pair)}
        optional |= {key: by_name[key].name for key in named if key in slots}
        rest = deque([*(value.name for value in tensors), *self._weights(layer, home)])
        inputs = [
            optional.get(slot, "") if slot in OPTIONAL_TENSORS or slot in named else rest.popleft() if rest else ""
            for slot in slots
        ]
        inputs += rest
        if kind in masks.SKIPPING and self.writer.version >= (3, 0) and any(value.mask for value in tensors):
            kind, inputs, attributes = "masks.Skip", _with_masks(tensors), attributes | {"kind": kind}
        if is_built_in(op) and "activation" in attributes and (kind in SLOTS or kind == "Activation"):
            activation = attributes.pop("activation")
            linear = self.add("Identity" if kind == "Activation" else kind, name + LINEAR, inputs, **attributes)
            outputs = self._activation(activation, name, linear)
        else:
            outputs = self.add(kind, name, inputs, count, **attributes)
        first = replace(first, mask=optional.get("query_mask") or optional["mask"])
        mask = self._mask(layer, name, [first, *tensors[1:]])
        return [Value(output, "" if number else mask) for number, output in enumerate(outputs)]

    def _tensor(self, argument: Any, name: str) -> Value:
        if isinstance(argument, Value):
            return argument
        array = np.asarray(argument, np.float32 if isinstance(argument, float) else None)
        if array.dtype.kind not in "biuf":
            raise UnsupportedError(f"{name} is {argument!r}, which is no tensor.")
        self.constants[name] = array
        if array.dtype.kind == "f" and array.ndim:  # it is part of the configuration, so training it could not be saved
            self.trainable[name] = False
        return Value(name)

    def _activation(self, activation: Any, name: str, inputs: list[str]) -> list[str]:
        if isinstance(activation, dict):  # a layer, such as LeakyReLU(0.1)
            kind = activation["class_name"]
            return self.add(kind, name, inputs, **self._attributes(kind, activation["config"]))
        return self.add(f"activations.{(activation or 'linear').rpartition('>')[2]}", name, inputs)

    def _operation(self, layer: Layer, name: str, call: Call, count: int) -> list[Value]:
        """Add a node for a Keras op. Its arguments become an attribute, with a placeholder for each tensor."""
        kind, op = op_of(layer.kind)
        assert op is not None
        known = inspect.signature(op.function.operation).parameters  # type: ignore[attr-defined]
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
        options = {key: value for key, value in layer.options.items() if key != "dtype" or kind.startswith("ops.")}
        keywords = self._attributes(kind, options | call.keywords)
        unknown = {key: keywords.pop(key) for key in list(keywords) if key not in known and not takes_any}
        tensors = list(dict.fromkeys(value.name for value in found_in((call.positional, keywords), Value)))
        arguments = mapped((call.positional, keywords), Value, lambda value: Place(tensors.index(value.name)))
        return [Value(output) for output in self.add(kind, name, tensors, count, arguments=arguments, **unknown)]

    def _mask(self, layer: Layer, name: str, tensors: list[Value]) -> str:
        """The mask of a layer's result."""
        x, options, op = tensors[0], layer.options, op_of(layer.kind)[1]
        if layer.kind == "Masking":
            return self.add("masks.Masking", f"{name}/mask", [x.name], mask_value=options.get("mask_value", 0))[0]
        if layer.kind == "Embedding" and options.get("mask_zero"):
            return self.add("masks.Embedding", f"{name}/mask", [x.name])[0]
        if layer.kind in masks.MERGING and masks.survives([bool(x.mask) for x in tensors], layer.kind, self.writer):
            inputs = _with_masks(tensors)
            axis = options.get("axis", -1)
            return self.add("masks.Merge", f"{name}/mask", inputs, kind=layer.kind, axis=axis, writer=self.writer)[0]
        keeps = masks.keeps(layer.kind, self.writer) or (op and getattr(op.function, "supports_masking", False))
        return x.mask if keeps else ""

    def _onward(self, mask: str) -> str:
        return mask if self.writer.version < masks.RECURRENT_LAYERS_END_MASKS else ""

    def _time_distributed(self, layer: Layer, name: str, home: str, call: Call) -> list[Value]:
        """Time is folded into the batch for the inner layer, and out of it again."""
        tensors, inner = found_in(call.positional, Value), layer.inner[0]
        mask = _given_mask(call) or tensors[0].mask
        folded = [
            Value(*self.add("TimeDistributed.fold", f"{name}/steps_{n}", [x.name])) for n, x in enumerate(tensors)
        ]
        if mask:
            folded[0] = Value(folded[0].name, *self.add("TimeDistributed.fold", f"{name}/steps_mask", [mask]))
        inside, before = f"{name}/{inner.name}", len(self.nodes)
        around, self._sequences = self._sequences, self._sequences or tensors[0].name
        (y, *_) = self.layer(inner, inside, f"{home}/{inner.name}" if inner.inner else home, Call((tuple(folded),), {}))
        self._sequences = around
        if any(node.name == inside + LINEAR for node in self.nodes[before:]):
            self.add("TimeDistributed", name + LINEAR, [inside + LINEAR, tensors[0].name])
        if y.mask and self.writer.version < (3, 0):  # Keras 3 hands on the mask that it was given
            (mask,) = self.add("TimeDistributed", f"{name}/mask", [y.mask, tensors[0].name])
        elif mask and self.writer.version < (3, 0):
            (mask,) = self.add("masks.Steps", f"{name}/mask", [mask])
        attributes = self._attributes(layer.kind, layer.options)
        (unfolded,) = self.add("TimeDistributed", name, [y.name, tensors[0].name], **attributes)
        return [Value(unfolded, self._onward(mask))]

    def _recurrent(self, layer: Layer, name: str, home: str, x: Value, mask: str, states: list[str]) -> list[Value]:
        """The layer follows `mask`, and hands on that of x."""
        if layer.kind == "Bidirectional":
            return self._bidirectional(layer, name, home, x, mask, states)
        options, cells = layer.options, layer.inner or [layer]
        y, finals = x.name, []
        # Stacked cells are the same as layers, one after the other, that all walk in one direction.
        for number, cell in enumerate(cells):
            kind, is_last = cell.kind.removesuffix("Cell"), cell is cells[-1]
            part = f"/cell_{number}" if cells[1:] else ""
            count = STATE_COUNTS.get(kind, 1)
            for_next_cell = {} if is_last else {"return_sequences": True}
            attributes = self._attributes(kind, cell.options | options | for_next_cell)
            attributes.pop("return_state", None)
            given, states = states[:count], states[count:]
            kept = self._kept_states(cell, home + part, count) if options.get("stateful") else []
            weights = self._weights(cell, home + part)
            inputs = [y, mask, *(weights + [""] * 3)[:3], *((given or kept) + ["", ""])[:2], *kept]
            op = kind if kind in STATE_COUNTS else f"RNN of {cell.class_name}"
            y, *last = self.add(op, name + part, inputs, 1 + count, **attributes)
            finals += last
            if not is_last and options.get("go_backwards"):
                (y,) = self.add("RNN.reverse", f"{name}{part}/reversed", [y])
        values = [Value(y, self._onward(x.mask) if options.get("return_sequences") else "")]
        values += map(Value, finals if options.get("return_state") else ())
        return self.renamed(name, values) if cells[1:] else values

    def _kept_states(self, cell: Layer, home: str, count: int) -> list[str]:
        units = cell.options.get("units")
        if not (isinstance(self.batch, int) and isinstance(units, int) and self.batch * units <= LARGEST_STATE):
            raise UnsupportedError(f"the stateful layer {home!r} needs a fixed batch size and a state of plain units.")
        dtype = next((array.dtype for array, _ in cell.weights.values()), dtypes.float32)
        return [self.weight(f"{home}/state_{n}", np.zeros((self.batch, units), dtype), False) for n in range(count)]

    def _bidirectional(self, layer: Layer, name: str, home: str, x: Value, mask: str, states: list[str]) -> list[Value]:
        half, sequences = len(states) // 2, layer.inner[0].options.get("return_sequences")
        ends, finals = [], []
        for side, inner, given in zip(("forward", "backward"), layer.inner, (states[:half], states[half:])):
            if self.writer.version >= (2, 3):
                inner = replace(inner, options=inner.options | {"zero_output_for_mask": bool(sequences)})
            part = inner.name if inner.name.startswith(side) else f"{side}_{inner.name}"
            y, *last = self._recurrent(inner, f"{name}/{part}", f"{home}/{part}", x, mask, given)
            ends.append(y.name)
            finals += last
        if sequences:
            (ends[1],) = self.add("RNN.reverse", f"{name}/reversed", [ends[1]])
        attributes = self._attributes(layer.kind, layer.options)
        if attributes.get("merge_mode", "concat") is not None:
            ends = self.add("Bidirectional", f"{name}/merged", ends, **attributes)
        return self.renamed(name, [Value(end, self._onward(x.mask) if sequences else "") for end in ends] + finals)


def _model_inputs(model: Layer, call: Call) -> list[Value]:
    """What a nested model is called with, in the order of its inputs, and with the masks that the call names."""
    given = call.positional[0] if call.positional else call.keywords["inputs"]
    if isinstance(given, dict) and model.kind == "Functional":
        starts = model.options["input_layers"]
        keys = sorted(starts) if isinstance(starts, dict) else [link.layer for link in _ends(model, "input_layers")]
        if given.keys() >= set(keys):
            given = tuple(given[key] for key in keys)
    inputs, named = found_in(_by_key(given), Value), _by_key(call.keywords.get("mask"))
    for number, mask in enumerate((named if isinstance(named, tuple) else (named,))[: len(inputs)]):
        if isinstance(mask, Value):
            inputs[number] = replace(inputs[number], mask=mask.name)
    return inputs


def _with_masks(values: list[Value]) -> list[str]:
    return [name for value in values for name in (value.name, value.mask)]


def _given_mask(call: Call) -> str:
    given = call.keywords.get("mask")
    first = given[0] if isinstance(given, tuple) and given else given
    return first.name if isinstance(first, Value) else ""


def _flat(arguments: tuple[Any, ...]) -> list[Any]:
    return [item for argument in arguments if argument is not None for item in found_in(argument, Value) or [argument]]


def _positional_names(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
