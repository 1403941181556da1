"""Finding a layer norm or an RMS norm: x / sqrt(mean(x²) + eps), where x may be centred first."""

from secant.base.dtypes import float32, float64
from secant.base.sizes import is_static, product, same, same_shape
from secant.compiler.passes.matching import Matching
from secant.composites.norms import standardize
from secant.core.graph import Node, Var
from secant.core.value import Value, constant


def lifted_norm(matching: Matching, result: Var) -> Value | None:
    last = matching.maker(result, "multiply", "divide")
    if not last or result.dtype not in (float32, float64):
        return None
    if last.primitive.name == "divide":
        return _norm(matching, last.inputs[0], matching.maker(last.inputs[1], "sqrt"))
    found = (_norm(matching, x, _inverse_root(matching, factor)) for x, factor in (last.inputs, last.inputs[::-1]))
    return next(filter(None, found), None)


def _inverse_root(matching: Matching, var: Var) -> Node | None:
    inverse = matching.maker(var, "reciprocal", "divide")
    if inverse and (len(inverse.inputs) == 1 or matching.number(inverse.inputs[0]) == 1):
        return matching.maker(inverse.inputs[-1], "sqrt") if same_shape(var.shape, inverse.inputs[-1].shape) else None
    return matching.maker(var, "rsqrt")


def _norm(matching: Matching, x: Var, root: Node | None) -> Value | None:
    if not root or not (addition := matching.maker(root.inputs[0], "add")):
        return None
    for variance, small in (addition.inputs, addition.inputs[::-1]):
        eps, (squares, axes) = matching.number(small), _averaged(matching, variance)
        is_plain = eps is not None and eps > 0 and same_shape(variance.shape, addition.outputs[0].shape)
        if is_plain and squares and _squared(matching, squares) is x:
            centring = matching.maker(x, "subtract")
            centres = bool(centring and _averaged(matching, centring.inputs[1]) == (centring.inputs[0], axes))
            source = matching.value(centring.inputs[0] if centring and centres else x)
            return standardize(source, constant(eps, x.dtype), axes=axes, centres=centres)
    return None


def _averaged(matching: Matching, var: Var) -> tuple[Var | None, tuple[int, ...]]:
    """What a value is the mean of, and over which axes."""
    division = matching.maker(var, "divide")
    total = division and matching.maker(division.inputs[0], "reduce_sum")
    if not division or not total or not same_shape(var.shape, division.inputs[0].shape):
        return None, ()
    (x,), axes = total.inputs, total.params["axes"]
    count, divisor = product(x.shape[axis] for axis in axes), division.inputs[1]
    if is_static([count]):
        return (x, axes) if matching.number(divisor) == count else (None, ())
    conversion = matching.maker(divisor, "convert")
    size = conversion and matching.maker(conversion.inputs[0], "iota")
    return (x, axes) if size and not divisor.ndim and same(size.params["start"], count) else (None, ())


def _squared(matching: Matching, var: Var) -> Var | None:
    node = matching.maker(var, "multiply", "pow")
    if not node or not same_shape(var.shape, node.inputs[0].shape):
        return None
    x, other = node.inputs
    return x if (other is x if node.primitive.name == "multiply" else matching.number(other) == 2) else None
