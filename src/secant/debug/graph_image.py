"""An image of a graph, as SVG. Ops lie in rows below what they read, and each subgraph gets a panel of its own."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from html import escape
from typing import Any

from secant.base.atomic import write_file
from secant.core.graph import Graph, Node, Var
from secant.debug.stages import graph_of

CHARACTER, LINE, PADDING, GAP, ROW_GAP = 7.3, 15, 8, 18, 34  # in pixels, for a monospace font of 12
LONGEST_LINE = 44
SWEEPS = 4
FILLS = {
    "input": "#dbeafe",
    "output": "#dcfce7",
    "constant": "#ffffff",
    "elementwise": "#fef9c3",
    "view": "#f1f5f9",
    "reduction": "#ffedd5",
    "product": "#fecaca",
    "": "#ede9fe",
}


class Picture:
    """An SVG image, which a notebook shows by itself. `svg` is its text.

    >>> sc.debug.draw(sc.tan, 1.0).svg[:4]
    '<svg'
    """

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a file, which any browser opens."""
        write_file(path, self.svg)

    def _repr_svg_(self) -> str:
        return self.svg


def draw(fun: Callable[..., Any] | Graph, *examples: Any) -> Picture:
    """An image of a function's graph for arguments like these, or of what `sc.trace` or `optimized` gave.

    >>> image = sc.debug.draw(lambda x: sc.tan(x) + 1, sc.Spec(("n", 3), sc.float32))
    >>> "float32[n, 3]" in image.svg
    True
    """
    return image_of((title, _boxes(graph)) for title, graph in _panels("", graph_of(fun, examples)))


def image_of(panels: Iterable[tuple[str, list["Box"]]]) -> Picture:
    """Panels side by side. Each has a title, and boxes that come after their sources."""
    shapes: list[str] = []
    left, height = float(GAP), 0.0
    for title, boxes in panels:
        rows = _rows(boxes)
        right, bottom = _place(rows, left, GAP + 2 * LINE * bool(title))
        shapes += [f'<text x="{left:.0f}" y="{GAP + LINE}" font-weight="bold">{escape(title)}</text>'] * bool(title)
        shapes += [shape for row in rows for box in row for shape in _edges(box)]
        shapes += [_drawn(box) for row in rows for box in row if box.lines]
        left, height = max(right, left + len(title) * CHARACTER) + 2 * GAP, max(height, bottom + GAP)
    return Picture(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left - GAP:.0f}" height="{height:.0f}" '
        'font-family="monospace" font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


@dataclass(eq=False)
class Box:
    lines: list[str]  # none where an edge merely passes through a row
    kind: str = ""
    sources: list["Box"] = field(default_factory=list)
    readers: list["Box"] = field(default_factory=list)
    row: int = 0
    x: float = 0  # of its middle
    top: float = 0
    bottom: float = 0

    @property
    def width(self) -> float:
        return min(max(map(len, self.lines)), LONGEST_LINE) * CHARACTER + 2 * PADDING if self.lines else 0


def _subgraphs(node: Node) -> list[tuple[str, Graph]]:
    params = [(name, param if isinstance(param, tuple) else (param,)) for name, param in node.params.items()]
    return [(name, item) for name, items in params for item in items if isinstance(item, Graph)]


def _panels(title: str, graph: Graph) -> Iterator[tuple[str, Graph]]:
    yield title, graph
    for place, node in enumerate(graph.nodes):
        for name, subgraph in _subgraphs(node):
            yield from _panels(f"{title and title + ' > '}{name} of {node.primitive} #{place}", subgraph)


def _label(node: Node, place: int) -> list[str]:
    inner = dict(_subgraphs(node))
    params = [f"{name}={param}" for name, param in node.params.items() if name not in inner]
    return [
        f"{node.primitive} #{place}" if inner else str(node.primitive),
        *params,
        *(str(v.type) for v in node.outputs),
    ]


def _boxes(graph: Graph) -> list[Box]:
    box_of = {var: Box([f"input {i}", str(var.type)], "input") for i, var in enumerate(graph.inputs)}
    boxes = list(box_of.values())

    def source(var: Var) -> Box:
        if var.constant is None:
            return box_of[var]
        boxes.append(Box([str(var.constant) if not var.ndim else f"constant {var.type}"], "constant"))
        return boxes[-1]

    def add(lines: list[str], kind: str, inputs: Any) -> Box:
        sources = list(map(source, inputs))
        boxes.append(Box(lines, kind, sources))
        return boxes[-1]

    for place, node in enumerate(graph.nodes):
        box_of.update(dict.fromkeys(node.outputs, add(_label(node, place), node.primitive.family, node.inputs)))
    for i, var in enumerate(graph.outputs):
        add([f"output {i}"], "output", [var])
    return boxes


