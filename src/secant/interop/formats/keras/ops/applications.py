"""The layers that only the models of `keras.applications` have."""

from secant.interop.formats.keras.ops.common import in_training, layer, replaceable
from secant.interop.formats.keras.ops.noise import kept_share
from secant.interop.graph.op_table import Weight
from secant.tensor import Tensor


@layer("LayerScale")
@replaceable
def layer_scale(x: Tensor, gamma: Weight, *, init_values: float, projection_dim: int) -> Tensor:
    return x * gamma


@layer("StochasticDepth")
@replaceable
def stochastic_depth(
    x: Tensor, *, drop_path_rate: float, training: bool | None = None, learning: bool = False
) -> Tensor:
    """In training it drops whole examples."""
    if not (in_training(training, learning) and drop_path_rate):
        return x
    return x * kept_share((x.shape[0], *[1] * (x.ndim - 1)), drop_path_rate, x)


@layer("CustomScaleLayer")
@replaceable
def scaled_residual(x: Tensor, residual: Tensor, *, scale: float) -> Tensor:
    return x + residual * scale
