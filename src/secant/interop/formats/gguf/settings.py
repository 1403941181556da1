"""From a file's metadata to a transformers-style config, and back. The keys here lack their `architecture.` prefix."""

import math
from collections.abc import Mapping

import numpy as np

from secant.base.errors import ModelError
from secant.interop.formats.gguf.architectures import (
    ARCHITECTURES,
    ROPE_FREQS,
    ROPE_LONG,
    ROPE_SHORT,
    Architecture,
    architecture_name,
)
from secant.interop.formats.gguf.container import Field, Metadata, plain
from secant.language.config import FULL, MOST_LAYERS, SLIDING, DecoderConfig
from secant.language.families import FAMILIES
from secant.language.rotary import Rotary, rotary_from
from secant.language.settings import Settings

Shapes = Mapping[str, tuple[int, ...]]
Factors = Mapping[str, np.ndarray]  # the tensors of rotary factors

LAYER_PATTERNS = ("attention.sliding_window_pattern", "attention.rope_pattern")
# GGUF's key -> transformers'
SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
}
YARN = {f"rope.scaling.yarn_{name}": name for name in ("beta_fast", "beta_slow", "truncate")}
SAMPLING = {
    "general.sampling.temp": "temperature",
    "general.sampling.top_k": "top_k",
    "general.sampling.top_p": "top_p",
    "general.sampling.min_p": "min_p",
    "general.sampling.penalty_repeat": "repetition_penalty",
}
# Keys that would change the results, with the values that secant runs
REFUSED = {
    "attention.causal": (True,),
    "attention.scale": (0,),
    "expert_gating_func": (0, 1),
    "expert_weights_scale": (0, 1),
    "rope.dimension_sections": (),
    "rope.scaling.alpha": (0,),
    "rope.scaling.yarn_ext_factor": (-1, 1),
    "rope.scaling.yarn_log_multiplier": (0,),
}


def settings_of(metadata: Metadata, prefix: str, label: str) -> Settings:
    """The metadata under a prefix. Only patterns of layers are read as lists, so any other is cut short."""

    def short(key: str, field: Field) -> Field:
        most = MOST_LAYERS + 1 if key.removeprefix(prefix) in LAYER_PATTERNS else 8
        return field[:most] if isinstance(field, list | np.ndarray) else field

    own = {key: field for key, field in metadata.items() if key.startswith(prefix)}
    return Settings({key.removeprefix(prefix): plain(short(key, field)) for key, field in own.items()}, label)


