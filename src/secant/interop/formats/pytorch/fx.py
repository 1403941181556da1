"""Reads the FX graphs that AOTAutograd makes for `torch.compile`, and tells it which ops to decompose."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from secant.base import dtypes
from secant.base.dlpack import view_of
from secant.interop.formats.pytorch.functionalization import STRIDED
from secant.interop.formats.pytorch.ops import TABLE
from secant.interop.formats.pytorch.program import Call, Graph, Meta, Ref, named_arguments, op_name

DTYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL if hasattr(torch, dtype.name)}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for the ops that the table lacks."""
    known = {**decomposition_table, **core_aten_decompositions()}
    return {
        op: function
        for op, function in known.items()
        if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten" and not op._schema.is_mutable
        if op._schema.returns and op_name(f"torch.ops.{op}") not in TABLE and op.overloadpacket.__name__ not in STRIDED
    }


def example_size(size: Any) -> int | None:
    return size if isinstance(size, int) else size.node.hint


def meta_of(x: torch.Tensor) -> Meta:
    if x.layout != torch.strided:
        return Meta(None, (), (), None)
    shape, strides = (tuple(map(example_size, sizes)) for sizes in (x.shape, x.stride()))
    return Meta(DTYPES.get(x.dtype), shape, strides, offset if isinstance(offset := x.storage_offset(), int) else None)


def graph_of(module: torch.fx.GraphModule) -> Graph:
    values: dict[torch.fx.Node, Any] = {}  # Refs, lists of those, or Graphs
    metas: dict[str, Meta] = {}
    calls: list[Call] = []

    def declared(name: str, example: Any) -> Any:
        if isinstance(example, tuple | list):
            return [declared(f"{name}.{number}", item) for number, item in enumerate(example)]
        if isinstance(example, torch.Tensor):
            metas[name] = meta_of(example)
        return None if example is None else Ref(name, is_number=not isinstance(example, torch.Tensor))

    def argument(x: Any) -> Any:
        if isinstance(x, tuple | list):
            return list(map(argument, x))
        return values[x] if isinstance(x, torch.fx.Node) else DTYPES.get(x, str(x)) if isinstance(x, torch.dtype) else x

    for node in module.graph.nodes:
        if node.op == "output":
            results = argument(node.args[0])
        elif node.target is operator.getitem:
            values[node] = values[node.args[0]][node.args[1]]
        elif node.op == "get_attr" and isinstance(held := operator.attrgetter(node.target)(module), torch.nn.Module):
            values[node] = graph_of(held)
        elif node.op == "get_attr":
            values[node] = declared(node.name, held)
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                numbers = view_of(held.detach().resolve_conj().contiguous(), may_copy=True).copy()
            calls.append(Call(node.name, "secant.constant", {"value": numbers}, (node.name,)))
        else:
            values[node] = declared(node.name, node.meta.get("val"))
            if node.op == "call_function":
                op, names = _signature(node.target)
                given = [*zip(names or [""] * len(node.args), node.args), *node.kwargs.items()]
                arguments = named_arguments(op, [(name, argument(x)) for name, x in given])
                calls.append(Call(node.name, op, arguments, tuple(_names(values[node]))))
    inputs = tuple(node.name for node in module.graph.find_nodes(op="placeholder"))
    return Graph(inputs, tuple(results) if isinstance(results, list) else (results,), tuple(calls), metas)


def _signature(target: Any) -> tuple[str, list[str]]:
    """The op's name in the table, and those of its arguments if it has a schema."""
    if isinstance(target, torch._ops.OpOverload):
        return op_name(f"torch.ops.{target}"), [argument.name for argument in target._schema.arguments]
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}", []
    return op_name(f"{target.__module__}.{target.__name__}"), []


def _names(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    return [value.name if value else ""]
