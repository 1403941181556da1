"""`secant ops`."""

import difflib
import inspect
import re
import textwrap
from collections import defaultdict

import secant
from secant.base.dtypes import FLOATS
from secant.base.errors import ArgumentError
from secant.cli import probing
from secant.cli.counterparts import counterparts, loadable_ops, titles
from secant.cli.terminal import Report, print_line, print_section
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.registry import backends
from secant.extend.devices import has_kernel
from secant.ops._support.definition import foreign_names
from secant.tensor import functions

LONGEST_DERIVATIVE = 16  # nodes. A longer one tells a reader nothing


def listing() -> Report:
    """Every function with its foreign names, and every op that sc.load runs."""
    entries = [{"name": _public_name(name)} | _foreign(name) for name in sorted(foreign_names, key=_public_name)]
    return {"functions": entries, "loadable": {format: sorted(loadable_ops(format)) for format in titles()}}


def find(query: str) -> Report:
    """The functions that go by a name, and the formats in which sc.load runs an op of that name."""
    index, key = _index(), query.removeprefix("secant.").removeprefix("sc.")
    spellings = [key] if key in index else [name for name in index if _plain(name) == _plain(key)]
    if not spellings:
        plain = {_plain(name): name for name in reversed(index)}
        close = [plain[name] for name in difflib.get_close_matches(_plain(key), plain, n=4)]
        advice = f"Did you mean {' or '.join(close)}?" if close else "`secant ops` lists them."
        formats = " or ".join(titles().values())
        raise ArgumentError(f"secant has no op named {query!r}, and runs none from {formats}. {advice}")
    names = dict.fromkeys(name for spelling in spellings for name in index[spelling])
    loadable = {}
    for format in titles():
        related = [*spellings, *(other for name in names for other in counterparts(name, format)[0])]
        loadable[format] = sorted(loadable_ops(format).intersection(related))
    return {"functions": list(map(_entry, names)), "loadable": loadable}


def _index() -> dict[str, list[str]]:
    """Any name -> the functions that have it. A format's op that no one function matches has none."""
    index = defaultdict(list)
    own_names = {function: name for name, function in functions.items()}
    for alias, value in vars(secant).items():
        if inspect.isfunction(value) and value in own_names:
            index[alias].append(own_names[value])
    for name in foreign_names:
        foreign = [other for format in titles() for other in counterparts(name, format)[0]]
        for spelling in (name, _public_name(name).removeprefix("sc."), name.rpartition(".")[2], *foreign):
            index[spelling].append(name)
    return dict(index) | {name: [] for format in titles() for name in loadable_ops(format) if name not in index}


def _plain(name: str) -> str:
    """The name without a vendor's domain, such as "com.example.", and without underscores or capitals."""
    return re.sub(r"^com\.\w+\.", "", name).replace("_", "").lower()


def _public_name(name: str) -> str:
    if "." in name or (hasattr(secant, name) and not functions[name].__module__.startswith("secant.nn.")):
        return f"sc.{name}"
    return f"sc.nn.{name}" if hasattr(secant.nn, name) else f"sc.Tensor.__{name}__"


def _foreign(name: str) -> Report:
    return {format: dict(zip(("names", "is_exact"), counterparts(name, format))) for format in titles()}


def _entry(name: str) -> Report:
    function = functions[name]
    graph = probing.traced(function)
    primitives = list(dict.fromkeys(node.primitive for node in graph.nodes)) if graph else []
    is_elementwise = all(primitive.family in ("elementwise", "composite") for primitive in primitives)
    derivative = probing.derivative(function, len(graph.inputs)) if graph and is_elementwise else None
    return {
        "name": _public_name(name),
        "summary": " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split()),
        "gradient": _gradient(graph),
        "derivative": str(derivative) if derivative and len(derivative.nodes) <= LONGEST_DERIVATIVE else None,
        "kernels": {p.name: {device: _kernel(p, device) for device in backends} for p in primitives},
    } | _foreign(name)


def _gradient(graph: Graph | None) -> str:
    if graph is None:
        return "that of the ops that it calls, which depend on its arguments"
    for role, values in (("takes", graph.inputs), ("gives", graph.outputs)):
        if not any(value.type.dtype in FLOATS or value.type.dtype.kind == "c" for value in values):
            return f"none, as it {role} no floats"
    return "forward and reverse"


def _kernel(primitive: Primitive, device: str) -> str:
    if has_kernel(primitive, device):
        return {"cpu": "generated code", "reference": "NumPy"}.get(device, "its own")
    return "decomposed" if primitive.family == "composite" else "the reference's"


def show(report: Report) -> None:
    for entry in report["functions"]:
        print_line(f"{entry['name']}: {entry['summary']}", "bold")
        print_section("Other names", [(title, _names_text(entry[format], title)) for format, title in titles().items()])
        print_section("Gradient", [[line] for line in (entry["gradient"], *(entry["derivative"] or "").splitlines())])
        rows = [(name, *map(": ".join, kernels.items())) for name, kernels in entry["kernels"].items()]
        print_section("Kernels", rows or [("those of the ops that it calls",)])
        print_line()
    for format, names in report["loadable"].items():
        if names:
            alone = "" if report["functions"] else " No one function of secant matches it."
            print_line(f"sc.load runs {titles()[format]}'s {', '.join(names)}.{alone}")
        elif not report["functions"]:
            print_line(f"secant runs no {titles()[format]} op of this name.")


def _names_text(foreign: Report, title: str) -> str:
    if not foreign["names"]:
        return f"none: {title} has no single op for it"
    return ", ".join(foreign["names"]) + ("" if foreign["is_exact"] else " (the nearest: arguments or layout differ)")


def show_listing(report: Report) -> None:
    def cell(foreign: Report) -> str:
        return " ".join(name if foreign["is_exact"] else f"~{name}" for name in foreign["names"][:1]) or "none"

    rows = [(entry["name"], *(cell(entry[format]) for format in titles())) for entry in report["functions"]]
    print_section("Functions (~ marks a nearest op, whose arguments differ)", [("secant", *titles().values()), *rows])
    for format, names in report["loadable"].items():
        print_section(
            f"The {len(names)} {titles()[format]} ops that sc.load runs", zip(textwrap.wrap(" ".join(names), 100))
        )
