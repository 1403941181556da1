"""One FX graph as a secant program that reads PyTorch's tensors in place, and hands its results over, by DLPack.

secant's arrays are contiguous. So a tensor with other strides travels with its axes in the order of its memory, and
the program has the transposes, which it mostly folds into its kernels.
"""

import functools
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from secant.base.dlpack import view_of
from secant.base.dtypes import bfloat16, int64, uint16
from secant.base.errors import UnsupportedError
from secant.core.backend import DEFAULT_DEVICE
from secant.core.ownership import exclusive_array
from secant.core.value import from_host
from secant.interop.formats.pytorch.functionalization import Builder, Names, Variable
from secant.interop.formats.pytorch.fx import DTYPES, SYMBOLIC, graph_of, meta_of
from secant.interop.formats.pytorch.nodes import AtenOp
from secant.interop.formats.pytorch.ops import TABLE
from secant.interop.formats.pytorch.program import Call, Meta, Ref, dense_order
from secant.interop.graph.analysis import require_supported
from secant.interop.graph.source import SourceGraph
from secant.interop.runtime.interpreter import Runner
from secant.primitives.movement import inverse
from secant.tensor import Buffer, Tensor, wrap
from secant.transforms.spec import Spec

Order = tuple[int, ...] | None  # None is the usual one
LABEL = "the graph from torch.compile"
SEEDS = "seeds"


class CompiledGraph:
    """Computes `results` from the module's inputs. Those that are only `saved` for later may have any strides."""

    def __init__(
        self, module: torch.fx.GraphModule, results: Sequence[Node], saved: Collection[Node], freezes: bool
    ) -> None:
        graph, inputs = graph_of(module), module.graph.find_nodes(op="placeholder")
        _require_host(module)
        examples = [node.meta.get("val") for node in inputs]
        self._sizes = _as_dimensions(examples)
        self._passed = [n for n, x in enumerate(examples) if n not in self._sizes and x is not None]
        self._specs = {number: _spec(examples[number]) for number in self._passed}
        calls, self._draws = _seeded(graph.calls)
        outputs = tuple(Ref(_value_name(node)) for node in results)
        self._graph = replace(graph, inputs=(*graph.inputs, SEEDS), calls=calls, outputs=outputs)
        images = _images(module) if saved else set()
        self._orders = [_order_of_result(node, node in saved, node in images) for node in results]
        self._restoring = [order and inverse(order) for order in self._orders]
        self._is_number = [not isinstance(node.meta["val"], torch.Tensor) for node in results]
        self._weights: dict[int, _Frozen] | None = {} if freezes else None
        # Modules of one class share a graph, so a call must keep the frozen weights to itself until it ends.
        self._lock = threading.Lock() if freezes else nullcontext()
        self._runners: dict[tuple[Any, ...], tuple[Runner, list[int]]] = {}
        require_supported(self._source_graph(dict.fromkeys(self._passed), {}))

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with self._lock:
            return self._run(inputs) if self._orders else []

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        arrays, orders, frozen = {}, dict[int, Order](), {}
        for number in self._passed:
            x = inputs[number]
            if self._weights is not None and type(x) is torch.nn.Parameter and not x.is_inference():
                frozen[number], orders[number] = self._frozen(number, x), None
            else:
                arrays[number], orders[number] = _shared(x)
        key = (*orders.values(), *((number, id(cell)) for number, cell in frozen.items()))
        if key not in self._runners:
            graph = self._source_graph(orders, frozen)
            numbers = {name: number for number, name in enumerate(self._graph.inputs)}
            self._runners[key] = Runner(graph, DEFAULT_DEVICE), [numbers[name] for name in graph.inputs]
        runner, taken = self._runners[key]
        if self._draws:  # from PyTorch's generator, so that torch.manual_seed repeats a run
            arrays[len(inputs)] = torch.randint(2**63 - 1, (self._draws,)).numpy()
        results = runner(*[arrays[number] for number in taken])
        return list(map(_handed_over, results, self._restoring, self._is_number))

    def _frozen(self, number: int, parameter: torch.Tensor) -> Tensor:
        assert self._weights is not None
        if number not in self._weights:
            self._weights[number] = _Frozen()
        return self._weights[number].holding(parameter)

    def _source_graph(self, orders: dict[int, Order], frozen: dict[int, Tensor]) -> SourceGraph:
        builder, graph = Builder(LABEL, Names()), self._graph
        names, variables = list(map(builder.names.new, graph.inputs)), dict[int, Any]()
        declared = {SEEDS: Spec((self._draws,), int64)}
        for number, order in orders.items():
            name, spec = names[number], self._specs[number]
            shape = spec.shape or ()
            declared[name] = Spec([shape[axis] for axis in order], spec.dtype) if order else spec
            value = builder.apply("aten.permute", name, x=Ref(name), dims=inverse(order)).name if order else name
            variables[number] = Variable(value, graph.metas.get(name))
        for number, (source, axis) in self._sizes.items():
            size = builder.apply("aten.sym_size", names[number], x=Ref(variables[source].value), dim=axis)
            variables[number] = Variable(size.name)
        variables[len(names) - 1] = Variable(SEEDS, Meta(int64, (self._draws,), (1,), 0))
        found = map(builder.current, builder.inline(graph, [variables.get(number) for number in range(len(names))]))
        results = [
            (builder.names.new("result"), builder.apply("aten.permute", "stored", x=x, dims=[*order]) if order else x)
            for x, order in zip(list(found), self._orders)
        ]
        weights = {names[number]: cell for number, cell in frozen.items()}
        inputs = [name for name in declared if name not in weights]
        whole = builder.finish(inputs, results, declared=declared, weights=weights)
        return whole.between((), whole.outputs) if not builder.tokens else whole


