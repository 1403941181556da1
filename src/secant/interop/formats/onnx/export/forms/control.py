"""Branches and loops. What a subgraph only reads, it takes by name from the graph around it."""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import bool_, int64
from secant.base.sizes import Size, same
from secant.core.graph import Graph, Subgraph
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.nodes import form, onnx_node, operator_of
from secant.interop.formats.onnx.export.sizes import can_be_zero
from secant.interop.formats.onnx.export.translation import translated
from secant.interpreters.subgraphs import cut, subgraph
from secant.primitives.movement import iota
from secant.primitives.rules import reshape_to, zeros_like

Types = Sequence[ArrayType]


def _body(function: Callable[..., Sequence[Value]], *groups: Any) -> Graph:
    return translated(subgraph(function, *groups))


def _branch(result: Types, predicate: Value, operands: Sequence[Value], *branches: Callable[..., Any]) -> list[Value]:
    graphs = {name: _body(branch, operands) for name, branch in zip(("then_branch", "else_branch"), branches)}
    operator = operator_of("If", graphs, captured=len(operands))
    return onnx_node(predicate, *operands, operator=operator, results=tuple(result))


@form("cond")
def _cond(result: Types, predicate: Value, *operands: Value, branches: tuple[Subgraph, ...]) -> list[Value]:
    if len(branches) == 1:  # a checkpoint
        return translated(branches[0]).evaluate(operands)
    return _branch(result, predicate, operands, *(branch.evaluate for branch in branches))


@form("while_loop")
def _while_loop(result: Types, *operands: Value, condition: Subgraph, body: Subgraph, fixed: int) -> list[Value]:
    constants, start = cut(operands, fixed)

    def iteration(_: Any, state: list[Value], captured: list[Value]) -> list[Value]:
        following = body.evaluate([*captured, *state])
        return [reshape_to(condition.evaluate([*captured, *following])[0], ()), *following]

    graph = _body(iteration, [ArrayType((), int64), ArrayType((), bool_)], start, constants)
    begins = reshape_to(translated(condition).evaluate(operands)[0], ())
    operator = operator_of("Loop", {"body": graph}, absent=(0,), captured=fixed)
    return onnx_node(begins, *start, *constants, operator=operator, results=tuple(result))


@form("scan")
def _scan(
    result: Types, *operands: Value, body: Subgraph, fixed: int, carried: int, length: Size, reverse: bool
) -> list[Value]:
    def scanned(operands: Sequence[Value]) -> list[Value]:
        constants, start, given = cut(operands, fixed, carried)
        sequences = given or [iota(shape=(length,), start=0)]  # Scan needs one to count by
        rows = [ArrayType(x.shape[1:], x.dtype) for x in sequences]
        graph = _body(lambda state, xs, cs: body.evaluate([*cs, *state, *xs[: len(given)]]), start, rows, constants)
        attributes: dict[str, Any] = {"body": graph, "num_scan_inputs": len(sequences)}
        if reverse:
            attributes["scan_input_directions"] = (1,) * len(sequences)
        if reverse and result[carried:]:
            attributes["scan_output_directions"] = (1,) * len(result[carried:])
        operator = operator_of("Scan", attributes, captured=fixed)
        return onnx_node(*start, *sequences, *constants, operator=operator, results=tuple(result))

    def skipped(operands: Sequence[Value]) -> list[Value]:
        return [*operands[fixed : fixed + carried], *map(zeros_like, result[carried:])]

    # Runtimes reject a Scan of no steps.
    if same(length, 0):
        return skipped(operands)
    if not can_be_zero(length):
        return scanned(operands)
    return _branch(result, iota(shape=(), start=length) > 0, operands, scanned, skipped)
