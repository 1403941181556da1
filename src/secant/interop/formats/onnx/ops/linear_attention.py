"""Linear attention and the ops around it in hybrid language models, which carry a state from call to call."""

from typing import Any, Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.errors import ModelError, UnsupportedError
from secant.base.sizes import product
from secant.interop.formats.onnx.ops.common import in_float32, onnx_op, wide
from secant.interop.formats.onnx.ops.layers import rms_normalization
from secant.interop.graph.op_table import Flag, Weight
from secant.tensor import Tensor
from secant.transforms import scan

Activation = Literal["none", "silu", "swish"]
UpdateRule = Literal["linear", "gated", "delta", "gated_delta"]

L2_EPSILON = 1e-12


@onnx_op("CausalConvWithState", since=27, outputs=2)
def causal_conv_with_state(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    past: Tensor | None = None,
    *,
    activation: Activation = "none",
    dilation: int = 1,
) -> list[Tensor]:
    taps, length = int(weight.shape[2]), x.shape[2]
    if past is None:
        past = ops.zeros((*x.shape[:2], (taps - 1) * dilation), dtype=x.dtype)
    history = ops.concat([past, x], axis=2)
    single = ops.astype(history, dtypes.promote(x.dtype, dtypes.float32))
    terms = [single[:, :, tap * dilation : tap * dilation + length] * weight[:, :, tap] for tap in range(taps)]
    y = sum(terms[1:], terms[0]) + (0 if bias is None else bias[:, None])
    return [ops.astype(y if activation == "none" else nn.silu(y), x.dtype), history[:, :, length:]]


