"""GGUF files written by the gguf package, with the names and the keys of llama.cpp's converter."""

import json

import gguf
import numpy as np

from tests.language import models
from tests.language.vocabularies import CHATML, KINDS

SIZES = {"context_length": 64, "embedding_length": 32, "feed_forward_length": 64, "block_count": 2}
SIZES |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6}
WIDE = SIZES | {"attention.key_length": 16, "attention.value_length": 16}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 16}
TURNS = 16 / (2 * np.pi * 10000 ** (np.arange(8) / 8))
KEPT = np.clip((TURNS - 0.5) / 1.5, 0, 1)

# By the name of a model of tests/language: its architecture, its keys, and its tensors of rotary factors
FILES = {
    "llama": ("llama", WIDE | {"rope.freq_base": 500.0}, {}),
    "llama-linear": ("llama", WIDE | {"rope.scaling.type": "linear", "rope.scaling.factor": 3.0}, {}),
    "llama-yarn": ("llama", WIDE | YARN | {"rope.freq_base": 100.0}, {}),
    "llama-llama3": ("llama", WIDE, {"rope_freqs.weight": 1 / ((1 - KEPT) / 4 + KEPT)}),
    "qwen3": ("qwen3", WIDE, {}),
    "phi3-longrope": (
        "phi3",
        SIZES
        | {"attention.layer_norm_rms_epsilon": 1e-5, "attention.sliding_window": 0, "rope.dimension_count": 6}
        | {"rope.scaling.original_context_length": 10}
        | {"rope.scaling.attn_factor": float(np.sqrt(1 + np.log(6.4) / np.log(10)))},
        {f"rope_factors_{kind}.weight": models.LONGROPE[f"{kind}_factor"] for kind in ("short", "long")},
    ),
    "gpt2": (
        "gpt2",
        SIZES
        | {"context_length": 24, "feed_forward_length": 128, "attention.head_count_kv": 4}
        | {"attention.layer_norm_epsilon": 1e-5},
        {},
    ),
}


def tensors_of(name):
    architecture, _, factors = FILES[name]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 2)
    tensors = {key: np.float32(numbers) for key, numbers in factors.items()}
    for key, x in models.arrays(name).items():
        if architecture == "llama" and ("q_proj" in key or "k_proj" in key):
            x = x.reshape(-1, 2, 8, 32).swapaxes(1, 2).reshape(x.shape)
        x = x.T if architecture == "gpt2" and ".h." in key else x
        tensors[names.get_name(key, try_suffixes=(".weight", ".bias"))] = np.ascontiguousarray(x)
    return tensors


def write(path, name="llama", type="F32", metadata=(), tensors=(), architecture=None, **options):
    """`metadata` and `tensors` are added to the model's own, and a None removes one."""
    own, keys, _ = FILES[name]
    writer = gguf.GGUFWriter(path, architecture or own, **options)
    for key, value in ({f"{own}.{key}": value for key, value in keys.items()} | dict(metadata)).items():
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if value.__class__ is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for key, x in (tensors_of(name) | dict(tensors)).items():
        if x is not None:
            kind = gguf.GGMLQuantizationType[type if x.ndim > 1 else "F32"]
            writer.add_tensor(key, gguf.quantize(x, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def vocabulary(kind, **more):
    model = json.loads(KINDS[kind]())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    types = [6 if x.startswith("<0x") else 3 if x.startswith("<") and len(x) > 2 else 1 for x in tokens]
    keys = {"tokens": [*tokens, "[PAD]"], "token_type": [*types, 5], "eos_token_id": tokens.index("<|im_end|>")}
    if kind == "bytes":
        keys |= {"model": "gpt2", "pre": "gpt-2", "merges": [" ".join(pair) for pair in model["merges"]]}
    else:
        keys |= {"model": "llama", "scores": [-float(id) for id in range(len(tokens) + 1)], "bos_token_id": 1}
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | more).items()} | {
        "tokenizer.chat_template": CHATML
    }


def logits(lm):
    return np.asarray(lm({"input_ids": models.IDS})["logits"])


def assert_like_transformers(lm, name):
    np.testing.assert_allclose(logits(lm)[0, models.KEPT], models.expected(name, "padded")[0], atol=1e-4, rtol=0)


def stored(path):
    """Each tensor's type and bytes, as the gguf package reads them."""
    return {x.name: (x.tensor_type.name, x.data.tobytes()) for x in gguf.GGUFReader(path).tensors}
