"""How a call of an ATen op is stored in a source graph, and how it is run.

ATen's arguments have names, and one name may hold a tensor, a number, a symbolic size or a list of those. So a node
keeps its literal arguments as attributes and the others as inputs, with a Slot for each input that says where it goes.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args, get_origin

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.interop.graph.op_table import LEARNING, OUTPUT_COUNT, ForeignOp, Use, elements, use_of
from secant.interop.graph.source import SourceNode
from secant.ops._support.conversion import TracedScalar
from secant.tensor import Tensor, wrap

# A tensor or a number. A number that the graph computes stays traced here. For any other parameter it is read while
# tracing, as a size has to be.
Operand: TypeAlias = Annotated[Any, Use.TERM]

Recorded: TypeAlias = tuple[DType | None, ...]  # the dtypes that PyTorch had for a node's results


class Slot(NamedTuple):
    argument: str
    item: int | None  # its place, if the argument is a list
    is_number: bool  # a SymInt, SymFloat or SymBool, which the graph holds as a tensor without axes


@dataclass(frozen=True)
class AtenNode(SourceNode):
    slots: tuple[Slot, ...] = ()
    dtypes: Recorded = ()


class AtenOp(ForeignOp):
    """`implementation` serves all the op's overloads. Its parameters have ATen's names, with `x` for the main input.

    It may return a wider dtype than PyTorch's, which is then rounded once. `autocasts` marks an op whose operands
    autocast narrows.
    """

    def __init__(self, implementation: Callable[..., Any], autocasts: bool) -> None:
        super().__init__(self._run, since=1, outputs=None)
        self.implementation, self._autocasts = implementation, autocasts

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.implementation).parameters

    @property
    def learns(self) -> bool:  # type: ignore[override]
        return LEARNING in self.parameters

    def uses(self, node: Any) -> list[tuple[str, Use]]:
        return [(name, self._use(slot)) for name, slot in zip(node.inputs, node.slots)]

    def _use(self, slot: Slot) -> Use:
        use = self._uses_by_name.get(slot.argument, Use.DATA)
        return Use.KNOWN if slot.is_number and use is not Use.TERM else use

    @functools.cached_property
    def _uses_by_name(self) -> dict[str, Use]:
        return {name: use_of(parameter.annotation) for name, parameter in self.parameters.items()}

    def keywords(self, node: Any) -> dict[str, Any]:
        counted = {OUTPUT_COUNT: len(node.outputs)} if OUTPUT_COUNT in self.parameters else {}
        return node.attributes | counted | {"slots": node.slots, "recorded": node.dtypes}

    def input_name(self, position: int) -> str:
        return ""  # a position does not tell it

    def lacks(self, node: Any) -> list[str]:
        found = []
        for name in _argument_names(node):
            if name not in self.parameters or name in (LEARNING, OUTPUT_COUNT):
                found.append(f"the argument {name!r}")
            elif get_origin(modes := self.parameters[name].annotation) is Literal:
                value = node.attributes.get(name)
                found += [] if value in get_args(modes) else [f"{name}={value!r}"]
        return found

    def fault(self, node: Any) -> str | None:
        given = {*_argument_names(node), OUTPUT_COUNT, "dtype"}
        missing = [name for name, p in self.parameters.items() if p.default is p.empty and name not in given]
        return f"lacks the argument {missing[0]!r}" if missing else None

    def _run(self, /, *inputs: Tensor, slots: tuple[Slot, ...], recorded: Recorded, **arguments: Any) -> list[Any]:
        arguments = {name: list(x) if isinstance(x, tuple) else x for name, x in arguments.items()}
        first = recorded[0] if recorded else None
        for slot, x in zip(slots, inputs):
            value = self._number(slot, x) if slot.is_number else self._autocast(x, first)
            if slot.item is None:
                arguments[slot.argument] = value
            else:
                arguments.setdefault(slot.argument, [])[slot.item : slot.item + 1] = [value]
        if (
            "dtype" in self.parameters
            and arguments.get("dtype") is None
            and all(x.is_number or x.argument == "seed" for x in slots)
        ):
            arguments["dtype"] = first  # a factory takes PyTorch's default dtype
        returned = self.implementation(**arguments)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        for number, (x, dtype) in enumerate(zip(results, recorded)):
            results[number] = x if dtype is None or x.dtype == dtype else ops.astype(x, dtype)
        # New cells, so that a later write to a buffer cannot change a result that was the buffer itself
        return [wrap(x.value) if isinstance(x, Tensor) else x for x in results]

    def _number(self, slot: Slot, x: Tensor) -> Any:
        return elements(x)[0] if self._use(slot) is Use.KNOWN else wrap(x.value, TracedScalar)

    def _autocast(self, x: Tensor, recorded: DType | None) -> Tensor:
        """A graph does not spell out autocast's conversions, but they show in the dtypes of its results."""
        if self._autocasts and recorded in dtypes.FLOATS and x.dtype in dtypes.FLOATS and x.dtype != recorded:
            return ops.astype(x, recorded)
        return x


def _argument_names(node: AtenNode) -> dict[str, None]:
    return dict.fromkeys([*node.attributes, *(slot.argument for slot in node.slots)])