@onnx_op("LinearAttention", since=27, outputs=3)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,  # a hint that changes no result
    scale: float = 0.0,
    update_rule: UpdateRule = "gated_delta",
    v_num_heads: int = 0,
    output_count: int,
) -> list[Tensor]:
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, rate is not None):
        raise ModelError(f"the inputs decay and beta do not fit the update rule {update_rule!r}.")
    heads, (batch, length, _) = v_num_heads or kv_num_heads, query.shape

    def by_step(x: Tensor, count: Any, copies: int = 1) -> Tensor:
        """(time, batch, heads, 1, width)"""
        parts = ops.reshape(ops.astype(x, dtypes.float32), (batch, length, count, 1, x.shape[2] // count))
        return ops.swapaxes(ops.repeat(parts, copies, axis=2), 0, 1)

    width, readers = query.shape[2] // q_num_heads, max(q_num_heads // kv_num_heads, 1)
    key_heads = int(key.shape[2] // width)  # ONNX Runtime lets heads share a key, or a query
    steps = {"key": by_step(key, key_heads, heads // key_heads), "value": by_step(value, heads)}
    queries = by_step(query, q_num_heads, heads * readers // q_num_heads)
    steps["query"] = ops.reshape(queries, (length, batch, heads, readers, width))
    if decay is not None:
        steps["kept"] = ops.exp(by_step(decay, heads)).mT
    if rate is not None:
        steps["rate"] = by_step(rate, rate.shape[2])

    def step(state: Tensor, now: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        state = state * now["kept"] if "kept" in now else state
        written = now["rate"] * (now["value"] - now["key"] @ state) if "rate" in now else now["value"]
        state = state + now["key"].mT * written
        return state, [now["query"] @ state, *([state] if output_count > 2 else [])]

    if past is None:
        past = ops.zeros((batch, heads, width, steps["value"].shape[-1]), dtype=query.dtype)
    present, (read, *states) = scan(step, ops.astype(past, dtypes.float32), steps)
    y = ops.reshape(ops.swapaxes(read, 0, 1), (batch, length, value.shape[2] * readers)) * (scale or int(width) ** -0.5)
    kept = [present, *(ops.swapaxes(every, 0, 1) for every in states)]
    return [ops.astype(y, query.dtype), *(ops.astype(state, past.dtype) for state in kept)]


@onnx_op("com.microsoft.CausalConvWithState", since=1, outputs=2)
def causal_conv_in_either_layout(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    past: Tensor | None = None,
    *,
    activation: Activation = "none",
    channels_last: Flag = 0,
    dilation: int = 1,
    ndim: Literal[1] = 1,
    state_window: Literal[0] = 0,
) -> list[Tensor]:
    if not channels_last:
        return causal_conv_with_state(x, weight, bias, past, activation=activation, dilation=dilation)
    history = None if past is None else _packed(past).mT
    results = causal_conv_with_state(_packed(x).mT, weight, bias, history, activation=activation, dilation=dilation)
    return [ops.reshape(y.mT, (y.shape[0], y.shape[2], *x.shape[2:])) for y in results]


def _packed(x: Tensor) -> Tensor:
    """(batch, time, all further axes)"""
    return ops.reshape(x, (*x.shape[:2], product(x.shape[2:])))


@onnx_op("com.microsoft.LinearAttention", since=1, outputs=2)
def linear_attention_of_onnxruntime(
    *inputs: Any,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: Literal[0] = 0,
    update_rule: UpdateRule = "gated_delta",
) -> list[Tensor]:
    heads: dict[str, Any] = {"kv_num_heads": kv_num_heads, "q_num_heads": q_num_heads}
    return linear_attention(*inputs, scale=scale, update_rule=update_rule, output_count=2, **heads)


@onnx_op("com.microsoft.GatedDeltaNet", since=1, outputs=2)
def gated_delta_net(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    past: Tensor | None = None,
    log_strength: Weight | None = None,
    decay_bias: Weight | None = None,
    *,
    beta_activation: Literal["none", "sigmoid"] = "none",
    chunk_size: int = 64,
    gate_activation: Literal["none", "softplus", "qwen"] = "none",
    qk_l2_norm: Flag = 0,
    scale: float = 0.0,
    state_update_capacity: Literal[0] = 0,
    update_rule: UpdateRule = "gated_delta",
) -> list[Tensor]:
    """The inputs are (batch, time, heads, width), and the state is the transpose of LinearAttention's."""
    if offsets is not None or query.ndim != 4:
        raise UnsupportedError("packed sequences are not supported. Export the model without paged attention.")
    query, key = wide(query), wide(key)
    if qk_l2_norm:
        query, key = (x * ops.rsqrt(ops.sum(x * x, axis=-1, keepdims=True) + L2_EPSILON) for x in (query, key))
    if decay is not None and gate_activation != "none":
        strength = ops.reshape(ops.exp(log_strength), (-1, *(1,) * (decay.ndim - 3)))
        bias = ops.reshape(decay_bias, (strength.shape[0], *(-1,) * (decay.ndim - 3)))
        decay = -strength * nn.softplus(wide(decay) + bias)
    if rate is not None and beta_activation == "sigmoid":
        rate = ops.sigmoid(wide(rate))
    gates = [None if x is None else _packed(x) for x in (decay, rate)]
    y, present = linear_attention_of_onnxruntime(
        *map(_packed, (query, key, value)),
        None if past is None else past.mT,
        *gates,
        kv_num_heads=int(value.shape[2]),
        q_num_heads=int(query.shape[2]),
        scale=scale,
        update_rule=update_rule,
    )
    return [ops.astype(ops.reshape(y, value.shape), value.dtype), present.mT]


@onnx_op("com.microsoft.LinearAttentionGate", since=1, outputs=2)
@in_float32
def linear_attention_gate(decay: Tensor, bias: Weight, scale: Weight, rate: Tensor | None = None) -> list[Tensor]:
    return [scale * nn.softplus(decay + bias), *([] if rate is None else [ops.sigmoid(rate)])]


@onnx_op("com.microsoft.GatedRMSNorm", since=1)
@in_float32
def gated_rms_norm(
    x: Tensor,
    scale: Weight,
    gate: Tensor,
    *,
    activation: Literal["silu", "swish", "sigmoid"] = "silu",
    epsilon: float = 1e-5,
) -> Tensor:
    heads = ops.reshape(x, (*x.shape[:-1], x.shape[-1] // scale.size, scale.size))
    y = ops.reshape(rms_normalization(heads, scale, epsilon=epsilon), x.shape)
    return y * (ops.sigmoid(gate) if activation == "sigmoid" else nn.silu(gate))


@onnx_op("com.microsoft.GatedAdd", since=1)
def gated_add(x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return x + y * gate
