"""What the losses share: checking that outputs and targets belong together, and the reduction."""

from secant import ops
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal
from secant.composites.precision import widened
from secant.nn.checks import beside, floats, has_shape
from secant.ops._support.arguments import as_choice
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor, wrap

REDUCTIONS = ("mean", "sum", "none")


def reduced(losses: Tensor, reduction: str, count: Tensor | None = None) -> Tensor:
    """`count` is what the mean divides by, where that is not the number of elements."""
    if as_choice(reduction, "reduction", REDUCTIONS) == "none":
        return losses
    if reduction == "sum":
        return ops.sum(losses)
    return ops.mean(losses) if count is None else ops.sum(losses) / count


def wide(x: TensorLike, name: str, near: Tensor | None = None) -> Tensor:
    return wrap(widened(floats(x, name, near).value))


def require_same_length(output: Tensor, target: Tensor, output_name: str, target_name: str) -> None:
    if output.ndim and target.ndim and not must_equal(output.shape[0], target.shape[0]):
        raise ShapeError(
            f"{output_name} {hints(output.shape)} and {target_name} {hints(target.shape)} have different lengths, "
            f"{hint(output.shape[0])} and {hint(target.shape[0])}. Give one target for each input."
        )


def shaped_as(output: Tensor, output_name: str, other: TensorLike, name: str) -> Tensor:
    """An operand that must have the output's shape, in the output's dtype."""
    found = beside(other, name, output, output.dtype)
    if found.ndim == output.ndim:
        require_same_length(output, found, output_name, name)
    if not has_shape(found, output.shape):
        raise ShapeError(
            f"{output_name} {hints(output.shape)} and {name} {hints(found.shape)} must have one shape, since "
            "broadcasting would compare elements that do not belong together. Reshape one of them."
        )
    return found


def paired(**operands: TensorLike) -> list[Tensor]:
    """Operands of one shape, in the float dtype of the first."""
    (first, x), *others = operands.items()
    output = wide(x, first)
    return [output, *(shaped_as(output, first, other, name) for name, other in others)]


def weighted(losses: Tensor, weight: TensorLike, name: str = "weight") -> Tensor:
    if weight is None:
        return losses
    product = losses * beside(weight, name, losses, losses.dtype)
    if not has_shape(product, losses.shape):
        raise ShapeError(f"{name} must broadcast to {hints(losses.shape)}, but it makes that {hints(product.shape)}.")
    return product
