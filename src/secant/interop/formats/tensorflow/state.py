"""What a model's variables and tables hold when it is opened.

A file says that with ops: a restore op that reads the checkpoint, and initialisers. These are not run as they stand.
Each assignment is noted, and its value is worked out only if the model needs that variable or table.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from secant.base.errors import ModelError, UnsupportedError
from secant.interop.formats.tensorflow.conversion import Conversion
from secant.interop.formats.tensorflow.functions import Expander
from secant.interop.formats.tensorflow.nodes import MOST_NESTING, TABLES, Node, in_order, origin, port
from secant.interop.formats.tensorflow.ops.resources import Table
from secant.interop.formats.tensorflow.tensors import Decoder, decoded
from secant.interop.io.files import ModelFile
from secant.interop.model.model import Model

ASSIGNMENTS = ("Assign", "AssignVariableOp")
FROM_TENSORS = ("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
FROM_FILE = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
INITIALISERS = (*ASSIGNMENTS, *FROM_TENSORS, *FROM_FILE)

WHOLE_LINE, LINE_NUMBER = -2, -1  # in place of a column of a vocabulary


class State:
    """The effect of running `roots` in turn.

    `assets` maps the nodes that stand for files to their names. `restore` reads a key, or a slice of it, from the
    checkpoint.
    """

    def __init__(
        self,
        graph: Any,
        decoder: Decoder,
        roots: Iterable[str],
        file: ModelFile,
        assets: Mapping[str, str] | None = None,
        restore: Callable[[str, str], np.ndarray | str] | None = None,
    ) -> None:
        self._graph, self._decoder, self._file = graph, decoder, file
        self._assets, self._restore = assets or {}, restore
        self._expander, self._roots, self._depth = Expander(graph, decoder), list(roots), 0
        self._nodes = self._expander.expand(self._roots)
        self._writers: dict[str, Node] = {}
        self.keys: dict[str, str] = {}  # a variable -> its key in the checkpoint
        for node in in_order({name: self._nodes[name] for name in self._roots} | self._nodes):
            if node.op in INITIALISERS:
                self._writers[_identity(self._source(node.inputs[0]))] = node

    def stored(self, node: Node) -> Any:
        """The content of a variable or a table, or what keeps it from being known."""
        writer = self._writers.get(_identity(node))
        if self._depth > MOST_NESTING:
            raise ValueError(f"the first value of {node.name!r} depends on itself")
        self._depth += 1
        try:
            if node.op in TABLES:
                return self._table(node, writer)
            return self._value(writer.inputs[1], node.name) if writer else "variable whose value is not in the file"
        except UnsupportedError as error:
            return f"state that cannot be initialised ({' '.join(str(error).split())})"
        finally:
            self._depth -= 1

    def _source(self, value: str) -> Node:
        return self._nodes[origin(value, self._nodes).partition(":")[0]]

    def _value(self, value: str, variable: str = "") -> np.ndarray:
        node = self._source(value)
        if node.op == "Const":
            content = self._decoder.constant(node.attributes["proto"])
        elif node.op == "RestoreV2" and self._restore:
            key, part = (self._text(listed, port(origin(value, self._nodes))) for listed in node.inputs[1:])
            self.keys[variable], content = key, self._restore(key, part)
        else:
            content = self._computed(value)
        if isinstance(content, str):
            raise UnsupportedError(f"secant has no dtype for {content}")
        return content

    def _computed(self, value: str) -> np.ndarray:
        """Variables are left as their nodes at first, so that only those that the value needs are read."""
        conversion = Conversion(Expander(self._graph, self._decoder), self._decoder, self._roots, lambda node: node)
        graph = conversion.graph(self._file.path.name, {}, {value: value}).between([], [value])
        if graph.inputs:
            raise UnsupportedError(f"it needs the input {graph.inputs[0]!r}")
        contents = {name: self.stored(x) if isinstance(x, Node) else x for name, x in graph.constants.items()}
        if reasons := [content for content in contents.values() if isinstance(content, str)]:
            raise UnsupportedError(f"it needs a {reasons[0]}")
        return np.array(Model(replace(graph, constants=contents), "reference")()[value])

    def _text(self, value: str, index: int) -> str:
        """One of the keys that a restore op lists. To decode them all for each variable would take quadratic time."""
        items = self._source(value).attributes["proto"].attr["value"].tensor.string_val
        return decoded(items[min(index, len(items) - 1)]) if items else ""

    def _table(self, node: Node, writer: Node | None) -> Table | str:
        if writer is None and not node.op.startswith("Mutable"):
            return "lookup table whose content is not in the file"
        if "Dense" in node.op:
            return node.op
        table = Table(node.attributes["value_dtype"], node.attributes.get("value_shape") or ())
        if writer and writer.op in FROM_FILE:
            self._read_vocabulary(table, node, writer)
        elif writer:
            self._fill(table, node, self._value(writer.inputs[1]), self._value(writer.inputs[2]))
        return table

    def _fill(self, table: Table, node: Node, keys: np.ndarray, values: np.ndarray) -> None:
        table.insert(keys, values)
        if len(table.entries) < keys.size and not node.op.startswith("Mutable"):
            for key, value in zip(keys.ravel().tolist(), values.ravel().tolist()):
                if table.entries[key] != value:
                    raise ModelError(f"in {self._file.label}, the table {node.name!r} has two values for {key!r}.")

    def _read_vocabulary(self, table: Table, node: Node, writer: Node) -> None:
        options, source = writer.attributes, self._source(writer.inputs[1])
        if source.op == "ReadVariableOp":  # TensorFlow 2 keeps an asset's path in a variable
            source = self._source(self._writers[_identity(self._source(source.inputs[0]))].inputs[1])
        if source.name not in self._assets:
            raise UnsupportedError("it reads a file that is not among the model's assets")
        name, size = self._assets[source.name], options.get("vocab_size", -1)
        lines = decoded(self._file.beside(name).read_bytes()).replace("\r", "").removesuffix("\n").split("\n")
        if len(lines) < size:
            raise ModelError(f"{name} of {self._file.label} should have {size:,} lines, but has {len(lines):,}.")
        lines = lines[:size] if size > 0 else lines
        if "" in lines:
            raise ModelError(f"line {lines.index('') + 1} of {name} of {self._file.label} is empty.")

        def column(index: int, dtype: Any) -> np.ndarray:
            if index == LINE_NUMBER:
                return np.arange(len(lines)) + options.get("offset", 0)
            cells = lines if index == WHOLE_LINE else [x.split(options.get("delimiter", "\t"))[index] for x in lines]
            return np.array(cells, object).astype(object if dtype is str else dtype)

        keys, values = (column(options[f"{part}_index"], node.attributes[f"{part}_dtype"]) for part in ("key", "value"))
        self._fill(table, node, keys, values)


def _identity(node: Node) -> str:
    """Nodes with one shared name stand for one table."""
    return (node.op in TABLES and node.attributes.get("shared_name")) or node.name
