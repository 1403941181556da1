"""Branches, loops, checks and writes to state. A check or a write gives a token, for which the outputs wait."""

from collections.abc import Callable
from typing import Any, NoReturn

from secant import ops
from secant.base import dtypes
from secant.base.errors import ShapeError, UnsupportedError
from secant.base.sizes import hints, is_static
from secant.interop.common import control_flow
from secant.interop.common.checks import require
from secant.interop.formats.pytorch.expressions import Expression, evaluated
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import aten, converted
from secant.interop.formats.pytorch.ops.symbolic import ON_TENSORS, number
from secant.interop.graph.op_table import Assigned, Carried, Measured
from secant.interop.runtime.export_scope import current_exporter
from secant.ops._support.conversion import is_scalar
from secant.quantization.straight_through import straight_through
from secant.tensor import Tensor, wrap
from secant.transforms import scan
from secant.transforms.custom import custom_vjp

Graph = Callable[..., list[Tensor]]


def _token() -> Tensor:
    return ops.asarray(True)


def _tensors(values: Any) -> list[Tensor]:
    return [number(x) if is_scalar(x) else x for x in values]


@aten("higher_order.cond")
def cond(pred: Operand, true_graph: Graph, false_graph: Graph) -> list[Tensor]:
    return control_flow.branch(converted(pred, dtypes.bool_), true_graph, false_graph)


@aten("higher_order.while_loop")
def while_loop(cond_graph: Graph, body_graph: Graph, carried: Operand) -> list[Tensor]:
    return control_flow.loop(lambda *state: cond_graph(*state)[0], body_graph, _tensors(carried))


@aten("higher_order.scan", "higher_order.map_impl")
def scanned(graph: Graph, xs: list[Tensor], carried: Operand = ()) -> list[Tensor]:
    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = graph(*state, *rows)
        return results[: len(state)], results[len(state) :]

    final, stacked = scan(step, _tensors(carried), xs)
    return [*final, *stacked]


@aten("_assert_scalar", "_assert_async")
def check(x: Operand, assert_msg: str = "an assertion of the model failed") -> Tensor:
    require(converted(x, dtypes.bool_), f"{assert_msg:.300}")
    return _token()


@aten("secant.check_sizes")
def check_sizes(tensors: Measured, conditions: list[tuple[Expression, str]]) -> Tensor:
    """What `torch.export` assumed about the inputs' sizes. An ONNX file checks it as it runs."""
    shapes = [x.shape for x in tensors]
    is_left_to_file = current_exporter() and not all(map(is_static, shapes))
    for condition, text in conditions:
        if is_left_to_file:
            holds = evaluated(condition, [list(map(number, shape)) for shape in shapes], ON_TENSORS)
            require(converted(holds, dtypes.bool_), f"the model was exported for {text:.300}")
        elif not evaluated(condition, shapes):
            given = " and ".join(str(hints(shape)) for shape in shapes)
            raise ShapeError(f"the model was exported for {text:.300}, but is given {given}. Export it for those.")
    return _token()


aten("secant.number")(number)


@aten("secant.assign")
def assign(x: Assigned, value: Tensor) -> Tensor:
    x[...] = converted(value, x.dtype)
    return _token()


@aten("secant.keep")
def keep(tensors: Measured) -> Tensor:
    """Keeps weights in the model although no output needs them, so that it has all of PyTorch's."""
    return _token()


@aten("secant.output")
def output(x: Carried) -> Tensor:
    return x


@aten("secant.by_mode")
def by_mode(in_eval: Tensor, in_training: Tensor, learning: bool = False) -> Tensor:
    return in_training if learning else in_eval


@aten("secant.refuse_training")
def refuse_training(dropouts: str, learning: bool = False) -> Tensor:
    if learning:
        raise UnsupportedError(
            f"PyTorch removed {dropouts:.300} as it decomposed the ops that secant lacks. Fine-tune the model in eval "
            "mode, or use nn.Dropout without inplace=True."
        )
    return _token()


@aten("secant.refuse_gradient")
def refuse_gradient(x: Tensor, sources: Measured, functions: str) -> Tensor:
    """x also counts as a function of `sources`, since a lost `backward` may have bridged a step such as `x > 0`."""

    def refuse(*_: Any) -> NoReturn:
        raise UnsupportedError(
            f"the model has no gradient, since torch.export drops the backward of {functions:.300}. Write that with "
            'plain ops, such as x + (f(x) - x).detach(), or train it by torch.compile(module, backend="secant").'
        )

    guarded = custom_vjp(lambda x, *_: x)
    guarded.defvjp(lambda x, *_: (x, None), refuse)
    return guarded(x, *(y for y in sources if y.dtype in dtypes.FLOATS))


@aten("secant.overwrite_data")
def overwrite_data(x: Tensor, value: Tensor) -> Tensor:
    """A write that autograd does not see: the new numbers, with the derivative of the old."""
    return wrap(straight_through(value.value, x.value)) if x.dtype in dtypes.FLOATS else value
