"""From one signature of a SavedModel to a source graph, with its variables and tables as they were saved."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from secant.base.errors import UnsupportedError
from secant.interop.common.signatures import chosen_signature
from secant.interop.formats.tensorflow import schema
from secant.interop.formats.tensorflow.bundle import Bundle
from secant.interop.formats.tensorflow.conversion import PLACEHOLDERS, Conversion, spec_of
from secant.interop.formats.tensorflow.functions import Expander
from secant.interop.formats.tensorflow.graphdef import free_old_placeholders
from secant.interop.formats.tensorflow.nodes import VARIABLES, canonical, maker
from secant.interop.formats.tensorflow.state import State
from secant.interop.formats.tensorflow.tensors import Decoder, dtype_of, encoded, shape_of
from secant.interop.graph import analysis
from secant.interop.graph.source import SourceGraph
from secant.interop.io.files import ModelFile
from secant.tensor import Parameter

INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")  # where TensorFlow 1 names that op
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def read(file: ModelFile, signature: str | None = None) -> SourceGraph:
    with schema.reading(file, "a SavedModel"):
        meta, decoder = _served(schema.parse_file("SavedModel", file)), Decoder()
        free_old_placeholders(meta.graph_def)
        signatures = sorted(name for name in meta.signature_def if not name.startswith("__"))
        chosen = _chosen(signatures, signature, file)
        given, results = meta.signature_def[chosen].inputs, meta.signature_def[chosen].outputs
        inputs, outputs = _values(given, file), _values(results, file)
        bundle = functools.cache(lambda: Bundle(file))  # a model without variables has none
        state = State(meta.graph_def, decoder, _setup(meta), file, _assets(meta), lambda *key: bundle().read(*key))
        expander = Expander(meta.graph_def, decoder)
        fed = {value: _spec(key, given[key], expander) for key, value in inputs.items()}
        conversion = Conversion(expander, decoder, outputs.values(), state.stored, fed)
        graph = conversion.graph(file.path.name, inputs, outputs)
        trains = _trainable(meta, state, bundle)
        variables = [name for name, node in conversion.nodes.items() if node.op in VARIABLES]
        graph = replace(
            graph,
            trainable={graph.aliases.get(f"{name}:0", f"{name}:0"): trains(name) for name in variables},
            metadata={
                "signature": chosen,
                "signatures": signatures,
                "tags": list(meta.meta_info_def.tags),
                "tensorflow_version": meta.meta_info_def.tensorflow_version,
            },
        )
        return _with_fixed_constants(graph) if variables else graph


def _served(model: Any) -> Any:
    """Of several graphs, the one for serving on a CPU."""
    if not model.meta_graphs:
        raise ValueError("it holds no graph")
    return min(model.meta_graphs, key=lambda m: ("serve" not in m.meta_info_def.tags, len(m.meta_info_def.tags)))


def _chosen(signatures: list[str], wanted: str | None, file: ModelFile) -> str:
    if not signatures:
        raise UnsupportedError(f"{file.label} has no signature. Save it again with tf.saved_model.save(signatures=…).")
    return chosen_signature(signatures, wanted, file.label)


def _values(infos: Any, file: ModelFile) -> dict[str, str]:
    if composite := [key for key in sorted(infos) if not infos[key].name]:
        raise UnsupportedError(f"in {file.label}, {composite[0]!r} of the signature is a sparse or ragged tensor.")
    return {key: canonical(infos[key].name) for key in sorted(infos)}


def _spec(key: str, info: Any, expander: Expander) -> Any:
    node = expander.written[maker(info.name)]
    shape = node.attributes.get("shape") if node.op in PLACEHOLDERS else shape_of(info.tensor_shape)
    return spec_of(key, dtype_of(info.dtype), shape)


def _collection(meta: Any, name: str) -> Any:
    return meta.collection_def[name] if name in meta.collection_def else schema.new("Collection")


def _setup(meta: Any) -> list[str]:
    """The nodes that TensorFlow runs when it loads the model, in their order."""
    names = [
        meta.saver_def.restore_op_name,
        *(n for c in INIT_COLLECTIONS for n in _collection(meta, c).node_list.value),
    ]
    if INIT_SIGNATURE in meta.signature_def:
        names += [info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
    return [maker(name) for name in names if name]


def _assets(meta: Any) -> dict[str, str]:
    listed = [schema.parse("Asset", item.value) for item in _collection(meta, "saved_model_assets").any_list.value]
    return {maker(asset.tensor_info.name): f"assets/{asset.filename}" for asset in (*listed, *meta.asset_file_def)}


def _trainable(meta: Any, state: State, bundle: Callable[[], Bundle]) -> Callable[[str], bool]:
    """TensorFlow 1 lists the variables that train. TensorFlow 2 marks objects, which the checkpoint links to keys."""
    listed = _collection(meta, "trainable_variables").bytes_list.value
    names, keys = {maker(schema.parse("Named", variable).name) for variable in listed}, set()
    if meta.object_graph_def.nodes and state.keys and OBJECT_GRAPH in bundle():
        content: Any = bundle().read(OBJECT_GRAPH)
        tracked = schema.parse("TrackedObjects", encoded(content.item()))
        pairs = zip(meta.object_graph_def.nodes, tracked.nodes)
        keys = {part.checkpoint_key for saved, own in pairs if saved.variable.trainable for part in own.attributes}
    return lambda name: name in names or state.keys.get(name) in keys


def _with_fixed_constants(graph: SourceGraph) -> SourceGraph:
    """Where there are variables, a constant does not train, however much it looks like a weight."""
    guessed = [name for name, kind in analysis.weight_kinds(graph)[graph].items() if kind is Parameter]
    return replace(graph, trainable=dict.fromkeys(guessed, False) | graph.trainable)
