"""From a PyTorch graph, whose ops write in place and through views, to nodes whose values never change.

A write makes a new value for its tensor, and is passed up through the views to the tensor that owns the memory. A view
is taken again when it is next read. That is the method of PyTorch's own functionalization.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from secant.interop.formats.pytorch.dialect import DIALECT
from secant.interop.formats.pytorch.nodes import AtenNode, Recorded, Slot
from secant.interop.formats.pytorch.program import Call, Graph, Meta, Ref, dense_order
from secant.interop.formats.pytorch.views import DROPOUTS, VIEWS, WHOLE, copies_in_training, is_view
from secant.interop.graph.source import SourceGraph

# What these assert holds by construction.
DROPPED: tuple[str, ...] = (
    "aten._assert_tensor_metadata",
    "aten.sym_constrain_range",
    "aten.sym_constrain_range_for_size",
)
DROPPED += ("aten._linalg_check_errors",)  # secant's own factorizations raise
CHECKS = ("aten._assert_scalar", "aten._assert_async")
STRIDED = ("as_strided", "as_strided_copy", "as_strided_scatter")  # these become ops on a whole storage
SCATTERS = {"aten.slice": "aten.slice_scatter", "aten.select": "aten.select_scatter"}
AUGMENTED = {f"aten.__i{name}__": f"aten.__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}
# These apply an op to each tensor of some lists, and have other names for its arguments.
FOR_EACH = "aten._foreach_"
EACH_OP = {"norm": "linalg_vector_norm", "clamp_min": "maximum", "clamp_max": "minimum"}
EACH_ARGUMENT = {"scalar": "other", "scalars": "other", "tensors1": "end", "weights": "weight"}
# A region is inlined. Its graph comes after this many settings, and before its operands.
GRAD_REGION = "higher_order.wrap_with_set_grad_enabled"
REGIONS = {GRAD_REGION: 1, "higher_order.wrap_with_autocast": 4}
# The names of a higher-order op's arguments. The last, which is not named, has what its graphs take from outside.
CONTROL_FLOW = {
    "higher_order.cond": ("pred", "true_graph", "false_graph"),
    "higher_order.while_loop": ("cond_graph", "body_graph", "carried"),
    "higher_order.scan": ("graph", "carried", "xs"),
    "higher_order.map_impl": ("graph", "xs"),
}


@dataclass(eq=False)
class Variable:
    """One of PyTorch's tensors or numbers."""

    value: str  # the name of its current value
    meta: Meta | None = None
    base: "Variable | None" = None  # of a view: the tensor that it was taken from,
    view: Call | None = None  # the call, with the names of values in it,
    place: int = 0  # and its place among that call's results
    views: list["Variable"] = field(default_factory=list)  # those that were taken from this


