"""`secant inspect`. It reads the source graph, so it has something to tell of a model that cannot be loaded too."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from secant.base.errors import UnsupportedError
from secant.cli import language_models, terminal
from secant.cli.arrays import check_target
from secant.cli.graph_image import draw
from secant.cli.models import no_graph
from secant.cli.terminal import Report, described, print_section, type_text
from secant.interop.formats.record import LoadOptions
from secant.interop.graph import analysis
from secant.interop.graph.softmax_outputs import logits_of_outputs
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.loading import read
from secant.interop.runtime.shape_inference import infer_specs
from secant.language.decoder import Decoder
from secant.nn.provenance import Reason, labelled
from secant.transforms.spec import Spec

LARGEST_SHOWN = 10  # weights
LONGEST_METADATA = 200  # characters of an entry, as text


def inspect(path: str, signature: str | None, with_values: bool, picture: Path | None) -> Report:
    if picture:
        check_target(picture, (".svg",))
    with terminal.working("Reading"):
        format, whole = read(path, LoadOptions(signature=signature))
        if not isinstance(whole, SourceGraph):
            if with_values or picture or not isinstance(whole, Decoder):
                raise no_graph(path)
            return {"model": path, "format": format.name} | language_models.described(whole)
        graph = whole.between(whole.inputs, whole.outputs)  # as sc.load takes it
        unsupported, supported = _unsupported(graph), _supported_part(graph)
    specs = graph.declared
    if with_values or picture or not specs.keys() >= set(graph.outputs):
        with terminal.working("Working out shapes"):
            specs = infer_specs(supported) | graph.declared
    if picture:
        with terminal.working("Drawing"):
            draw(graph, specs).save(picture)
    weights = list(_weights(graph))
    report = {
        "model": path,
        "format": format.name,
        "inputs": {name: described(specs.get(name)) for name in graph.inputs},
        "outputs": {name: described(specs.get(name)) for name in graph.outputs},
        "logits": logits_of_outputs(supported),
        "parameters": sum(weight["size"] for weight in weights if weight["trains"]),
        "weight_bytes": sum(weight["bytes"] for weight in weights),
        "weights": weights,
        "ops": dict(Counter(node.op for node in graph.all_nodes()).most_common()),
        "unsupported": unsupported,
        "metadata": graph.metadata,
        "picture": picture and str(picture),
    }
    return report | ({"values": {name: described(specs.get(name)) for name in graph.names}} if with_values else {})


def _unsupported(graph: SourceGraph) -> list[str]:
    try:
        analysis.require_supported(graph)
    except UnsupportedError as error:
        return [line.strip() for line in str(error).split("\n") if line.startswith("  ")]  # the indented list
    return []


def _supported_part(graph: SourceGraph) -> SourceGraph:
    table = graph.dialect.op_table()

    def is_supported(node: SourceNode) -> bool:
        nodes = [node, *(inner for subgraph in node.subgraphs for inner in subgraph.all_nodes())]
        return all((op := table.find(each)) and not op.lacks(each) for each in nodes)

    return replace(graph, nodes=tuple(filter(is_supported, graph.nodes)))


def _weights(graph: SourceGraph) -> Iterator[Report]:
    for part, reasons in analysis.weight_reasons(graph).items():
        for name, reason in reasons.items():
            array: np.ndarray = part.constants[name]
            trains = reason.makes_parameter and reason is not Reason.FROZEN
            paths = part.provenance[name].paths if name in part.provenance else ()
            names = {"name": name, "paths": list(paths)}
            counts = {"size": array.size, "bytes": array.nbytes, "trains": trains, "why": reason.value}
            yield names | described(Spec(array.shape, array.dtype)) | counts


def _role(weight: Report) -> str:
    return f"{'trains' if weight['trains'] else 'does not train'} ({weight['why']})"


def _typed(entries: Mapping[str, Report]) -> list[tuple[str, str]]:
    return [(name, type_text(entry)) for name, entry in entries.items()]


def _shortened(value: Any) -> str:
    text = str(value)
    return text if len(text) <= LONGEST_METADATA else f"{text[:LONGEST_METADATA]}... (--json has all of it)"


def show(report: Report, all_weights: bool) -> None:
    terminal.print_line(f"{report['model']}: {report['format']}", "bold")
    print_section("Inputs", _typed(report["inputs"]))
    print_section("Outputs", _typed(report["outputs"]))
    logits = [(name, f"is the softmax of {value}") for name, value in report["logits"].items()]
    print_section("Logits (get them with --value, or with outputs= of sc.load)", logits)
    weights = report["weights"]
    shown = weights if all_weights else sorted(weights, key=lambda weight: -weight["size"])[:LARGEST_SHOWN]
    title = f"Weights: {len(weights):,} in {decimal(report['weight_bytes'])}, with {report['parameters']:,} parameters"
    rows = [(labelled(weight["name"], weight["paths"]), type_text(weight), _role(weight)) for weight in shown]
    print_section(title + " (the largest; --weights lists all)" * (len(shown) < len(weights)), rows)
    if len(shown) < len(weights):
        print_section("What trains", Counter(map(_role, weights)).most_common())
    print_section("Config", [(key, _shortened(value)) for key, value in report.get("config", {}).items()])
    print_section("Tokenizer", report.get("tokenizer", {}).items())
    print_section(f"Ops: {sum(report['ops'].values()):,}", report["ops"].items())
    print_section("Values", _typed(report.get("values", {})))
    print_section("Metadata", [(key, _shortened(value)) for key, value in report["metadata"].items()])
    title = "Not supported (--value runs a part that does without, and sc.extend.importer_op supplies an op)"
    print_section(title, [[line] for line in report["unsupported"]], "bold red")
    if not report["unsupported"] and "config" not in report:
        terminal.print_line()
        terminal.print_line("Every op is supported.", "green")
    if report["picture"]:
        terminal.print_line(f"Wrote {report['picture']}")
