"""From a Decoder to a GGUF file that llama.cpp opens. A weight that has not changed keeps its bytes."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from secant.base.atomic import replacing, writable_path
from secant.base.errors import UnsupportedError
from secant.base.sizes import hints
from secant.interop.formats.gguf.architectures import ARCHITECTURES, architecture_name, rearranged, tensor_names
from secant.interop.formats.gguf.container import FLOAT_TYPES, Field, Metadata, Stored, write_container
from secant.interop.formats.gguf.settings import config_metadata, read_config, sampling_metadata
from secant.interop.formats.gguf.vocabulary_saving import vocabulary_metadata
from secant.language.config import ACTIVATIONS, DecoderConfig
from secant.language.decoder import Decoder
from secant.language.rotary import Rotary
from secant.language.weights import Matrix, Weight, as_float32, named_holders
from secant.quantization.blocks import block_name
from secant.quantization.quantized import Quantized
from secant.tensor import Tensor, wrap

# A merged weight is saved in float16 if the rounding error is below this share of the adapter's norm, and otherwise in
# float32. The error spreads over all directions while the adapter has a few, so little of it falls on those.
MOST_LOST = 0.2
ALWAYS_FLOAT32 = ("position_embd.weight", "ffn_gate_inp.weight")  # as vectors are. llama.cpp has no other kernels
# The values of general.file_type, by the type that most of the weights have
FILE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q8_0": 7, "q5_0": 8, "q5_1": 9, "q2_k": 10, "q3_k": 12}
FILE_TYPES |= {"q4_k": 15, "q5_k": 17, "q6_k": 18, "iq4_nl": 25, "iq4_xs": 30, "bf16": 32, "mxfp4": 38}


def write(model: Decoder, path: Path) -> None:
    writable_path(path)
    config = model.config
    settings, factors = config_metadata(config)
    names = {usual: own for own, usual in tensor_names(config).items()}
    holders = {names[name]: holder for name, holder in named_holders(model).items()}
    as_read = read_config(settings, {name: hints(x.shape) for name, x in holders.items()}, factors, "the file")
    _require_same(config, as_read, "output.weight" in holders)
    ends = np.ravel(np.array(model.generation_config.get("eos_token_id", []), object))
    vocabulary = vocabulary_metadata(model.tokenizer, config.vocab_size, [id for id in ends if id is not None])
    tensors = {name: Stored("f32", array) for name, array in factors.items()}
    for name, holder in holders.items():
        tensors.update(_in_file(name, _converted(name, holder, config, as_read), config))
    metadata = {**settings, **_general(model, tensors), **sampling_metadata(model.generation_config), **vocabulary}
    for ignored in _ignored_by_llama_cpp(config, settings):
        warnings.warn(f"llama.cpp ignores this model's {ignored}, so its answers may differ.", stacklevel=4)
    with replacing(path) as draft, draft.path.open("wb") as file:
        write_container(file, metadata, tensors)


def _converted(name: str, holder: Matrix | Tensor, config: DecoderConfig, as_read: DecoderConfig) -> Stored:
    scale = _query_scale(name, config, as_read)
    if isinstance(holder, Matrix) and scale == 1 and not name.endswith(ALWAYS_FLOAT32):
        type, array = _merged(holder) if holder.base.adapter else _stored(holder.stored)
        return Stored(type, array.T if holder.transposed else array)
    numbers = np.asarray(as_float32(holder.merged() if isinstance(holder, Matrix) else holder))
    offset = config.family.norm_offset if "norm" in name else 0
    return Stored("f32", numbers if scale == 1 else (numbers + offset) * scale - offset)


def _stored(weight: Weight) -> Stored:
    if isinstance(weight, Quantized):
        if type := block_name(weight.scheme):
            return Stored(type, np.asarray(wrap(weight.values)))
    elif type := next((name for name, dtype in FLOAT_TYPES.items() if dtype == weight.dtype), None):
        return Stored(type, np.asarray(weight))
    return Stored("f32", np.asarray(as_float32(weight)))


def _merged(matrix: Matrix) -> Stored:
    """With its adapter. That is small beside a step of 4 or even 8 bits, so the weight's own type would lose it."""
    own, merged = _stored(matrix.stored), np.asarray(matrix.merged())
    change = np.linalg.norm(merged - np.asarray(as_float32(matrix.stored)))
    if change == 0:
        return own
    with np.errstate(over="ignore"):
        narrow = merged.astype(np.float16)
    is_kept = own.type != "f32" and np.linalg.norm(merged - narrow) <= MOST_LOST * change
    return Stored("f16", narrow) if is_kept else Stored("f32", merged)