def _rows(boxes: list[Box]) -> list[list[Box]]:
    """The boxes by row. Every edge joins neighbouring rows, through empty boxes where it is longer."""
    for box in boxes:
        box.row = 1 + max((source.row for source in box.sources), default=-1)
    first_reader: dict[Box, int] = {}
    for box in reversed(boxes):  # weights and constants move down to where they are needed
        box.row = first_reader.get(box, box.row + 1) - 1
        first_reader.update({other: min(box.row, first_reader.get(other, box.row)) for other in box.sources})

    rows: list[list[Box]] = [[] for _ in range(1 + max((box.row for box in boxes), default=0))]
    trails: dict[Box, list[Box]] = {}  # a box, and below it the empty boxes that all its long edges share
    for box in boxes:
        rows[box.row].append(box)
        for i, origin in enumerate(box.sources):
            trail = trails.setdefault(origin, [origin])
            while trail[-1].row < box.row - 1:
                trail.append(Box([], sources=[trail[-1]], row=trail[-1].row + 1))
                trail[-2].readers.append(trail[-1])
                rows[trail[-1].row].append(trail[-1])
            box.sources[i] = trail[box.row - 1 - origin.row]
            box.sources[i].readers.append(box)
    return rows


def _place(rows: list[list[Box]], left: float, top: float) -> tuple[float, float]:
    """Sweep down and up, drawing each box to the middle of its neighbours. Gives the right and the bottom edge."""
    for row in rows:
        _spread(row, [0.0] * len(row))
    for _ in range(SWEEPS):
        for order, side in ((rows, "sources"), (rows[::-1], "readers")):
            for row in order:
                near = {box: [other.x for other in getattr(box, side)] or [box.x] for box in row}
                wanted = {box: sum(places) / len(places) for box, places in near.items()}
                row.sort(key=wanted.__getitem__)
                _spread(row, [wanted[box] for box in row])
    boxes = [box for row in rows for box in row]
    shift = left - min((box.x - box.width / 2 for box in boxes), default=0)
    for row in rows:
        height = max((len(box.lines) for box in row), default=0) * LINE + PADDING
        for box in row:
            margin = (height - len(box.lines) * LINE - PADDING) / 2 if box.lines else 0
            box.x, box.top, box.bottom = box.x + shift, top + margin, top + height - margin
        top += height + ROW_GAP
    return max((box.x + box.width / 2 for box in boxes), default=left), top - ROW_GAP


def _spread(row: list[Box], wanted: list[float]) -> None:
    """Put boxes as near to where they want to be as their order allows: those that collide move as one block."""
    steps = [(first.width + second.width) / 2 + GAP for first, second in itertools.pairwise(row)]
    offsets = list(itertools.accumulate(steps, initial=0.0))
    blocks: list[tuple[float, int]] = []  # the sum of the starts that its boxes want for the row, and their count
    for place, offset in zip(wanted, offsets):
        total, count = place - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            total, count = total + blocks[-1][0], count + blocks.pop()[1]
        blocks.append((total, count))
    starts = [total / count for total, count in blocks for _ in range(count)]
    for box, start, offset in zip(row, starts, offsets):
        box.x = start + offset


def _edges(box: Box) -> Iterator[str]:
    """Operands arrive along the top of a box, in their order."""
    for i, source in enumerate(box.sources, 1):
        x = box.x + box.width * (i / (len(box.sources) + 1) - 0.5)
        middle = (source.bottom + box.top) / 2
        points = (source.x, source.bottom, source.x, middle, x, middle, x, box.top)
        curve = "M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(*points)
        yield f'<path d="{curve}{"" if box.lines else f"V{box.bottom:.0f}"}" fill="none" stroke="#64748b"/>'


def _drawn(box: Box) -> str:
    lines = ["".join(c if c.isprintable() else " " for c in line) for line in box.lines]
    texts = [
        f'<text x="{box.x:.0f}" y="{box.top + LINE * i:.0f}" text-anchor="middle" '
        + ('font-weight="bold">' if i == 1 else 'fill="#475569">')
        + f"{escape(line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE - 1] + '…')}</text>"
        for i, line in enumerate(lines, 1)
    ]
    return (
        f'<g><title>{escape(" ".join(lines))}</title><rect x="{box.x - box.width / 2:.0f}" y="{box.top:.0f}" '
        f'width="{box.width:.0f}" height="{box.bottom - box.top:.0f}" rx="5" stroke="#94a3b8" '
        f'fill="{FILLS.get(box.kind, FILLS[""])}"/>{"".join(texts)}</g>'
    )
