"""The directive `namespace`, which hands a namespace's public names to autodoc under a heading for each source file."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

import secant as sc
from secant.ops._support.definition import foreign_names
from secant.tensor import functions

FORMATS = {"onnx": "ONNX", "tensorflow": "TensorFlow"}
OP_NAMES = {id(function): name for name, function in functions.items()}

# Methods by which secant's own parts call each other
HOOKS = {"adapter_sites", "affecting_results", "aliases", "assign", "members", "standing_for", "viewing"}

# A heading is its source file's name, unless that reads badly alone.
HEADINGS = {
    "backend": "The contract of a back end",
    "control": "Control flow",
    "custom": "Custom derivatives",
    "derived_control": "Control flow from JAX",
    "fft": "Fourier transforms",
    "ignoring_nan": "Ignoring NaN",
    "jit": "Compiling",
    "lbfgs": "L-BFGS",
    "nans": "NaNs",
    "numpy_names": "NumPy's names",
    "traced": "Graphs",
    "vmap": "Batching",
}


def public(namespace: str) -> dict[str, Any]:
    """The functions and classes of a namespace such as secant.nn, by name."""
    module = sc
    for name in namespace.split(".")[1:]:
        module = getattr(module, name)
    is_curated = hasattr(module, "__all__") or hasattr(module, "__path__")
    home = "secant." if is_curated else namespace
    found = {name: getattr(module, name) for name in getattr(module, "__all__", dir(module)) if name[0] != "_"}
    own = {name: x for name, x in found.items() if getattr(x, "__module__", "").startswith(home) or id(x) in OP_NAMES}
    return {name: item for name, item in sorted(own.items()) if callable(item)}


class Namespace(SphinxDirective):
    """Further arguments keep only the names that these packages of secant define."""

    required_arguments, optional_arguments = 1, 20

    def run(self) -> list[Any]:
        namespace, *packages = self.arguments
        by_file = defaultdict(dict)
        for name, item in public(namespace).items():
            if not packages or item.__module__.split(".")[1] in packages:
                by_file[item.__module__][name] = item
        lines = [line for file in sorted(by_file) for line in _section(namespace, file, by_file[file])]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


def _section(namespace: str, file: str, items: dict[str, Any]) -> Iterator[str]:
    stem = file.rpartition(".")[2]
    heading = HEADINGS.get(stem, stem.replace("_", " ").capitalize())
    yield from (heading, "-" * len(heading), "", f".. automodule:: {file}", "   :no-index:", "")
    yield from (f".. currentmodule:: {namespace}", "")
    for name, item in items.items():
        if name != item.__name__ and items.get(item.__name__) is item:
            yield from (f".. py:function:: {name}", "", f"   Another name for :py:func:`{item.__name__}`.", "")
        elif inspect.isclass(item) and namespace != "secant" and getattr(sc, name, None) is item:
            yield from (f"`{name}` is :py:class:`secant.{name}`.", "")
        elif inspect.isclass(item):
            yield from (
                f".. autoclass:: {name}",
                "   :members:",
                *["   :show-inheritance:"] * issubclass(item, Exception),
                "",
            )
        else:
            yield from (f".. autofunction:: {name}", "")


def _as_markup(app: Sphinx, kind: str, name: str, item: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are plain text, in which only backticks and examples are markup."""
    paragraphs = list(map(_paragraph, "\n".join(lines).strip().split("\n\n")))
    if op := OP_NAMES.get(id(item)):
        notes = [f"{FORMATS[format]}: `{other}`." for format, other in foreign_names[op]._asdict().items() if other]
        paragraphs.append(" ".join(notes + [f"As a method: `x.{op}`."] * (getattr(sc.Tensor, op, None) is item)))
    lines[:] = [*"\n\n".join(paragraphs).split("\n"), ""]


def _paragraph(text: str) -> str:
    if text.startswith(">>>"):
        return text
    if re.search(r"\S {3,}\S|^ {2}", text, re.MULTILINE):  # it is laid out in columns
        return ".. code-block:: text\n\n" + re.sub(r"(?m)^", "   ", text)
    pieces = re.split(r"(`[^`]*`)", text)
    return "".join(
        f"\\ {piece}\\ " if piece.startswith("`") else re.sub(r"([*|_\\])", r"\\\1", piece) for piece in pieces
    )


def _is_skipped(app: Sphinx, kind: str, name: str, item: Any, skip: bool, options: Any) -> bool:
    """A Tensor's methods that are functions too have entries of their own."""
    return skip or name in HOOKS or id(item) in OP_NAMES or getattr(sc, name, None) is item


def setup(app: Sphinx) -> None:
    app.add_directive("namespace", Namespace)
    app.connect("autodoc-process-docstring", _as_markup)
    app.connect("autodoc-skip-member", _is_skipped)
