"""Small random models of each family. make_expected.py gives transformers the same configs and weights."""

import ast
import functools
import zlib
from pathlib import Path

import gguf
import numpy as np

import secant as sc
from secant.language.config import DecoderConfig
from secant.language.decoder import Decoder
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.quantization.quantized import Quantized

EXPECTED = Path(__file__).with_name("expected.npz")
VOCABULARY, SHORT = 48, 7
IDS = np.random.default_rng(0).integers(3, VOCABULARY, (3, 20))
MASK = np.array([[1] * 20, [0] * 5 + [1] * 15, [1] * 14 + [0] * 6])  # whole, padded on the left, and on the right
LABELS = np.where(MASK * np.roll(MASK, 1, axis=1), IDS, -100)
KEPT = [5, 13, 19]  # the positions whose logits are stored

SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA = SMALL | {"model_type": "llama", "head_dim": 16}
GEMMA = SMALL | {"head_dim": 16, "query_pre_attn_scalar": 12, "sliding_window": 4}
GPT2 = {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 24}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 3.0, 7.0]}
CONFIGS = {
    "llama": LLAMA | {"tie_word_embeddings": True, "rope_theta": 500.0},
    "llama-biases": LLAMA | {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "rms_norm_eps": 0.01},
    "llama-linear": LLAMA | {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "llama-dynamic": LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 3.0}, "max_position_embeddings": 10},
    "llama-llama3": LLAMA
    | {"rope_scaling": STRETCHED | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}},
    "llama-yarn": LLAMA | {"rope_parameters": STRETCHED | {"rope_type": "yarn", "rope_theta": 100.0}},
    "llama-yarn-tuned": LLAMA
    | {
        "rope_scaling": STRETCHED
        | {"type": "yarn", "beta_fast": 2, "beta_slow": 0.1, "mscale": 2, "mscale_all_dim": 0.5, "truncate": False}
    },
    "mistral": SMALL | {"model_type": "mistral", "sliding_window": 4},
    "smollm3": SMALL
    | {"model_type": "smollm3", "no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 4},
    "qwen2": SMALL | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": SMALL | {"model_type": "qwen3", "head_dim": 16, "sliding_window": 4, "max_window_layers": 0},
    "gemma2": GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "hidden_act": "relu"},
    "gemma3": GEMMA
    | {
        "model_type": "gemma3_text",
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma3-by-layer-type": GEMMA
    | {
        "model_type": "gemma3_text",
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        },
    },
    "phi3": SMALL | {"model_type": "phi3", "sliding_window": 6},
    "phi3-longrope": SMALL
    | {
        "model_type": "phi3",
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 10,
        "rope_scaling": LONGROPE,
    },
    "gpt2": GPT2,
    "gpt2-scaled-by-layer": GPT2
    | {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False, "n_inner": 48},
    "mixtral": SMALL | {"model_type": "mixtral", "num_local_experts": 4, "sliding_window": 8},
    "qwen3_moe": SMALL
    | {
        "model_type": "qwen3_moe",
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "mlp_only_layers": [0],
    },
}
DIFFERENTIATED = ("llama", "gemma2", "gpt2", "mixtral")


def random_weight(name, shape):
    numbers = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
    is_scale = len(shape) == 1 and name.endswith("weight")
    return (is_scale + 0.2 * numbers).astype(np.float32)


def sketch(name, gradient):
    """One number that depends on every element."""
    return float(np.sum(np.asarray(gradient, np.float64) * random_weight(f"sketch of {name}", gradient.shape)))


@functools.cache
def expected(name, what):
    with np.load(EXPECTED) as arrays:
        return arrays[f"{name}/{what}"]


def arrays(name):
    """The weights, under the names and in the shapes that transformers has for them."""
    return {key: random_weight(key, shape) for key, shape in ast.literal_eval(str(expected(name, "shapes"))).items()}


def _in_q8_0(name, array):
    if array.ndim == 1 or array.shape[-1] % 32:
        return sc.asarray(array)
    blocks = gguf.quantize(array, gguf.GGMLQuantizationType.Q8_0)
    return Quantized(BLOCK_SCHEMES["q8_0"], (sc.asarray(blocks).value,))


STORAGES = {"bfloat16": lambda name, array: sc.asarray(array).astype(sc.bfloat16), "q8_0": _in_q8_0}


def decoder(name, convert=lambda key, array: sc.asarray(array)):
    return Decoder(DecoderConfig.from_dict(CONFIGS[name]), {key: convert(key, x) for key, x in arrays(name).items()})
