"""Losses as Modules. Each holds the settings of its function, and is called with the function's tensors."""

from collections.abc import Callable
from dataclasses import KW_ONLY, fields
from typing import Any, ClassVar

from secant.nn import losses
from secant.nn.building import Layer, plain_layer
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
]


@plain_layer
class _Loss(Layer):
    _function: ClassVar[Callable[..., Tensor]]

    def forward(self, *tensors: TensorLike, **named: Any) -> Tensor:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return type(self)._function(*tensors, **named, **settings)


@plain_layer
class CrossEntropyLoss(_Loss):
    """`cross_entropy` as a Module."""

    _function = losses.cross_entropy

    weight: TensorLike = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0


@plain_layer
class NLLLoss(_Loss):
    """`nll_loss` as a Module."""

    _function = losses.nll_loss

    weight: TensorLike = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"


@plain_layer
class BCELoss(_Loss):
    """`binary_cross_entropy` as a Module."""

    _function = losses.binary_cross_entropy

    weight: TensorLike = None
    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits` as a Module."""

    _function = losses.binary_cross_entropy_with_logits

    weight: TensorLike = None
    _: KW_ONLY
    reduction: str = "mean"
    pos_weight: TensorLike = None


@plain_layer
class KLDivLoss(_Loss):
    """`kl_div` as a Module."""

    _function = losses.kl_div

    _: KW_ONLY
    reduction: str = "mean"
    log_target: bool = False


@plain_layer
class MSELoss(_Loss):
    """`mse_loss` as a Module."""

    _function = losses.mse_loss

    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class L1Loss(_Loss):
    """`l1_loss` as a Module."""

    _function = losses.l1_loss

    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class HuberLoss(_Loss):
    """`huber_loss` as a Module."""

    _function = losses.huber_loss

    reduction: str = "mean"
    delta: float = 1.0


@plain_layer
class SmoothL1Loss(_Loss):
    """`smooth_l1_loss` as a Module."""

    _function = losses.smooth_l1_loss

    _: KW_ONLY
    reduction: str = "mean"
    beta: float = 1.0


@plain_layer
class PoissonNLLLoss(_Loss):
    """`poisson_nll_loss` as a Module."""

    _function = losses.poisson_nll_loss

    log_input: bool = True
    full: bool = False
    _: KW_ONLY
    eps: float = 1e-8
    reduction: str = "mean"


@plain_layer
class GaussianNLLLoss(_Loss):
    """`gaussian_nll_loss` as a Module."""

    _function = losses.gaussian_nll_loss

    _: KW_ONLY
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"


@plain_layer
class HingeLoss(_Loss):
    """`hinge_loss` as a Module."""

    _function = losses.hinge_loss

    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class SoftMarginLoss(_Loss):
    """`soft_margin_loss` as a Module."""

    _function = losses.soft_margin_loss

    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class MultiMarginLoss(_Loss):
    """`multi_margin_loss` as a Module."""

    _function = losses.multi_margin_loss

    p: int = 1
    margin: float = 1.0
    weight: TensorLike = None
    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class HingeEmbeddingLoss(_Loss):
    """`hinge_embedding_loss` as a Module."""

    _function = losses.hinge_embedding_loss

    margin: float = 1.0
    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class MarginRankingLoss(_Loss):
    """`margin_ranking_loss` as a Module."""

    _function = losses.margin_ranking_loss

    margin: float = 0.0
    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class CosineEmbeddingLoss(_Loss):
    """`cosine_embedding_loss` as a Module."""

    _function = losses.cosine_embedding_loss

    margin: float = 0.0
    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class TripletMarginLoss(_Loss):
    """`triplet_margin_loss` as a Module."""

    _function = losses.triplet_margin_loss

    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    _: KW_ONLY
    reduction: str = "mean"


@plain_layer
class CTCLoss(_Loss):
    """`ctc_loss` as a Module."""

    _function = losses.ctc_loss

    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False