def _query_scale(name: str, config: DecoderConfig, as_read: DecoderConfig) -> float:
    """GGUF has no key for the scale of attention scores. Where it is not the usual one, the queries take the ratio."""
    parts = name.split(".")
    if parts[-2] != ("attn_q_norm" if config.family.qk_norm else "attn_q"):
        return 1
    return config.layers[int(parts[1])].scale / as_read.layers[int(parts[1])].scale


def _in_file(name: str, stored: Stored, config: DecoderConfig) -> Iterator[tuple[str, Stored]]:
    if "gate_up_exps" in name:
        for part, array in zip(("gate", "up"), np.split(stored.array, 2, axis=1)):
            yield name.replace("gate_up", part), Stored(stored.type, array)
    else:
        yield name, Stored(stored.type, rearranged(name, stored.array, config, to_file=True))


def _general(model: Decoder, tensors: Mapping[str, Stored]) -> dict[str, Field]:
    """The model's name, licence and so on, as its own GGUF file had them."""
    kept = {
        key: field
        for key, field in model.metadata.items()
        if isinstance(field, str | list | np.generic | np.ndarray)
        and key != "general.alignment"
        and not key.startswith("general.sampling.")
    }
    sizes: Counter[str] = Counter()
    for tensor in tensors.values():
        sizes[tensor.type] += math.prod(tensor.shape)
    file_type = FILE_TYPES.get(sizes.most_common(1)[0][0], 1)
    fields = {**kept, "general.file_type": np.uint32(file_type), "general.quantization_version": np.uint32(2)}
    added = model.tokenizer.engine.get_added_tokens_decoder().values() if model.tokenizer and not kept else ()
    strips = {token.content: token.rstrip for token in added}
    if strips.get("<|end|>") and {"<unk>", "<s>", "</s>", "<|endoftext|>"} <= strips.keys():
        fields["general.name"] = "Phi-3"  # by which llama.cpp knows that its control tokens swallow spaces
    return fields


def _require_same(config: DecoderConfig, as_read: DecoderConfig, has_head: bool) -> None:
    """Refuse a model that would come back from its file as another."""
    layers = list(zip(config.layers, as_read.layers))
    differences = {
        "activation": ACTIVATIONS[config.hidden_act] is not ACTIVATIONS[as_read.hidden_act],
        "soft caps": (not config.attn_logit_softcapping, not config.final_logit_softcapping)
        != (not as_read.attn_logit_softcapping, not as_read.final_logit_softcapping),
        "scale of attention scores": config.family.fused_qkv and any(a.scale != b.scale for a, b in layers),
        "mix of layers with and without experts": any(a.has_experts != b.has_experts for a, b in layers),
        "rotary scaling": not all(_is_close(a.rotary, b.rotary) for a, b in layers),
        "head that is not its embedding": has_head and config.model_type == "gemma2",
    }
    for what, differs in differences.items():
        if differs:
            raise UnsupportedError(
                f"a GGUF file of a {config.model_type} has no place for this model's {what}. Save it as a folder."
            )


def _is_close(one: Rotary | None, other: Rotary | None) -> bool:
    """Dynamic scaling does not count: it begins only past the context length that the file states."""
    if one is None or other is None:
        return one is other
    a, b = ((x.amplitude, *x.frequencies, *x.long_frequencies) for x in (one, other))
    return len(a) == len(b) and np.allclose(a, b, rtol=1e-5, atol=0)


def _ignored_by_llama_cpp(config: DecoderConfig, metadata: Metadata) -> list[str]:
    """The settings that are in the file, and that only secant reads."""
    name = architecture_name(config)
    usual = {"rope.scaling.yarn_beta_fast": 32, "rope.scaling.yarn_beta_slow": 1, "rope.scaling.yarn_truncate": True}
    usual["expert_weights_norm"] = True
    ignored = [key for key, value in usual.items() if metadata.get(f"{name}.{key}", value) != value]
    window = min((layer.window for layer in config.layers if layer.window), default=config.context_length)
    if window < config.context_length and not ARCHITECTURES[name].window_period:
        ignored.append(f"sliding window of {window:,} tokens")
    if name == "smollm3" and any(bool(layer.rotary) != (i % 4 != 3) for i, layer in enumerate(config.layers)):
        ignored.append("choice of layers without rotary embeddings")
    return ignored
