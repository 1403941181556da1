"""llama.cpp's architectures, and how its converter renames and rearranges transformers' weights."""

from typing import NamedTuple

import numpy as np

from secant.language.config import DecoderConfig


class Architecture(NamedTuple):
    model_types: tuple[str, ...]  # in transformers
    interleaves: bool = False  # rotary pairs are neighbouring rows of Q and K, and not half a head apart
    window_period: int = 0  # one layer in so many has no sliding window. 0 if llama.cpp applies no windows
    wide_query_layers: int = 0  # with this many layers, scores are scaled by hidden_size / heads, and not by head_dim
    rope_tensors: tuple[str, ...] = ()  # the tensors of rotary factors that llama.cpp reads
    pre_tokenizer: str = "default"  # of files from before that key


ROPE_FREQS, ROPE_SHORT, ROPE_LONG = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
ARCHITECTURES = {
    "llama": Architecture(
        ("llama", "mistral", "mixtral"), interleaves=True, rope_tensors=(ROPE_FREQS, ROPE_SHORT, ROPE_LONG)
    ),
    "smollm3": Architecture(("smollm3",), interleaves=True),
    "qwen2": Architecture(("qwen2",), pre_tokenizer="qwen2"),
    "qwen3": Architecture(("qwen3",), pre_tokenizer="qwen2"),
    "qwen3moe": Architecture(("qwen3_moe",), pre_tokenizer="qwen2"),
    "gemma2": Architecture(("gemma2",), window_period=2, wide_query_layers=46),
    "gemma3": Architecture(("gemma3_text",), window_period=6, wide_query_layers=62),
    "phi3": Architecture(("phi3",), rope_tensors=(ROPE_SHORT, ROPE_LONG)),
    "gpt2": Architecture(("gpt2",), pre_tokenizer="gpt-2"),
}

# GGUF's names -> Llama's in transformers
MODEL_NAMES = {
    "token_embd": "model.embed_tokens",
    "position_embd": "model.embed_positions",
    "output_norm": "model.norm",
    "output": "lm_head",
}
LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in ("q", "k", "v", "qkv")},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in ("q", "k")},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    "ffn_gate_inp": "mlp.gate",
}
POST_NORM_NAMES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
EXPERT_NAMES = {f"ffn_{part}_exps": f"mlp.experts.{part}_proj" for part in ("gate", "up", "gate_up", "down")}


def architecture_name(config: DecoderConfig) -> str:
    return next(name for name, row in ARCHITECTURES.items() if config.model_type in row.model_types)


def tensor_names(config: DecoderConfig) -> dict[str, str]:
    """Each name that a file of this model may have, and the decoder's for that weight."""
    family, stems, stacks = config.family, dict(MODEL_NAMES), dict[str, str]()
    in_layer = LAYER_NAMES | (POST_NORM_NAMES if family.post_norms else {})
    in_layer |= {"ffn_up": "mlp.gate_up_proj"} if family.fused_gate else {}
    for i in range(config.num_hidden_layers):
        stems |= {f"blk.{i}.{own}": f"model.layers.{i}.{usual}" for own, usual in in_layer.items()}
        stacks |= {f"blk.{i}.{own}.weight": f"model.layers.{i}.{usual}" for own, usual in EXPERT_NAMES.items()}
    spelt = {own: ".".join(family.names.get(part, part) for part in usual.split(".")) for own, usual in stems.items()}
    return {f"{own}.{end}": f"{usual}.{end}" for own, usual in spelt.items() for end in ("weight", "bias")} | stacks


def rearranged(name: str, array: np.ndarray, config: DecoderConfig, to_file: bool) -> np.ndarray:
    """A tensor's floats or block bytes, from the file's form to the decoder's or back. `name` is the file's.

    One of the wrong shape is left for the decoder to refuse.
    """
    family, stem, size = config.family, name.split(".")[-2], config.head_dim
    is_interleaved = stem in ("attn_q", "attn_k") and ARCHITECTURES[architecture_name(config)].interleaves
    if is_interleaved and len(array) % size == size % 2 == 0:
        pairs = (2, size // 2) if to_file else (size // 2, 2)
        return array.reshape(len(array) // size, *pairs, -1).swapaxes(1, 2).reshape(array.shape)
    if array.dtype == np.uint8:
        return array
    if stem.endswith("norm") and family.norm_offset:
        return array.astype(np.float32) + (family.norm_offset if to_file else -family.norm_offset)
    if name.startswith("blk.") and family.transposed and not to_file:  # a Matrix tells the writer which way it lies
        return array.T
    return array
