"""The GGUF files that are timed. llama.cpp's own quantizer gives each its type."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from models import FOLDER


def _smollm2(path: Path) -> None:
    import secant as sc

    sc.save(sc.load("hf://HuggingFaceTB/SmolLM2-135M-Instruct"), path)


def _random_llama(path: Path, width: int = 2048, inner: int = 5632, layers: int = 6, vocabulary: int = 16000) -> None:
    """Layers of TinyLlama's shape. K-quants need widths that are multiples of 256, which SmolLM2's are not."""
    import gguf

    writer, random, heads, kv_heads = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0), 32, 4
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(10000)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")
    keys = width // heads * kv_heads
    layer = {"attn_norm": (width,), "attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"attn_output": (width, width), "ffn_norm": (width,), "ffn_gate": (inner, width)}
    layer |= {"ffn_up": (inner, width), "ffn_down": (width, inner)}
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}
    for name, shape in shapes.items():
        weight = np.float16(0.02 * random.standard_normal(shape, np.float32)) if shape[1:] else np.ones(shape, "f4")
        writer.add_tensor(f"{name}.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


MODELS: dict[str, Callable[[Path], None]] = {
    "smollm2": _smollm2,
    "wide": _random_llama,
    "narrow": lambda path: _random_llama(path, width=1024, inner=1536, layers=3, vocabulary=4096),
}


def gguf_file(name: str) -> Path:
    """For a name such as "smollm2-Q4_0"."""
    import llama_cpp

    model, kind = name.split("-")
    source, path, draft = (FOLDER / f"{stem}.gguf" for stem in (model, name, f"draft-{os.getpid()}"))
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not source.exists():
        MODELS[model](draft)
        draft.replace(source)
    if not path.exists():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(draft), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not quantize {source} to {kind}")
        draft.replace(path)
    return path
