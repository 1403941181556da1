"""Reads a Keras `.h5` file: the configuration is an attribute, and each outermost layer lists its weights in order."""

import json

import h5py

from secant.base.errors import ModelError
from secant.interop.formats.keras.config import Layer, Writer, parse, reading
from secant.interop.formats.keras.graph import source_graph
from secant.interop.formats.keras.hdf5 import Contents, opened, texts
from secant.interop.formats.keras.weights import (
    RANDOM_STATES,
    Slot,
    give_known,
    give_named,
    leaves,
    require_all_used,
    slots_of,
)
from secant.interop.graph.source import SourceGraph
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile


def read(file: ModelFile) -> SourceGraph:
    with file.mapped() as data:
        size = len(data)
    with reading(file.label), file.path.open("rb") as stream, opened(stream, size) as contents:
        root = contents.root
        if "model_config" not in root.attrs:
            raise ModelError("it holds no architecture, at most weights. Write it with model.save, not save_weights.")
        version = "".join(texts(root, "keras_version"))
        writer = Writer.of(version)
        model = parse(json.loads("".join(texts(root, "model_config"))))
        for layer in model.inner:
            _fill(layer, contents)
        stored = [dataset.name for dataset in contents.datasets("model_weights").values()]
        require_all_used([path for path in stored if path not in contents.arrays and not path.endswith(RANDOM_STATES)])
        graph = source_graph(model, writer, file.label, {"keras_version": version})
        return with_template(graph, contents.skeleton(), contents.arrays)


def _weight_names(group: h5py.Group) -> list[str]:
    """A list that is too long for one attribute goes on in weight_names0, weight_names1…"""
    names = texts(group, "weight_names")
    for number in range(len(group.attrs)):
        names += texts(group, f"weight_names{number}")
    return [name for name in names if not name.endswith(RANDOM_STATES)]


def _once_each(wanted: list[tuple[Layer, Slot]]) -> list[tuple[Layer, Slot]]:
    """A layer that two nested models share is stored once, and where the file has no ids its name tells."""
    firsts: dict[tuple[str, str], Layer] = {}
    for layer, _ in wanted:
        layer.weights = firsts.setdefault((layer.class_name, layer.name), layer).weights
    return [(layer, slot) for layer, slot in wanted if firsts[layer.class_name, layer.name] is layer]


def _fill(outer: Layer, contents: Contents) -> None:
    group = contents.find(f"model_weights/{outer.name}")
    names = [] if group is None else _weight_names(group)
    stored = [(name, contents.array(contents.find(name, group), name)) for name in names]
    wanted: list[tuple[Layer, Slot]] = []
    shared: dict[int, Layer] = {}
    for layer, around in leaves(outer):
        if layer.shared_id is not None and shared.setdefault(layer.shared_id, layer) is not layer:
            layer.weights = shared[layer.shared_id].weights
        elif (slots := slots_of(layer)) is not None:
            wanted += [(layer, slot) for slot in slots]
        else:  # how many weights a custom layer has, only their names tell
            is_alone = all(len(holder.inner) == 1 for holder in around)
            own = {name for name, _ in stored if is_alone or layer.name in name.split("/")}
            for name, array in stored:
                if name in own:
                    give_named(layer, name, array)
            stored = [(name, array) for name, array in stored if name not in own]
    if len(wanted) > len(stored):
        wanted = _once_each(wanted)
    if len(wanted) != len(stored):
        raise ModelError(
            f"the layer {outer.name!r} ({outer.class_name}) needs {len(wanted)} weights, but {len(stored)} are stored. "
            f"If its class is not Keras's own, supply it with sc.extend.importer_op(..., format='keras', replace=True)."
        )
    wanted.sort(key=lambda pair: not (pair[0].trains and pair[1].trains))  # what trains is stored first
    for (layer, slot), (_, array) in zip(wanted, stored):
        give_known(layer, slot, array)
