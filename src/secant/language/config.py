"""DecoderConfig: a decoder's sizes and settings as checked plain data, read from a transformers-style config."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from secant.language.families import FAMILIES, MULTIMODAL, Family
from secant.language.rotary import Rotary, rotary_from
from secant.language.settings import Settings
from secant.nn.activations import gelu, relu, silu
from secant.tensor import Tensor

MOST_LAYERS = 1024
LARGEST_HEAD = 4096
LAYER_TYPES = FULL, SLIDING = "full_attention", "sliding_attention"
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": silu,
    "swish": silu,
    "relu": relu,
    "gelu": gelu,
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), functools.partial(gelu, approximate="tanh")),
}
# Settings that would change the results, with the one value that secant runs, and what to do about another
REFUSED: dict[str, tuple[object, str]] = {
    "quantization_config": (None, "Load the model's float weights, or a GGUF file of it"),
    "quantization": (None, "Load the model's float weights, or a GGUF file of it"),
    "add_cross_attention": (False, "It runs decoders that have no encoder"),
    "use_bidirectional_attention": (False, "It runs causal decoders"),
    "is_causal": (True, "It runs causal decoders"),
    "rope_interleaved": (False, "It pairs rotary features as transformers does"),
    "pruned_heads": ({}, "All layers must have the same heads"),
    "per_layer_config": ({}, "All layers must have the same sizes"),
}
OPTIONS = frozenset(option for family in FAMILIES.values() for option in family.options)


@dataclass(frozen=True)
class LayerConfig:
    scale: float  # of the attention scores
    window: int | None  # how many positions a token sees, with its own
    rotary: Rotary | None
    has_experts: bool


@dataclass(frozen=True)
class ExpertsConfig:
    count: int
    per_token: int
    intermediate_size: int
    normalized: bool  # whether the weights of a token's experts are scaled to a sum of 1


@dataclass(frozen=True)
class DecoderConfig:
    """Its fields have the names of transformers' LlamaConfig, in every family."""

    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int
    hidden_act: str
    rms_norm_eps: float
    attention_bias: bool
    mlp_bias: bool
    tie_word_embeddings: bool
    attn_logit_softcapping: float | None
    final_logit_softcapping: float | None
    experts: ExpertsConfig | None
    context_length: int  # the most tokens in a sequence. A rotary scaling may take it past max_position_embeddings
    is_multimodal: bool  # whether this is the text part of a model that also takes images
    layers: tuple[LayerConfig, ...] = field(repr=False)
    source: Mapping[str, object] = field(repr=False, compare=False)  # what it was read from, to be saved again

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def num_hidden_layers(self) -> int:
        return len(self.layers)

    @classmethod
    def from_dict(cls, source: Mapping[str, object], label: str = "the config") -> DecoderConfig:
        """From the content of a config.json. `label` names that in errors. Settings that transformers ignores, such as
        other tools' notes, are ignored here too."""
        is_multimodal = source.get("model_type") in tuple(MULTIMODAL)
        source = _text_config(Settings(source, label))
        if source.get("model_type") not in tuple(FAMILIES):
            Settings(source, label).refuse("model_type", f"It has {', '.join(FAMILIES)}. Export other models to ONNX")
        model_type = str(source["model_type"])
        family = FAMILIES[model_type]
        settings = _with_defaults(source, family, label)
        hidden_size, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
        head_dim = settings.count("head_dim", hidden_size // heads, most=LARGEST_HEAD)
        if heads % settings.count("num_key_value_heads", heads):
            settings.reject("num_key_value_heads", f"a divisor of num_attention_heads={heads}")
        experts = _experts(settings) if "num_local_experts" in family.defaults else None
        return cls(
            model_type=model_type,
            vocab_size=settings.count("vocab_size"),
            hidden_size=hidden_size,
            intermediate_size=settings.count("intermediate_size", 4 * hidden_size),
            num_attention_heads=heads,
            num_key_value_heads=settings.count("num_key_value_heads", heads),
            head_dim=head_dim,
            max_position_embeddings=settings.count("max_position_embeddings"),
            hidden_act=settings.choice("hidden_act", ACTIVATIONS, "silu"),
            rms_norm_eps=settings.number("rms_norm_eps", 1e-6),
            attention_bias=settings.flag("attention_bias"),
            mlp_bias=settings.flag("mlp_bias"),
            tie_word_embeddings=settings.flag("tie_word_embeddings"),
            attn_logit_softcapping=settings.optional_number("attn_logit_softcapping"),
            final_logit_softcapping=settings.optional_number("final_logit_softcapping"),
            experts=experts,
            context_length=_context_length(_rope_parameters(settings, family, FULL)),
            is_multimodal=is_multimodal,
            layers=_layers(settings, family, head_dim),
            source=copy.deepcopy(dict(source)),
        )


def _text_config(settings: Settings) -> Mapping[str, object]:
    """The config itself, or the part of a multimodal model's that describes its text model."""
    for key, (usual, advice) in REFUSED.items():
        if key in settings and settings.values[key] != usual:
            settings.refuse(key, advice)
    model_type = settings.values.get("model_type")
    if not isinstance(model_type, str) or model_type not in MULTIMODAL:
        return settings.values
    shared = ("bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings", "dtype", "torch_dtype")
    text = settings.section("text_config") | {key: settings.values[key] for key in shared if key in settings}
    return _text_config(Settings(text | {"model_type": MULTIMODAL[model_type]}, settings.label))


def _with_defaults(source: Mapping[str, object], family: Family, label: str) -> Settings:
    """The settings that this family reads, under Llama's names."""
    unread = OPTIONS - {*family.options, "partial_rotary_factor"} | set(family.ignored)
    given = {key: value for key, value in source.items() if key not in unread}
    renamed = {usual: source[own] for own, usual in family.synonyms.items() if source.get(own) is not None}
    return Settings({**family.defaults, **given, **renamed}, label)


def _experts(settings: Settings) -> ExpertsConfig:
    count = settings.count("num_local_experts")
    return ExpertsConfig(
        count,
        per_token=settings.count("num_experts_per_tok", most=count),
        intermediate_size=settings.count("moe_intermediate_size", settings.count("intermediate_size")),
        normalized=settings.flag("norm_topk_prob"),
    )


def _layers(settings: Settings, family: Family, head_dim: int) -> tuple[LayerConfig, ...]:
    count = settings.count("num_hidden_layers", most=MOST_LAYERS)
    has_window = "sliding_window" in settings and settings.flag(
        "use_sliding_window", default="use_sliding_window" not in family.options
    )
    listed = settings.items("layer_types", count) if "layer_types" in settings else None
    if listed and any(kind not in LAYER_TYPES for kind in listed):
        settings.refuse("layer_types", f"It has {' and '.join(LAYER_TYPES)}")
    scale = (
        settings.number("query_pre_attn_scalar", head_dim) ** -0.5 if settings.flag("scale_attn_weights", True) else 1
    )

    @functools.cache
    def rotary(kind: str) -> Rotary:
        return rotary_from(_rope_parameters(settings, family, kind), head_dim)

    def layer(index: int) -> LayerConfig:
        is_sliding = listed[index] == SLIDING if listed else family.is_sliding(settings, index)
        return LayerConfig(
            scale=scale / (index + 1) if settings.flag("scale_attn_by_inverse_layer_idx") else scale,
            window=settings.count("sliding_window") if is_sliding and has_window else None,
            rotary=None if family.skips_rotary(settings, index) else rotary(SLIDING if is_sliding else FULL),
            has_experts=family.has_experts(settings, index),
        )

    return tuple(map(layer, range(count)))


def _rope_parameters(settings: Settings, family: Family, kind: str) -> Settings:
    """For one type of layer, in the spelling of transformers 5, from that or from the older `rope_scaling`."""
    given = Settings(settings.section("rope_scaling") or settings.section("rope_parameters"), settings.label)
    is_local = kind == SLIDING and "rope_local_base_freq" in settings  # such a layer has its own base, and no scaling
    is_by_layer_type = any(key in given.values for key in LAYER_TYPES)
    own = given.section(kind) if is_by_layer_type else {} if is_local else given.values
    longest, name = settings.count("max_position_embeddings"), own.get("rope_type") or own.get("type") or "default"
    values = {
        "rope_theta": settings.number("rope_local_base_freq" if is_local else "rope_theta", 10000),
        "partial_rotary_factor": settings.number("partial_rotary_factor", 1),
        "original_max_position_embeddings": longest,
        **{key: value for key, value in own.items() if value is not None},
        "max_position_embeddings": longest,
        "rope_type": family.rotary_synonyms.get(str(name), name),
    }
    if "original_max_position_embeddings" in settings:
        values["original_max_position_embeddings"] = settings.count("original_max_position_embeddings")
    parameters = Settings(values, settings.label)
    if values["partial_rotary_factor"] != 1 and "partial_rotary_factor" not in family.options:
        parameters.refuse("partial_rotary_factor", f"{family.architecture} rotates whole heads")
    return parameters


def _context_length(rope: Settings) -> int:
    longest, kind = rope.count("max_position_embeddings"), rope.values["rope_type"]
    if kind not in ("dynamic", "yarn"):
        return longest
    trained = longest if kind == "dynamic" else rope.count("original_max_position_embeddings")
    return max(longest, int(trained * rope.number("factor", 1)))
