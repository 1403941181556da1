"""The table that gives a format's ops their meaning.

An op is a function of public ops. Its positional parameters are the node's inputs, and its keyword parameters the
node's attributes, so an attribute that it does not name is an error, as is a mode outside a `Literal`. An input's
annotation tells how the op uses it, from which a model learns what trains and what decides a shape.

An op with large attributes, such as a forest, is a class instead. Its constructor takes the attributes and checks them,
once, as the model loads. The instance is then called with the inputs.
"""

import enum
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from secant.base.errors import ModelError, TraceError
from secant.base.sizes import Size
from secant.interop.graph.source import SourceNode
from secant.interpreters.staging import known_elements
from secant.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Use(enum.Enum):
    DATA = enum.auto()
    WEIGHT = enum.auto()  # a float constant that arrives here trains
    TERM = enum.auto()  # an operand of an add or a multiply: it trains too, unless it is an epsilon or a mask
    STATISTIC = enum.auto()  # a running mean or variance, which the op updates in training
    ASSIGNED = enum.auto()  # the op writes to it, so it is state and does not train
    CARRIED = enum.auto()  # the result is this input, cast, sliced or reshaped
    MEASURED = enum.auto()  # only its shape and dtype are read
    KNOWN = enum.auto()  # its elements decide a shape, so they are known while the op is traced
    LISTED = enum.auto()  # the same, and the op gets them as a flat list


Weight: TypeAlias = Annotated[Tensor, Use.WEIGHT]
Term: TypeAlias = Annotated[Tensor, Use.TERM]
Statistic: TypeAlias = Annotated[Tensor, Use.STATISTIC]
Assigned: TypeAlias = Annotated[Tensor, Use.ASSIGNED]
Carried: TypeAlias = Annotated[Tensor, Use.CARRIED]
Measured: TypeAlias = Annotated[Tensor, Use.MEASURED]
Known: TypeAlias = Annotated[Tensor, Use.KNOWN]
Sizes: TypeAlias = Annotated[list[Size], Use.LISTED]
Integers: TypeAlias = Annotated[list[int], Use.LISTED]
Numbers: TypeAlias = Annotated[list[Any], Use.LISTED]

Ints: TypeAlias = tuple[int, ...]  # an attribute
Flag: TypeAlias = Literal[0, 1]

MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)  # what a damaged node makes an op raise

OUTPUT_COUNT = "output_count"  # a keyword parameter of this name is told how many outputs the node has
LEARNING = "learning"  # and one of this name is True once `model.train()` has been called


def elements(x: Tensor) -> list[Any]:
    """The numbers in an input that decides a shape. Integers among them may be symbolic sizes."""
    known = known_elements(x.value) if isinstance(x, Tensor) else x
    if known is None:
        raise TraceError(
            "the shape of the result depends on numbers that are being traced. Call the model outside jit and vmap "
            "(it is compiled already), or give it the input that decides the shape as a NumPy array from outside them."
        )
    return known.ravel().tolist()


class ForeignOp:
    """One op, from one version of its format on. It gives at most `outputs` results; None is any number."""

    _attributes: dict[str, inspect.Parameter]
    _inputs: list[inspect.Parameter]
    _uses: list[Use]
    _is_variadic: bool
    learns: bool

    def __init__(self, function: Callable[..., Any], since: int, outputs: int | None) -> None:
        self.function, self.since, self.outputs = function, since, outputs

    def __getattr__(self, name: str) -> Any:
        """The signature is read on first use, since a model needs few of a format's hundreds of ops."""
        if name not in ForeignOp.__annotations__:
            raise AttributeError(name)
        parameters = list(inspect.signature(self.function).parameters.values())
        if isinstance(self.function, type):
            parameters += list(inspect.signature(self.function.__call__).parameters.values())[1:]
        self._attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._inputs = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self._uses = [use_of(p.annotation) for p in self._inputs]
        self._is_variadic = any(p.kind is p.VAR_POSITIONAL for p in self._inputs)
        self.learns = LEARNING in self._attributes
        return getattr(self, name)

    def input_name(self, position: int) -> str:
        return self._inputs[min(position, len(self._inputs) - 1)].name

    def uses(self, node: SourceNode) -> list[tuple[str, Use]]:
        """Each input of the node, with its use. A function's `last_uses(node)` tells those that attributes decide."""
        uses = self._uses + self._uses[-1:] * (len(node.inputs) - len(self._uses))
        if last_uses := getattr(self.function, "last_uses", None):
            uses[len(self._uses) - 1 :] = [*last_uses(node), *uses[-1:] * len(node.inputs)]
        return list(zip(node.inputs, uses))

    def keywords(self, node: SourceNode) -> dict[str, Any]:
        return node.attributes | ({OUTPUT_COUNT: len(node.outputs)} if OUTPUT_COUNT in self._attributes else {})

    def run(self, node: SourceNode, inputs: list[Any], keywords: dict[str, Any]) -> Any:
        return self._instance(node)(*inputs) if isinstance(self.function, type) else self.function(*inputs, **keywords)

    def _instance(self, node: SourceNode) -> Callable[..., Any]:
        if self.function not in node.instances:
            node.instances[self.function] = self.function(**self.keywords(node))
        return node.instances[self.function]

    def lacks(self, node: SourceNode) -> list[str]:
        """What the node asks for and this op does not have."""
        found = []
        for name, value in node.attributes.items():
            if name not in self._attributes or name in (OUTPUT_COUNT, LEARNING):
                found.append(f"the attribute {name!r}")
            elif get_origin(modes := self._attributes[name].annotation) is Literal and not _is_among(value, modes):
                found.append(f"{name}={value!r}")
        if self.outputs is not None and any(node.outputs[self.outputs :]):
            found.append(f"{len(node.outputs)} outputs")
        return found

    def fault(self, node: SourceNode) -> str | None:
        """How the node breaks the op's rules, if it does."""
        if len(node.inputs) > len(self._inputs) and not self._is_variadic:
            return f"has {len(node.inputs)} inputs, but the op takes {len(self._inputs)}"
        for parameter, name in zip(self._inputs, node.inputs + ("",) * len(self._inputs)):
            if not name and parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                return f"lacks the input {parameter.name!r}"
        given = self.keywords(node)
        missing = [name for name, p in self._attributes.items() if p.default is p.empty and name not in given]
        if missing:
            return f"lacks the attribute {missing[0]!r}"
        try:
            if isinstance(self.function, type):
                self._instance(node)
        except (ModelError, *MISFITS) as error:
            return f"is malformed: {str(error).removesuffix('.')}"
        return None


def _is_among(value: Any, modes: Any) -> bool:
    return isinstance(value, int | str) and value in get_args(modes)


def use_of(annotation: Any) -> Use:
    options = (annotation, *get_args(annotation))  # it may be `Weight | None`
    return next((option.__metadata__[0] for option in options if get_origin(option) is Annotated), Use.DATA)


class OpTable(dict[str, list[ForeignOp]]):
    """An op's name -> its versions, oldest first."""

    def register(self, *names: str, since: int, outputs: int | None = 1) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            for name in names:
                others = [op for op in self.get(name, []) if op.since != since]
                self[name] = sorted([*others, ForeignOp(function, since, outputs)], key=lambda op: op.since)
            return function

        return add

    def find(self, node: SourceNode) -> ForeignOp | None:
        versions = self.get(node.op) or OWN_OPS.get(node.op, [])
        return next((op for op in reversed(versions) if op.since <= node.version), None)


OWN_OPS = OpTable()  # of the nodes that secant itself adds to a graph of any format
