"""Printing. A model's names are anyone's text, so nothing printed is ever read as markup or as an escape sequence."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from secant.base.trees import map_leaves
from secant.interop.graph.source import Contained
from secant.transforms.spec import Spec

Report: TypeAlias = dict[str, Any]  # what --json prints

WIDEST_COLUMN = 56  # a longer cell pushes only its own row out of line

# Control characters other than tab and newline, and those that reorder a line
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_line(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, soft_wrap=True)
    encodable = printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(Text(encodable, style))


def print_text(text: str) -> None:
    """A piece of a language model's text, at once. It keeps its lines, and the joiners of emoji and of scripts."""
    _print_encodable(CONTROLS.sub(lambda match: printable(match[0]), text), end="")


def _print_encodable(text: str, end: str = "\n") -> None:
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), end=end, flush=True)


def print_error(message: str) -> None:
    for line in f"error: {message}".split("\n"):
        print_line(line, "red", stderr=True)


def print_section(title: str, rows: Iterable[Sequence[object]], style: str = "bold") -> None:
    """Rows in columns below a title, or nothing if there are none. Names are never cut, so they can be copied."""
    cells = [[f"{cell:,}" if type(cell) is int else printable(cell) for cell in row] for row in rows]
    if not cells:
        return
    print_line()
    print_line(title, style)
    widths = [min(max(map(cell_len, column)), WIDEST_COLUMN) for column in zip(*cells)]
    lines = ["".join(f"  {cell}{' ' * (width - cell_len(cell))}" for cell, width in zip(row, widths)) for row in cells]
    _print_encodable("\n".join(line.rstrip() for line in lines))


def print_json(report: Report) -> None:
    print(json.dumps(map_leaves(_for_json, report), allow_nan=False, default=str))


def _for_json(leaf: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers, so those become text."""
    if isinstance(leaf, np.ndarray | np.generic):
        return map_leaves(_for_json, leaf.tolist())
    return str(leaf) if isinstance(leaf, float) and not math.isfinite(leaf) else leaf


def described(spec: Spec | None) -> Report:
    if spec is None:
        return {"dtype": None, "shape": None}
    around = {"containers": list(spec.containers)} if isinstance(spec, Contained) else {}
    return {"dtype": "str" if spec.dtype.kind == "U" else str(spec.dtype), "shape": spec.shape} | around


def type_text(description: Report) -> str:
    """Such as float32[batch, 3]."""
    if description["dtype"] is None:
        return "of unknown type"
    shape = "..." if description["shape"] is None else ", ".join(map(str, description["shape"]))
    return " of ".join([*description.get("containers", ()), f"{description['dtype']}[{shape}]"])


def progress_bar() -> Progress:
    """On stderr, and only if that is a terminal. It leaves nothing behind."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal)


@contextmanager
def working(what: str) -> Iterator[None]:
    """A bar for work whose length is not known."""
    with progress_bar() as bar:
        bar.add_task(what, total=None)
        yield
