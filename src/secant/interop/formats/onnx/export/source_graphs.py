"""Tracing a loaded model's source graph for export, with no graph break.

When a model runs, a node that needs concrete values is a graph break, and one that branches on a size leaves a guard.
A file can have neither, so such a node is traced again in a form that the file decides as it runs.
"""

from collections.abc import Mapping
from contextlib import suppress

from secant.base.errors import SecantError, TraceError, UnsupportedError, located
from secant.interop.formats.onnx.export import data_dependent
from secant.interop.graph.dialect import ExportForms
from secant.interop.graph.op_table import ForeignOp
from secant.interop.graph.source import SourceNode
from secant.interop.runtime.interpreter import Runner, Values


def trace_for_export(runner: Runner, values: Values) -> None:
    for node in runner.graph.nodes:
        if form := _find(_forms(runner).always, node):
            runner.run_node(node, values, form)
        else:
            _run_without_choices(runner, node, values)


def _forms(runner: Runner) -> ExportForms:
    own = runner.graph.dialect.export_forms
    return own() if own else ExportForms({}, {}, {})


def _find(table: Mapping[str, list[ForeignOp]], node: SourceNode) -> ForeignOp | None:
    return table[node.op][-1] if node.op in table else None


def _run_without_choices(runner: Runner, node: SourceNode, values: Values) -> None:
    """Trace the node without specializing on a dynamic size, if possible.

    Try a normal trace, then one that treats sizes as run-time values (`_run_loosely`). If each raises or adds a shape
    guard, repeat the normal trace and keep its guards or its error.
    """
    scope = data_dependent.scope()
    before, undo = len(scope.choices), scope.undoing()
    # A node with subgraphs is traced once: its own nodes have had both tries, and nesting would multiply them.
    for run in () if node.subgraphs else (Runner.run_node, _run_loosely):
        with suppress(SecantError):
            run(runner, node, values)
            if len(scope.choices) == before:
                return
        undo()
    try:
        runner.run_node(node, values)
    except TraceError as error:  # whose advice is for jit
        with located(f"{runner.graph.file}, {node}"):
            raise UnsupportedError(
                "the op needs the numbers in its inputs, as for the size of its result, and secant has no ONNX form "
                "for that. Save the part before it, with outputs=."
            ) from error


def _run_loosely(runner: Runner, node: SourceNode, values: Values) -> None:
    """Trace the node with its counts as data-dependent sizes, and with other symbolic sizes as plain tensors."""
    forms = _forms(runner)
    form = _find(forms.when_needed, node)
    counts = [node.inputs[place] for place in forms.counts.get(node.op, ())]
    given = Values(runner.graph, {name: values[name] for name in node.reads})
    for name, x in list(given.items()):
        if name in counts:
            given[name] = data_dependent.as_sizes(x)
        elif not form and data_dependent.is_symbolic(x):
            given[name] = data_dependent.opaque(x)
    runner.run_node(node, given, form)
    values.update({name: given[name] for name in node.outputs if name})
