"""ONNX Runtime's mixtures of experts. Each token goes through only the MLPs that its router picks."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from secant import nn, ops
from secant.base.dtypes import uint8
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import ceil_divide, product
from secant.interop.common.checks import require_shape
from secant.interop.formats.onnx.ops.common import onnx_op, wide
from secant.interop.graph.op_table import Flag, Weight
from secant.quantization.experts import expert_matmul
from secant.quantization.packing import Packed, unpack_bits
from secant.quantization.quantized import LARGEST_GROUP
from secant.quantization.scheme import Scheme
from secant.tensor import Tensor, wrap

Activation = Literal["relu", "gelu", "silu", "swiglu", "identity"]
Fusion = Literal[0, 1, 2]  # SwiGLU's two projections are apart, interleaved, or one after the other
Bits = Literal[2, 4, 8]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": nn.relu,
    "gelu": functools.partial(nn.gelu, approximate="tanh"),
    "silu": nn.silu,
    "identity": lambda x: x,
}


class Stack(NamedTuple):
    """A linear layer for each expert: (experts, outputs, inputs)."""

    arrays: list[Tensor]
    bias: Tensor | None
    scheme: Scheme | None = None
    int8_activations: bool = False

    def __call__(self, x: Tensor, experts: Tensor) -> Tensor:
        operands = (array.value for array in (x, experts, *self.arrays))
        y = wrap(expert_matmul(*operands, scheme=self.scheme, transposed=True, int8_activations=self.int8_activations))
        return y if self.bias is None else y + self.bias[experts]


class Mlp(NamedTuple):
    first: Stack
    second: Stack
    third: Stack | None  # it multiplies the activated first
    activation: str
    fusion: int
    alpha: float
    beta: float
    limit: float

    def __call__(self, x: Tensor, experts: Tensor) -> Tensor:
        gate, up = self.first(x, experts), self.third and self.third(x, experts)
        if self.activation != "swiglu":
            gate = ACTIVATIONS[self.activation](gate)
            return self.second(gate if up is None else gate * up, experts)
        if up is None:
            gate, up = ops.split(gate, 2, axis=1) if self.fusion == 2 else (gate[:, ::2], gate[:, 1::2])
        gate, up = ops.minimum(gate, self.limit), ops.clip(up, -self.limit, self.limit)
        return self.second(gate * ops.sigmoid(self.alpha * gate) * (up + self.beta), experts)


def _mixed(x: Tensor, logits: Tensor, mlp: Mlp, k: int, normalize: int, shares: Tensor | None = None) -> Tensor:
    """The experts are picked by `logits`, and weighted by `shares`, or else by the softmax of the logits."""
    tokens = ops.reshape(wide(x), (product(x.shape[:-1]), x.shape[-1]))
    require_shape(logits, (tokens.shape[0], mlp.first.arrays[0].shape[0]), "router_probs")
    _, chosen = ops.topk(logits, k, axis=1)
    shares = ops.take_along_axis(nn.softmax(wide(logits), axis=1) if shares is None else wide(shares), chosen, axis=1)
    if normalize:
        total = ops.sum(shares, axis=1, keepdims=True)
        shares = shares / ops.where(total == 0, 1, total)
    results = ops.reshape(mlp(ops.repeat(tokens, k, axis=0), ops.ravel(chosen)), (*chosen.shape, x.shape[-1]))
    return ops.astype(ops.reshape(ops.sum(results * shares[..., None], axis=1), x.shape), x.dtype)


@onnx_op("com.microsoft.MoE", since=1)
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    first: Weight,
    first_bias: Weight | None = None,
    second: Weight | None = None,
    second_bias: Weight | None = None,
    third: Weight | None = None,
    third_bias: Weight | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: Activation = "relu",
    k: int = 1,
    normalize_routing_weights: Flag = 0,
    swiglu_fusion: Fusion = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: Literal[0] = 0,
    use_sparse_mixer: Literal[0] = 0,
) -> Tensor:
    if second is None:
        raise ModelError("fc2_experts_weights must be given.")
    up = None if third is None else Stack([third], third_bias)
    activation = activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    mlp = Mlp(Stack([first], first_bias), Stack([second], second_bias), up, *activation)
    return _mixed(x, logits, mlp, k, normalize_routing_weights)


def _quantized_stack(
    packed: Any, scales: Any, bias: Tensor | None, zero_points: Tensor | None, *, bits: int, accuracy_level: int
) -> Stack:
    """The scales are for each row, or for each block of one."""
    if packed is None or scales is None or packed.dtype != uint8 or packed.shape[:2] != scales.shape[:2]:
        raise ShapeError(
            "each layer needs uint8 weights of (experts, outputs, packed inputs), and scales for each output. "
            "Weights that are prepacked for CUDA are not supported: export the model for the CPU."
        )
    length, is_by_blocks = int(packed.shape[2]) * 8 // bits, scales.ndim == 3
    parameters = [scales]
    if zero_points is not None:
        parameters.append(wrap(unpack_bits(zero_points.value, bits))[..., : scales.shape[-1]])
    if is_by_blocks:
        size = ceil_divide(length, int(scales.shape[2]))
    else:  # the kernels take only groups of a bounded size
        size = math.gcd(length, LARGEST_GROUP)
        parameters = [ops.repeat(x[..., None], length // size, axis=2) for x in parameters]
    scheme = Scheme(bits, "unsigned", size, 2 ** (bits - 1) if zero_points is None else None, Packed(length))
    return Stack([packed, *parameters], bias, scheme, is_by_blocks and accuracy_level == 4)


@onnx_op("com.microsoft.QMoE", since=1)
def quantized_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_scales: Tensor,
    first_bias: Weight | None = None,
    second: Tensor | None = None,
    second_scales: Tensor | None = None,
    second_bias: Weight | None = None,
    third: Tensor | None = None,
    third_scales: Tensor | None = None,
    third_bias: Weight | None = None,
    first_zero_points: Tensor | None = None,
    second_zero_points: Tensor | None = None,
    third_zero_points: Tensor | None = None,
    shares: Tensor | None = None,
    *,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: Activation = "relu",
    block_size: int = 0,  # the scales' shapes tell it too
    expert_weight_bits: Bits = 4,
    fc1_expert_weight_bits: Literal[0, 2, 4, 8] = 0,
    fc2_expert_weight_bits: Literal[0, 2, 4, 8] = 0,
    fc3_expert_weight_bits: Literal[0, 2, 4, 8] = 0,
    k: int = 1,
    normalize_routing_weights: Flag = 0,
    quant_type: Literal["int"] = "int",
    swiglu_fusion: Fusion = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: Literal[0] = 0,
    use_sparse_mixer: Literal[0] = 0,
    weights_prepacked: Literal[-1, 0] = -1,
) -> Tensor:
    def stack(bits: int, *arrays: Any) -> Stack:
        return _quantized_stack(*arrays, bits=bits or expert_weight_bits, accuracy_level=accuracy_level)

    gate = stack(fc1_expert_weight_bits, first, first_scales, first_bias, first_zero_points)
    down = stack(fc2_expert_weight_bits, second, second_scales, second_bias, second_zero_points)
    up = None if third is None else stack(fc3_expert_weight_bits, third, third_scales, third_bias, third_zero_points)
    mlp = Mlp(gate, down, up, activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    # ONNX Runtime's CPU kernel takes the softmax of only the chosen logits, whatever the attribute says.
    return _mixed(x, logits, mlp, k, normalize_routing_weights or shares is None, shares)