class _Frozen:
    """A parameter as a weight, whose prepacked form lasts until PyTorch counts a write to it."""

    def __init__(self) -> None:
        self._cell: Any = None
        self._source: Any = None
        self._stamp: tuple[int, int, int] | None = None

    def holding(self, parameter: torch.Tensor) -> Tensor:
        stamp = parameter.data_ptr(), parameter._version, _fused_steps()[id(parameter)]
        if stamp != self._stamp or self._source() is not parameter:
            value = from_host(_array(parameter.contiguous()), DEFAULT_DEVICE)
            self._cell = wrap(value, Buffer) if self._cell is None else self._cell
            self._cell._value, self._source, self._stamp = value, weakref.ref(parameter), stamp
        return self._cell


@functools.cache
def _fused_steps() -> Counter[int]:
    """How often a fused optimizer has written to each parameter, by its id. PyTorch does not count those writes."""
    steps = Counter[int]()

    def count(optimizer: torch.optim.Optimizer, *_: object) -> None:
        steps.update(id(x) for group in optimizer.param_groups if group.get("fused") for x in group["params"])

    register_optimizer_step_post_hook(count)
    return steps


def _array(x: torch.Tensor) -> np.ndarray:
    x = x.detach()
    if x.is_complex() or x.dtype is torch.bfloat16:
        return view_of(x.resolve_conj(), may_copy=False)
    return np.from_dlpack(x)


def _shared(x: Any) -> tuple[np.ndarray, Order]:
    if not isinstance(x, torch.Tensor):
        return np.array(x), None
    if x.is_neg() or x._is_zerotensor():
        x = x.clone()
    order = None if x.is_contiguous() else dense_order(x.shape, x.stride())
    return _array(x.permute(order) if order else x.contiguous()), order


def _handed_over(result: Tensor, order: Sequence[int] | None, is_number: bool) -> Any:
    """PyTorch may write to what it gets. So a result that is also an input, a constant or another result is copied."""
    if is_number:
        return result.item()
    array = exclusive_array(result)
    array = np.array(result) if array is None else array
    x = (
        torch.from_dlpack(array.view(uint16)).view(torch.bfloat16)
        if array.dtype == bfloat16
        else torch.from_dlpack(array)
    )
    # Detached, since autograd would otherwise take it for a view, and forbid writes to it.
    return x.permute(order).detach() if order else x


def _value_name(node: Node) -> str:
    """As `graph_of` names it."""
    source: Any = node.args[0] if node.args else None
    return f"{_value_name(source)}.{node.args[1]}" if getattr(node.target, "__name__", "") == "getitem" else node.name


def _require_host(module: torch.fx.GraphModule) -> None:
    for node in module.graph.nodes:
        if isinstance(x := node.meta.get("val"), torch.Tensor) and x.device.type != "cpu":
            raise UnsupportedError(
                f"the secant back end takes tensors on the CPU, not on {x.device}. To run a module on a GPU, use "
                'sc.load(module, example=..., device="cuda").'
            )
        if isinstance(x, torch.Tensor) and meta_of(x).dtype is None:
            raise UnsupportedError(f"the secant back end takes no {x.layout} tensors of {x.dtype}.")


def _spec(example: Any) -> Spec:
    if not isinstance(example, torch.Tensor):
        return Spec((), np.dtype(example.node.pytype if isinstance(example, SYMBOLIC) else type(example)))
    return Spec([size if isinstance(size, int) else str(size) for size in example.shape], DTYPES[example.dtype])


def _as_dimensions(examples: Sequence[Any]) -> dict[int, tuple[int, int]]:
    """For each SymInt among the inputs that is a dimension of a tensor among them: that tensor and axis."""
    tensors = [(number, x) for number, x in enumerate(examples) if isinstance(x, torch.Tensor)]
    places = {str(size): (number, axis) for number, x in reversed(tensors) for axis, size in enumerate(x.shape)}
    return {n: places[str(x)] for n, x in enumerate(examples) if isinstance(x, torch.SymInt) and str(x) in places}


def _seeded(calls: Sequence[Call]) -> tuple[tuple[Call, ...], int]:
    """With a seed of its own for each random op, and how many those are."""
    seeded, count = [], 0
    for call in calls:
        if any(isinstance(op, AtenOp) and "seed" in op.parameters for op in TABLE.get(call.op, ())):
            call, count = replace(call, arguments=call.arguments | {"seed": [Ref(SEEDS), count]}), count + 1
        seeded.append(call)
    return tuple(seeded), count


def _images(module: torch.fx.GraphModule) -> set[Node]:
    """The results of convolutions, and what follows from those with the same batch and rank."""
    found: set[Node] = set()
    for node in module.graph.nodes:
        is_kept = not isinstance(node.target, torch._ops.OpOverload) or not node.target.is_view
        if node.target is torch.ops.aten.convolution.default or (
            is_kept and not found.isdisjoint(node.all_input_nodes)
        ):
            found.add(node)
    return found


def _order_of_result(node: Node, is_saved: bool, is_image: bool) -> Order:
    x = node.meta["val"]
    if not isinstance(x, torch.Tensor):
        return None
    if is_saved and is_image and x.ndim > 2:  # channels last, as the kernels have it
        return (0, *range(2, x.ndim), 1)
    order = dense_order(*meta_of(x)[1:3])
    return None if order == tuple(range(x.ndim)) else order