def read_config(metadata: Metadata, shapes: Shapes, factors: Factors, label: str) -> DecoderConfig:
    name = settings_of(metadata, "", label).choice("general.architecture", ARCHITECTURES)
    architecture, settings = ARCHITECTURES[name], settings_of(metadata, f"{name}.", label)
    for key, usual in REFUSED.items():
        if key in settings and settings.values[key] not in usual:
            settings.refuse(key, "Use a file without it")
    if len(shapes.get("token_embd.weight", ())) != 2:
        raise ModelError(f"{label} has no matrix token_embd.weight, so it is no language model.")
    width, heads = settings.count("embedding_length"), settings.count("attention.head_count")
    head_dim, layers = (
        settings.count("attention.key_length", width // heads),
        settings.count("block_count", most=MOST_LAYERS),
    )
    if settings.count("attention.value_length", head_dim) != head_dim:
        settings.refuse("attention.value_length", "Values must be as wide as keys")
    model_type = _model_type(architecture, settings)
    family = FAMILIES[model_type]
    config: dict[str, object] = {
        "model_type": model_type,
        "architectures": [family.architecture],
        "vocab_size": shapes["token_embd.weight"][0],
        **{usual: settings.count(key) for key, usual in SIZES.items()},
        "num_key_value_heads": settings.count("attention.head_count_kv", heads),
        "head_dim": head_dim,
        "rms_norm_eps": settings.number(_epsilon_key(family.layer_norm)),
        "tie_word_embeddings": "output.weight" not in shapes,
    }
    optional = {  # of which each family reads its own
        "attention_bias": "blk.0.attn_output.bias" in shapes,
        "mlp_bias": "blk.0.ffn_down.bias" in shapes,
        "query_pre_attn_scalar": width // heads if layers == architecture.wide_query_layers else head_dim,
        "norm_topk_prob": settings.flag("expert_weights_norm", True),
        **{
            key: settings.values[key]
            for key in ("attn_logit_softcapping", "final_logit_softcapping")
            if key in settings
        },
    }
    config |= {key: value for key, value in optional.items() if key in family.options}
    if "num_local_experts" in family.defaults:
        config |= _experts(settings, model_type)
    if not family.learned_positions:
        config |= _windows(architecture, settings, model_type) | _rotary(settings, model_type, head_dim, factors)
    own_names = {usual: own for own, usual in family.synonyms.items() if family.learned_positions}
    return DecoderConfig.from_dict({own_names.get(key, key): value for key, value in config.items()}, label)


def _epsilon_key(is_layer_norm: bool) -> str:
    return "attention.layer_norm_epsilon" if is_layer_norm else "attention.layer_norm_rms_epsilon"


def _model_type(architecture: Architecture, settings: Settings) -> str:
    if "mixtral" in architecture.model_types and settings.count("expert_count", 0, least=0):
        return "mixtral"
    if "mistral" in architecture.model_types and settings.count("attention.sliding_window", 0, least=0):
        return "mistral"
    return architecture.model_types[0]


def _experts(settings: Settings, model_type: str) -> dict[str, object]:
    count, used = settings.count("expert_count"), settings.count("expert_used_count")
    if model_type == "mixtral":
        return {"num_local_experts": count, "num_experts_per_tok": used}
    size = settings.count("expert_feed_forward_length", settings.count("feed_forward_length") // used)
    return {"num_experts": count, "num_experts_per_tok": used, "moe_intermediate_size": size}


def _windows(architecture: Architecture, settings: Settings, model_type: str) -> dict[str, object]:
    options, layers, key = (
        FAMILIES[model_type].options,
        settings.count("block_count"),
        "attention.sliding_window_pattern",
    )
    window = settings.count("attention.sliding_window", 4096 if model_type == "gemma2" else 0, least=0)
    if isinstance(settings.values.get(key), list):
        pattern = settings.items(key, layers)
    else:
        period = settings.count(key, architecture.window_period, least=0)
        pattern = [not period or (i + 1) % period != 0 for i in range(layers)]
    optional = {
        "use_sliding_window": bool(window),
        "layer_types": [SLIDING if window and is_sliding else FULL for is_sliding in pattern],
    }
    config = {"sliding_window": window or None} | {key: value for key, value in optional.items() if key in options}
    if model_type == "mistral" and all(pattern):  # transformers takes a Mistral with layer_types for another family
        del config["layer_types"]
    return config if model_type != "llama" else {}


def _rotary(settings: Settings, model_type: str, head_dim: int, factors: Factors) -> dict[str, object]:
    """Llama 3's scaling is stored as a factor for each frequency, which is LongRoPE with one set of factors."""
    config: dict[str, object] = {"rope_theta": settings.number("rope.freq_base", 10000)}
    kind = settings.choice("rope.scaling.type", ("none", "linear", "yarn", "longrope"), "linear")
    factor = settings.optional_number("rope.scaling.factor") or settings.optional_number("rope.scale_linear") or 1.0
    factor = 1.0 if kind == "none" else factor
    trained = settings.count("rope.scaling.original_context_length", settings.count("context_length"))
    amplitude = settings.number("rope.scaling.attn_factor", 1)
    scaling: dict[str, object] = {"original_max_position_embeddings": trained, "factor": factor}
    if kind == "yarn":
        if factors:
            settings.refuse("rope.scaling.type", "It has no YaRN with a factor for each frequency")
        amplitude *= settings.number("rope.scaling.yarn_attn_factor", _yarn_amplitude(factor))
        scaling |= {name: settings.values[key] for key, name in YARN.items() if key in settings}
        config["rope_scaling"] = scaling | {"rope_type": "yarn", "attention_factor": amplitude}
    elif factors or amplitude != 1 or kind == "longrope":
        ones = np.ones(min(settings.count("rope.dimension_count", head_dim), head_dim, 1 << 16) // 2)
        for key, name in (("short_factor", ROPE_SHORT), ("long_factor", ROPE_LONG)):
            scaling[key] = [factor * x for x in factors.get(ROPE_FREQS, factors.get(name, ones)).tolist()]
        stretch = max(settings.count("context_length") / trained, 1.0)
        config["rope_scaling"] = scaling | {"rope_type": "longrope", "factor": stretch, "attention_factor": amplitude}
    elif factor != 1:
        config["rope_scaling"] = {"rope_type": "linear", "factor": factor}
    if (width := settings.count("rope.dimension_count", head_dim)) != head_dim:
        share = width / head_dim
        config["partial_rotary_factor"] = share if int(share * head_dim) == width else math.nextafter(share, 1)
    if model_type == "phi3":
        config["original_max_position_embeddings"] = trained
    if model_type == "gemma3_text":
        config["rope_local_base_freq"] = settings.number("rope.freq_base_swa", 10000)
    if model_type == "smollm3" and "attention.rope_pattern" in settings:
        config["no_rope_layers"] = [int(bool(x)) for x in settings.items("attention.rope_pattern")]
    return config


def _yarn_amplitude(factor: float) -> float:
    return 1 + 0.1 * math.log(max(factor, 1))


def read_sampling(metadata: Metadata, label: str) -> dict[str, object]:
    """As transformers' generation config."""
    given = settings_of(metadata, "", label).values
    found = {usual: given[key] for key, usual in SAMPLING.items() if isinstance(given.get(key), int | float)}
    return found | ({"do_sample": True} if found.keys() - {"repetition_penalty"} else {})


def sampling_metadata(generation_config: Mapping[str, object]) -> dict[str, Field]:
    samples = generation_config.get("do_sample")
    values = {"temperature": 1.0, **generation_config}
    return {
        key: np.int32(value) if usual == "top_k" else np.float32(value)
        for key, usual in SAMPLING.items()
        if isinstance(value := values.get(usual), int | float) and (samples or usual == "repetition_penalty")
    }


def config_metadata(config: DecoderConfig) -> tuple[dict[str, Field], dict[str, np.ndarray]]:
    """The metadata and the rotary factors that come nearest to a config. GGUF has no place for some settings."""
    name, experts = architecture_name(config), config.experts
    values: dict[str, object] = {
        "vocab_size": config.vocab_size,
        **{key: getattr(config, usual) for key, usual in SIZES.items()},
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        _epsilon_key(config.family.layer_norm): config.rms_norm_eps,
        "attn_logit_softcapping": config.attn_logit_softcapping,
        "final_logit_softcapping": config.final_logit_softcapping,
    }
    if experts:
        values |= {"expert_count": experts.count, "expert_used_count": experts.per_token}
        values["expert_feed_forward_length"] = experts.intermediate_size
        values["expert_weights_norm"] = None if experts.normalized else False
    windows = [layer.window for layer in config.layers]
    if any(windows):
        period, pattern = ARCHITECTURES[name].window_period, np.array([bool(window) for window in windows])
        is_usual = all(is_sliding == (not period or (i + 1) % period != 0) for i, is_sliding in enumerate(pattern))
        values["attention.sliding_window"] = max(filter(None, windows))
        values["attention.sliding_window_pattern"] = None if is_usual else pattern
    elif name in ("phi3", "gemma2"):  # llama.cpp wants the key for the one, and has a default for the other
        values["attention.sliding_window"] = 0 if name == "phi3" else config.context_length
    factors: dict[str, np.ndarray] = {}
    if rotating := [layer for layer in config.layers if layer.rotary]:
        local, overall = (pick(rotating, key=lambda layer: bool(layer.window)).rotary for pick in (max, min))
        assert local and overall
        rope, factors = _rotary_metadata(overall, ARCHITECTURES[name], config.head_dim)
        values |= rope
        if name == "gemma3" and any(windows):
            values["rope.freq_base_swa"] = Settings(local.parameters, "").number("rope_theta")
        if name == "smollm3":
            values["attention.rope_pattern"] = np.array([bool(layer.rotary) for layer in config.layers])
    if config.head_dim * config.num_attention_heads == config.hidden_size:  # then that is what they default to
        widths = ("attention.key_length", "attention.value_length", "rope.dimension_count")
        values |= {key: None for key in widths if values.get(key) == config.head_dim}
    fields = {f"{name}.{key}": _typed(value) for key, value in values.items() if value is not None}
    return {"general.architecture": name, **fields}, factors


def _rotary_metadata(
    rotary: Rotary, architecture: Architecture, head_dim: int
) -> tuple[dict[str, object], dict[str, np.ndarray]]:
    given = Settings(rotary.parameters, "")
    kind, trained = given.values["rope_type"], given.count("original_max_position_embeddings")
    values: dict[str, object] = {"rope.freq_base": given.number("rope_theta")}
    values["rope.dimension_count"] = 2 * len(rotary.frequencies)
    amplitude, factors = rotary.amplitude, {}
    if kind in ("linear", "yarn"):
        factor = given.number("factor", given.count("max_position_embeddings") / trained)
        values |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
        if kind == "yarn":
            amplitude /= _yarn_amplitude(factor)
            values |= {key: given.number(name) for key, name in YARN.items() if name != "truncate" and name in given}
            values["rope.scaling.yarn_truncate"] = given.values.get("truncate")
    elif kind in ("llama3", "longrope"):
        usual = {key: given.values[key] for key in ("rope_theta", "partial_rotary_factor")} | {"rope_type": "default"}
        unscaled = np.array(rotary_from(Settings(usual, ""), head_dim).frequencies)
        short, long = (given.values.get(key, unscaled / rotary.frequencies) for key in ("short_factor", "long_factor"))
        if not rotary.long_frequencies and ROPE_FREQS in architecture.rope_tensors:
            factors = {ROPE_FREQS: np.array(short, np.float32)}
        elif ROPE_LONG in architecture.rope_tensors:
            factors = {ROPE_SHORT: np.array(short, np.float32), ROPE_LONG: np.array(long, np.float32)}
            values["rope.scaling.type"] = "longrope"
    if kind == "yarn" or ROPE_LONG in factors:
        values["rope.scaling.original_context_length"] = trained
    return values | {"rope.scaling.attn_factor": None if math.isclose(amplitude, 1) else amplitude}, factors


def _typed(value: object) -> Field:
    """In the type that llama.cpp expects."""
    if isinstance(value, str | np.ndarray):
        return value
    assert isinstance(value, int | float)
    return (
        np.bool_(value)
        if isinstance(value, bool)
        else np.uint32(value)
        if isinstance(value, int)
        else np.float32(value)
    )
