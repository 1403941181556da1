"""Reads a TensorFlow.js layers model: a Keras configuration in model.json, and weights that are found by name."""

import itertools
import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from secant.base.errors import MissingFileError, ModelError
from secant.interop.formats.keras.config import WRAPPERS, Layer, Writer, is_quantized, parse, reading
from secant.interop.formats.keras.graph import source_graph
from secant.interop.formats.keras.weights import (
    RANDOM_STATES,
    give_known,
    give_named,
    leaves,
    require_all_used,
    slots_of,
)
from secant.interop.formats.tfjs.weights import METADATA, read_weights, skeleton_of
from secant.interop.graph.source import SourceGraph
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile


def read(file: ModelFile) -> SourceGraph:
    with reading(file.label):
        with file.mapped() as data:
            text = data[:]
        document = json.loads(text)
        topology, manifest = document.get("modelTopology", document), document.get("weightsManifest", [])
        model = parse(topology.get("model_config", topology))
        weights = read_weights(manifest, file)
        entries = [entry for group in manifest for entry in group["weights"] if entry.get("group") != "optimizer"]
        _fill(model, {entry["name"]: weights[entry["name"]] for entry in entries})
        beside, labels = _teachable_machine(file)
        metadata = {key: document[key] for key in ("generatedBy", "convertedBy") if document.get(key)}
        metadata |= (document.get("userDefinedMetadata") or {}) | labels
        graph = source_graph(model, Writer.of(topology.get("keras_version"), is_tfjs=True), file.label, metadata)
        return with_template(graph, skeleton_of(file, text, manifest, beside), weights)


def _teachable_machine(file: ModelFile) -> tuple[bytes | None, dict[str, Any]]:
    """The metadata.json beside the model, and what it says. An audio project calls its labels wordLabels."""
    try:
        metadata = json.loads(text := file.beside(METADATA).read_bytes())
    except MissingFileError:
        return None, {}
    except ValueError as error:
        raise ModelError(f"the {METADATA} beside it is damaged ({error}).") from error
    if not isinstance(metadata, dict):
        return None, {}
    return text, ({"labels": metadata["wordLabels"]} if "wordLabels" in metadata else {}) | metadata


def _fill(model: Layer, stored: dict[str, np.ndarray]) -> None:
    """Writers differ in the scopes that they put around a layer's name and after it, so the closest name is taken."""
    mentioning = defaultdict(list)
    for name in stored:
        for step in set(name.split("/")[:-1]):
            mentioning[step].append(name)
    taken: set[str] = set()
    for layer, around in leaves(model):
        owners = [layer, *(holder for holder in reversed(around) if holder.kind in WRAPPERS)]
        names = list(dict.fromkeys(name for owner in owners for name in mentioning[owner.name.split("/")[-1]]))
        if (slots := slots_of(layer)) is None:
            taken.update(names)
            for name in names:
                give_named(layer, name, stored[name])
        for slot in slots or ():
            *part, role = slot.role.split("/")
            # Keras 3 calls a depthwise kernel "kernel", and TF.js numbers a name that it has seen.
            ending = re.compile(rf".*/({role}|{role.removeprefix('depthwise_')})(_\d+)?(:0)?")
            fitting = [name for name in names if ending.fullmatch(name) and set(part) <= set(name.split("/"))]
            if not fitting:
                raise ModelError(f"its weightsManifest lacks the weight '{layer.name}/{slot.role}'.")
            name = max(fitting, key=lambda name: (_closeness(name, layer, around), name not in taken))
            taken.add(name)
            give_known(layer, slot, stored[name])
        taken.update(names if is_quantized(layer.options) else ())  # it is refused by name
    require_all_used([name for name in stored if name not in taken and not name.endswith(RANDOM_STATES)])


def _closeness(name: str, layer: Layer, around: tuple[Layer, ...]) -> int:
    steps, chain = name.split("/"), (*around, layer)
    score = sum(holder.name.split("/")[-1] in steps for holder in chain)
    for holder, inner in itertools.pairwise(chain):
        if holder.kind == "Bidirectional":
            side = "forward" if inner is holder.inner[0] else "backward"
            score += 2 * any(step.startswith(side) for step in steps)
    return score
