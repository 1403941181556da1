"""From a graph of primitives to a graph of ONNX nodes, in two passes.

The first is the compiler's own rewriting, with the early forms in front: they put convolutions and pools in ONNX's
layout, and the transposes between layers cancel. The second replaces every primitive that is left by its form.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from secant.base.errors import UnsupportedError
from secant.compiler.passes import layout, simplify
from secant.compiler.rewriting import rewrite
from secant.core.graph import Graph
from secant.core.observing import current_origin
from secant.core.primitive import Composite, Primitive
from secant.core.registry import primitives
from secant.core.value import Value
from secant.interop.formats.onnx.export import checks, nodes
from secant.interop.formats.onnx.export.tracing import shown
from secant.interpreters.staging import Staging
from secant.primitives.indexing import checked

WRITTEN_AS_THEY_ARE = (nodes.onnx_node, nodes.onnx_map, nodes.onnx_sizes, nodes.onnx_defines)

# Rules that see the graph before any form does, in the manner of the compiler's.
first_rules: list[Callable[..., Any]] = [checks.without_repeated_check]


def translated(graph: Graph) -> Graph:
    first = {name: [_by_first_rules, _early] for name in primitives}
    simple = rewrite(graph, first, simplify.rules, layout.rules)
    with _Translator(graph.scope, graph.device) as translator:
        outputs = simple.evaluate([translator.new_input(var.type) for var in simple.inputs])
        return translator.graph(checks.after(translator.conditions, outputs))


def _by_first_rules(primitive: Primitive, *operands: Value, **params: Any) -> Any:
    with _naming(primitive):
        return next(filter(None, (rule(primitive, *operands, **params) for rule in first_rules)), None)


def _early(primitive: Primitive, *operands: Value, **params: Any) -> Any:
    form = nodes.early_forms.get(primitive.name)
    return form and _applied(form, primitive, operands, params)


class _Translator(Staging):
    conditions: tuple[Value, ...] = ()  # the checks whose result nothing reads

    def record(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any], result: Any) -> Any:
        if primitive in WRITTEN_AS_THEY_ARE:
            return super().record(primitive, operands, params, result)
        if primitive is checked:
            zeros = checks.checked_range(operands[0], **params)
            self.conditions += () if params["complaint"].about in ("index", "label") else (zeros,)
            return operands[0] + zeros
        form = nodes.forms.get(primitive.name) or nodes.early_forms.get(primitive.name)
        found = form and _applied(form, primitive, operands, params)
        if found is None and isinstance(primitive, Composite):
            return primitive.decomposition(*operands, **params)
        if found is None:
            with _naming(primitive):
                raise UnsupportedError("ONNX has no such op. Compute it outside, or give it sc.extend.onnx_form.")
        return found


def _applied(form: Callable[..., Any], primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
    with _naming(primitive):
        return form(primitive.type_rule(*(x.type for x in operands), **params), *operands, **params)


@contextmanager
def _naming(primitive: Primitive) -> Iterator[None]:
    """Have a refusal name the primitive that it began with, and the user's op and line."""
    try:
        yield
    except UnsupportedError as error:
        if error.op:
            raise
        origin = current_origin()
        user = f" (in {origin.op})" if origin and origin.op not in ("", primitive.name) else ""
        refusal = UnsupportedError(f"{primitive.name}{user} cannot be written: {error}{shown(origin)}")
        refusal.op = "export"
        raise refusal from None