class Names:
    """Gives each value a name of its own, in all the subgraphs of a model."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    def new(self, wanted: str) -> str:
        name = wanted = wanted or "value"
        while self._taken[name]:
            self._taken[wanted] += 1
            name = f"{wanted}:{self._taken[wanted] - 1}"
        self._taken[name] = 1
        return name


class Builder:
    """Collects the nodes of one source graph."""

    def __init__(self, file: str, names: Names, averaging: dict[str, dict[str, Any]] | None = None) -> None:
        self.file, self.names = file, names
        self.averaging = averaging or {}  # by a running mean's name, what its batch norm takes in place of momentum=0
        self.nodes: list[AtenNode] = []
        self.tokens: list[str] = []  # of checks and writes, for which the outputs wait
        self.unreadable: dict[str, str] = {}
        self._tracks_gradients = True

    def add(self, call: Call, dtypes: Recorded = (), after: Sequence[str] = ()) -> tuple[str, ...]:
        """Add a node for a call whose Refs name values. The names of its results."""
        attributes, inputs, slots = {}, [], []
        for name, given in call.arguments.items():
            items = list(enumerate(given)) if isinstance(given, list) else [(None, given)]
            refs = [(item, x) for item, x in items if isinstance(x, Ref)]
            inputs += [x.name for _, x in refs]
            slots += [Slot(name, item, x.is_number) for item, x in refs]
            if not refs or len(refs) < len(items):
                is_list = isinstance(given, list)
                attributes[name] = tuple(None if isinstance(x, Ref) else x for x in given) if is_list else given
        outputs = tuple(name and self.names.new(name) for name in call.outputs)
        node = AtenNode(call.name, call.op, 1, tuple(inputs), outputs, attributes, tuple(after), tuple(slots), dtypes)
        self.nodes.append(node)
        return outputs

    def apply(self, op: str, name: str, /, **arguments: Any) -> Ref:
        return Ref(self.add(Call(name, op, arguments, (name,)))[0])

    def effect(self, op: str, name: str, /, **arguments: Any) -> None:
        self.tokens.append(self.apply(op, name, **arguments).name)

    def finish(self, inputs: Iterable[str], results: Sequence[tuple[str, Any]], **fields: Any) -> SourceGraph:
        """`results` pair each output's name, which must be reserved already, with a Ref to a value or a number."""
        for name, x in results:
            op, arguments = ("secant.output", {"x": Ref(x.name)}) if isinstance(x, Ref) else ("secant.number", {"x": x})
            self.add(Call(name, op, arguments, ()), after=self.tokens)
            self.nodes[-1] = replace(self.nodes[-1], outputs=(name,))
        fields = {"constants": {}, "declared": {}, "unreadable": self.unreadable} | fields
        return SourceGraph(DIALECT, self.file, (*inputs,), (*dict(results),), (*self.nodes,), **fields)

    def inline(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """Add a graph's calls. Its inputs and outputs are Variables or literals."""
        scope = dict(zip(graph.inputs, inputs, strict=True))
        for call in graph.calls:
            if call.op not in DROPPED:
                scope.update(zip(call.outputs, self._results(call, scope, graph.metas)))
        return [_mapped(lambda ref: scope[ref.name], x) for x in graph.outputs]

    def current(self, x: Any) -> Any:
        """A Ref to a Variable's value. A literal is itself."""
        if not isinstance(x, Variable):
            return x
        if x.base and x.view and (base := self.current(x.base)) != x.view.arguments["x"]:
            x.view = replace(x.view, arguments=x.view.arguments | {"x": base})
            before, x.value = Ref(x.value), self.add(x.view)[x.place]
            if copies_in_training(x.view):
                x.value = self.apply("secant.by_mode", x.view.name, in_eval=Ref(x.value), in_training=before).name
        return Ref(x.value, is_number=x.meta is None)

    def _results(self, call: Call, scope: dict[str, Any], metas: dict[str, Meta]) -> list[Any]:
        arguments = {name: _mapped(lambda ref: scope[ref.name], x) for name, x in call.arguments.items()}
        call, results = replace(call, arguments=arguments), [metas.get(name) for name in call.outputs]
        if call.op in REGIONS:
            return self._region(call)
        if call.op in CONTROL_FLOW:
            return self._pure(self._with_subgraphs(call), results)
        if call.op.startswith(FOR_EACH) and (calls := _one_by_one(call)):
            found = [self._call(each, [metas.get(each.outputs[0])]) for each in calls]
            return [x for (x,) in found]
        return self._call(call, results)

    def _call(self, call: Call, results: Sequence[Meta | None]) -> list[Any]:
        arguments = call.arguments
        mean, is_training = arguments.get("running_mean"), arguments.get("training")
        if (
            "batch_norm" in call.op
            and isinstance(mean, Variable)
            and arguments.get("momentum") == 0
            and not is_training
        ):
            arguments |= self.averaging.get(mean.value, {})
        if call.op in CHECKS:
            self.effect(call.op, call.name, **self._resolved(call).arguments)
            return []
        if isinstance(target := arguments.pop("out", None) if _has_out(call) else None, Variable):
            return self._in_place(call, target, results)
        functional = AUGMENTED.get(call.op) or (call.op if call.op.endswith("__") else call.op.removesuffix("_"))
        if functional != call.op and isinstance(target := arguments.get("x"), Variable):
            return self._in_place(replace(call, op=functional), target, results)
        return self._pure(call, results)

    def _resolved(self, call: Call) -> Call:
        arguments = {name: _mapped(self.current, x, Variable) for name, x in call.arguments.items()}
        return replace(call, arguments=arguments)

    def _pure(self, call: Call, metas: Sequence[Meta | None]) -> list[Variable]:
        if call.op.removeprefix("aten.") in STRIDED and (order := _storage_order(call)) is not None:
            return self._strided(call, order, metas)
        return self._emitted(call, metas)

    def _emitted(self, call: Call, metas: Sequence[Meta | None]) -> list[Variable]:
        x, call, first = call.arguments.get("x"), self._resolved(call), next(iter(metas), None)
        values = self.add(call, tuple(meta and meta.dtype for meta in metas))
        self.unreadable |= {name: "float8 or sparse" for name, meta in zip(values, metas) if meta and not meta.dtype}
        if isinstance(x, Variable) and is_view(call, x.meta, first):
            views = [Variable(value, meta, x, call, place) for place, (value, meta) in enumerate(zip(values, metas))]
            x.views += views
            return views
        return list(map(Variable, values, metas))

    def _in_place(self, call: Call, target: Variable, metas: Sequence[Meta | None]) -> list[Variable]:
        if call.op in VIEWS - DROPOUTS:
            self._become_view(target, call, metas)
        else:
            (new,) = self._pure(replace(call, outputs=(call.name.rpartition("/")[2],)), [target.meta])
            self._write(target, Ref(new.value), call.name)
        return [target]

    def _become_view(self, x: Variable, call: Call, metas: Sequence[Meta | None]) -> None:
        """As in `unsqueeze_`. A stand-in takes the place of what x was, also for the views that x had."""
        before = replace(x)
        for view in x.views:
            view.base = before
        if x.base:
            x.base.views[x.base.views.index(x)] = before
        (view,) = self._pure(replace(call, arguments=call.arguments | {"x": before}), metas)
        vars(x).update(vars(view))
        if x.base:
            x.base.views[-1] = x

    def _write(self, x: Variable, new: Ref, name: str) -> None:
        old = self.current(x)
        if x.base and x.view:
            self._write(x.base, self._written_back(x, x.view, new, name), name)
            x.view = replace(x.view, arguments=x.view.arguments | {"x": Ref(x.base.value)})
        if not self._tracks_gradients:
            new = self.apply("secant.overwrite_data", name, x=old, value=new)
        x.value = new.name

    def _written_back(self, x: Variable, view: Call, new: Ref, name: str) -> Ref:
        """The view's base, with `new` in place of the view's elements."""
        base = view.arguments["x"]
        if x.meta and x.base and x.base.meta and x.meta.dtype != x.base.meta.dtype:
            return self.apply(f"a write to {view.op} of another dtype", name, x=base, value=new)  # which is refused
        if view.op == "aten.detach":
            return self.apply("secant.overwrite_data", name, x=base, value=new)
        if copies_in_training(view):
            return self.apply("secant.by_mode", name, in_eval=new, in_training=base)
        if view.op in WHOLE:
            return self.apply("aten.reshape_as", name, x=new, other=base)
        if view.op in SCATTERS:
            return self.apply(SCATTERS[view.op], name, **view.arguments, src=new)
        positions = self.apply("secant.positions", name, x=base)
        chosen = self.add(replace(view, arguments=view.arguments | {"x": positions}))[x.place]
        return self.apply("aten.put", name, x=base, index=Ref(chosen), source=new)

    def _strided(self, call: Call, order: Sequence[int], metas: Sequence[Meta | None]) -> list[Variable]:
        """as_strided addresses the memory of the whole base, so it gets that in the order of its strides."""
        arguments = dict(call.arguments)
        x, source = arguments["x"], arguments.pop("src", None)
        if arguments.get("storage_offset") is None:
            arguments["storage_offset"] = x.meta.offset
        owner = Variable(self.current(x).name, x.meta) if source else _owner(x)
        (storage,) = self._emitted(
            Call(call.name, "aten.permute", {"x": owner, "dims": [*order]}, ("storage",)), [x.meta]
        )
        op = "secant.strided_copy" if call.op == "aten.as_strided_copy" else "secant.strided"
        results = self._emitted(replace(call, op=op, arguments=arguments | {"x": storage}), metas)
        if not source:
            return results
        self._write(results[0], self.current(source), call.name)
        return [owner]

    def _region(self, call: Call) -> list[Any]:
        graph, *operands = list(call.arguments.values())[REGIONS[call.op] :]
        before = self._tracks_gradients
        self._tracks_gradients = tracks = bool(call.arguments["0"]) if call.op == GRAD_REGION else before
        results = self.inline(graph, operands)
        self._tracks_gradients = before
        for x in {id(x): x for x in results if isinstance(x, Variable) and x.meta and not tracks}.values():
            if x not in operands:
                self._become_view(x, Call(call.name, "aten.detach", {}, ("detach",)), [x.meta])
        return results

    def _with_subgraphs(self, call: Call) -> Call:
        *named, operands = call.arguments.values()
        shared = [Variable(self.current(x).name, x.meta) if isinstance(x, Variable) else x for x in operands]
        values = [self._subgraph(x, shared) if isinstance(x, Graph) else x for x in named]
        return replace(call, arguments=dict(zip(CONTROL_FLOW[call.op], values, strict=True)))

    def _subgraph(self, graph: Graph, shared: Sequence[Any]) -> SourceGraph:
        inner, own = Builder(self.file, self.names, self.averaging), graph.inputs[: len(graph.inputs) - len(shared)]
        inputs = [Variable(self.names.new(name), graph.metas.get(name)) for name in own]
        names = [x.value for x in inputs]
        results = inner.inline(graph, [*inputs, *shared])
        return inner.finish(names, [(self.names.new("result"), inner.current(x)) for x in results])


def _mapped(function: Callable[[Any], Any], x: Any, kind: type = Ref) -> Any:
    if isinstance(x, list):
        return [_mapped(function, item, kind) for item in x]
    return function(x) if isinstance(x, kind) else x


def _one_by_one(call: Call) -> list[Call]:
    """The calls that a functional foreach op stands for. There are none for a form that is not supported."""
    name, given = call.op.removeprefix(FOR_EACH), call.arguments
    if name.endswith("_") or isinstance(given.get("scalars"), Variable):
        return []
    renamed = EACH_ARGUMENT | ({"scalars": "value"} if name.startswith("addc") else {})
    return [
        Call(
            call.name,
            f"aten.{EACH_OP.get(name, name)}",
            {renamed.get(key, key): x[number] if isinstance(x, list) else x for key, x in given.items()},
            (output,),
        )
        for number, output in enumerate(call.outputs)
    ]


def _has_out(call: Call) -> bool:
    """Whether `out` is where the result goes. In a backward op it is the forward op's result."""
    return not call.op.endswith("_backward")


def _owner(x: Variable) -> Variable:
    while x.base:
        x = x.base
    return x


def _storage_order(call: Call) -> tuple[int, ...] | None:
    """The axes of the tensor that owns the memory. None if its layout is not known, and then the op is refused."""
    x = call.arguments["x"]
    owner: Any = x if "src" in call.arguments else _owner(x)
    if owner.meta.offset != 0 or (x.meta.offset is None and call.arguments.get("storage_offset") is None):
        return None
    return dense_order(owner.meta.shape, owner.meta.strides)
