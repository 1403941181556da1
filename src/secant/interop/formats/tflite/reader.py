"""From a .tflite file, or one in a bundle, to a source graph."""

from dataclasses import replace
from typing import Any

from secant.base.errors import ArgumentError, ModelError, SecantError
from secant.interop.common.signatures import chosen_signature
from secant.interop.formats.record import LoadOptions
from secant.interop.formats.tflite import bundle
from secant.interop.formats.tflite.conversion import Conversion
from secant.interop.formats.tflite.metadata import Metadata
from secant.interop.formats.tflite.records import ModelRecord, Signature, item_at
from secant.interop.formats.tflite.skeleton import skeleton_of
from secant.interop.graph.source import SourceGraph
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile
from secant.interop.io.flatbuffer import DAMAGE, Content


def read(file: ModelFile, options: LoadOptions) -> SourceGraph:
    with file.mapped() as data:
        if not bundle.is_bundle(data[:16]):
            if options.member is not None:
                raise ArgumentError(f"load: {file.label} is one model and no bundle, so leave member= out.")
            return _read(data, file.path.name, file.label, options.signature, None)
        path, model, rest = bundle.opened(data[:], options.member, file.label)
    graph = _read(model, f"{file.path.name}/{path}", f"{path} in {file.label}", options.signature, rest)
    return replace(graph, metadata=graph.metadata | {"member": path})


def _read(data: Any, name: str, label: str, wanted: str | None, rest: bundle.Bundle | None) -> SourceGraph:
    try:
        model = ModelRecord(Content(data))
        has_signature = model.signatures or wanted is not None
        key = chosen_signature(list(model.signatures), wanted, label) if has_signature else None
        signature = _in_order(model, key)
        conversion = Conversion(model, name)
        graph = _described(conversion.graph(*signature), model, signature)
        graph.metadata.update({"signature": key, "signatures": list(model.signatures)} if has_signature else {})
        return with_template(graph, skeleton_of(model, conversion.constants, rest), conversion.constants.arrays)
    except DAMAGE as error:
        if isinstance(error, SecantError):
            raise
        raise ModelError(f"{label} is cut off or damaged, or is no TensorFlow Lite model: {error!s:.300}.") from error


def _in_order(model: ModelRecord, key: str | None) -> Signature:
    """The signature, with its inputs and outputs in their subgraph's order. Without one, tensors go by their names."""
    index, *named = model.signatures[key] if key is not None else Signature(0, {}, {})
    subgraph = model.subgraph(index)

    def ordered(names: dict[str, int], tensors: tuple[int, ...], role: str) -> dict[str, int]:
        found, listed = dict(names), set(names.values())
        for position, tensor in enumerate(tensors):
            if tensor not in listed and (key is None or role == "input"):
                name = item_at(subgraph.tensors, tensor, "tensor").name or role
                found[f"{name}_{position}" if name in found else name] = tensor
                listed.add(tensor)
        positions = {tensor: position for position, tensor in enumerate(tensors)}
        return dict(sorted(found.items(), key=lambda item: positions.get(item[1], len(tensors))))

    return Signature(index, ordered(named[0], subgraph.inputs, "input"), ordered(named[1], subgraph.outputs, "output"))


def _described(graph: SourceGraph, model: ModelRecord, signature: Signature) -> SourceGraph:
    metadata = Metadata(model)
    entries = metadata.entries()
    if signature.subgraph:
        return replace(graph, metadata=entries)

    def by_name(found: dict[int, Any], names: tuple[str, ...], tensors: dict[str, int]) -> dict[str, Any]:
        return {name: found[tensor] for name, tensor in zip(names, tensors.values()) if tensor in found}

    if normalizations := by_name(metadata.normalizations(), graph.inputs, signature.inputs):
        entries["normalization"] = normalizations
    return replace(graph, metadata=entries, labels=by_name(metadata.labels(), graph.outputs, signature.outputs))
