"""The table of model families: how each differs from Llama. The keys are transformers' `model_type`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from secant.language.settings import Settings

LayerRule = Callable[[Settings, int], bool]  # of the config and a layer's index


def _never(settings: Settings, layer: int) -> bool:
    return False


def _always(settings: Settings, layer: int) -> bool:
    return True


def _past_max_window_layers(settings: Settings, layer: int) -> bool:
    return layer >= settings.count("max_window_layers", 28, least=0)


def _between_global_layers(settings: Settings, layer: int) -> bool:
    return (layer + 1) % settings.count("sliding_window_pattern") != 0


def _even(settings: Settings, layer: int) -> bool:
    return layer % 2 == 0


def _is_nope_layer(settings: Settings, layer: int) -> bool:
    if "no_rope_layers" in settings:  # despite its name, it has a 1 for each layer with a rotary embedding
        return not settings.items("no_rope_layers", settings.count("num_hidden_layers"))[layer]
    return (layer + 1) % settings.count("no_rope_layer_interval", 4) == 0


def _is_sparse_layer(settings: Settings, layer: int) -> bool:
    is_on_step = (layer + 1) % settings.count("decoder_sparse_step", 1) == 0
    return is_on_step and layer not in settings.items("mlp_only_layers")


@dataclass(frozen=True, eq=False)
class Family:
    architecture: str  # the class in transformers
    defaults: Mapping[str, object]  # of the settings that a config leaves out
    options: tuple[str, ...] = ()  # the settings that only some families read. transformers ignores them in the others
    ignored: tuple[str, ...] = ()  # settings of Llama's that it does not read
    synonyms: Mapping[str, str] = field(default_factory=dict)  # its own name for a setting -> Llama's
    names: Mapping[str, str] = field(default_factory=dict)  # Llama's name for a layer -> its own

    is_sliding: LayerRule = _never  # unless the config lists `layer_types`
    skips_rotary: LayerRule = _never
    has_experts: LayerRule = _never
    rotary_synonyms: Mapping[str, str] = field(default_factory=dict)  # its own name for a rotary scaling -> the usual
    recomputes_cache: bool = False  # in generation, when a sequence outgrows the short rotary frequencies

    layer_norm: bool = False  # instead of RMS norm
    norm_offset: int = 0  # added to each norm's weight
    qk_norm: bool = False  # each head's query and key are normalized
    post_norms: bool = False  # so are the results of attention and of the MLP
    scaled_embedding: bool = False  # by the root of the hidden size
    learned_positions: bool = False
    qkv_bias: bool = False
    fused_qkv: bool = False
    fused_gate: bool = False  # the gate and up projections are one matrix
    gated: bool = True
    transposed: bool = False  # a layer's float matrices are (inputs, outputs)
    expert_names: tuple[str, str, str, str] = ("mlp", "gate_proj", "up_proj", "down_proj")  # in a checkpoint's files


def _sizes(
    vocab: int, hidden: int, mlp: int, layers: int, heads: int, context: int, **more: object
) -> dict[str, object]:
    return {
        "vocab_size": vocab,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
    } | more


_BIASES = ("attention_bias", "mlp_bias")
_QWEN = _sizes(151936, 4096, 22016, 32, 32, 32768, num_key_value_heads=32, sliding_window=4096)
_GEMMA = {
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "hidden_act": "gelu_pytorch_tanh",
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_GEMMA2 = Family(
    "Gemma2ForCausalLM",
    _sizes(256000, 2304, 9216, 26, 8, 8192, **_GEMMA, attn_logit_softcapping=50, final_logit_softcapping=30),
    ("attention_bias", "layer_types", "query_pre_attn_scalar", "attn_logit_softcapping", "final_logit_softcapping"),
    ignored=("hidden_act",),
    synonyms={"hidden_activation": "hidden_act"},
    is_sliding=_even,
    norm_offset=1,
    post_norms=True,
    scaled_embedding=True,
)

FAMILIES = {
    "llama": Family("LlamaForCausalLM", _sizes(32000, 4096, 11008, 32, 32, 2048), _BIASES),
    "mistral": Family(
        "MistralForCausalLM",
        _sizes(32000, 4096, 14336, 32, 32, 131072, num_key_value_heads=8, sliding_window=4096),
        ("layer_types",),
        is_sliding=_always,
    ),
    "smollm3": Family(
        "SmolLM3ForCausalLM",
        _sizes(128256, 2048, 11008, 36, 16, 32768, num_key_value_heads=4, rope_theta=2e6, tie_word_embeddings=True),
        (*_BIASES, "layer_types", "use_sliding_window"),
        is_sliding=_is_nope_layer,
        skips_rotary=_is_nope_layer,
    ),
    "qwen2": Family(
        "Qwen2ForCausalLM",
        _QWEN,
        ("layer_types", "use_sliding_window"),
        is_sliding=_past_max_window_layers,
        qkv_bias=True,
    ),
    "qwen3": Family(
        "Qwen3ForCausalLM",
        _QWEN | {"head_dim": 128},
        ("attention_bias", "layer_types", "use_sliding_window"),
        is_sliding=_past_max_window_layers,
        qk_norm=True,
    ),
    "gemma2": _GEMMA2,
    "gemma3_text": replace(
        _GEMMA2,
        architecture="Gemma3ForCausalLM",
        defaults=_sizes(262208, 2304, 9216, 26, 8, 131072, **_GEMMA)
        | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6},
        options=(
            "attention_bias",
            "layer_types",
            "query_pre_attn_scalar",
            "final_logit_softcapping",
            "rope_local_base_freq",
        ),
        is_sliding=_between_global_layers,
        qk_norm=True,
    ),
    "phi3": Family(
        "Phi3ForCausalLM",
        _sizes(32064, 3072, 8192, 32, 32, 4096, rms_norm_eps=1e-5, original_max_position_embeddings=4096),
        ("partial_rotary_factor",),
        is_sliding=_always,
        rotary_synonyms={"su": "longrope", "yarn": "longrope"},
        recomputes_cache=True,
        fused_qkv=True,
        fused_gate=True,
    ),
    "gpt2": Family(
        "GPT2LMHeadModel",
        _sizes(50257, 768, 0, 12, 12, 1024, hidden_act="gelu_new", rms_norm_eps=1e-5, tie_word_embeddings=True)
        | {"intermediate_size": None, "attention_bias": True, "mlp_bias": True},
        ("scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
        ignored=("num_key_value_heads", "head_dim", "intermediate_size", "hidden_act", "rms_norm_eps", "rope_scaling"),
        synonyms={
            "n_embd": "hidden_size",
            "n_inner": "intermediate_size",
            "n_layer": "num_hidden_layers",
            "n_head": "num_attention_heads",
            "n_positions": "max_position_embeddings",
            "activation_function": "hidden_act",
            "layer_norm_epsilon": "rms_norm_eps",
        },
        names={
            "model": "transformer",
            "embed_tokens": "wte",
            "embed_positions": "wpe",
            "layers": "h",
            "norm": "ln_f",
            "input_layernorm": "ln_1",
            "post_attention_layernorm": "ln_2",
            "self_attn": "attn",
            "qkv_proj": "c_attn",
            "o_proj": "c_proj",
            "up_proj": "c_fc",
            "down_proj": "c_proj",
        },
        skips_rotary=_always,
        layer_norm=True,
        learned_positions=True,
        fused_qkv=True,
        gated=False,
        transposed=True,
    ),
    "mixtral": Family(
        "MixtralForCausalLM",
        _sizes(32000, 4096, 14336, 32, 32, 131072, num_key_value_heads=8, rms_norm_eps=1e-5, rope_theta=1e6)
        | {"num_local_experts": 8, "num_experts_per_tok": 2, "norm_topk_prob": True},
        synonyms={"num_experts": "num_local_experts"},
        is_sliding=_always,
        has_experts=_always,
        expert_names=("block_sparse_moe", "w1", "w3", "w2"),
    ),
    "qwen3_moe": Family(
        "Qwen3MoeForCausalLM",
        _sizes(151936, 2048, 6144, 24, 32, 32768, num_key_value_heads=4, sliding_window=4096)
        | {"num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
        ("attention_bias", "use_sliding_window", "norm_topk_prob", "moe_intermediate_size"),
        synonyms={"num_experts": "num_local_experts"},
        is_sliding=_always,
        has_experts=_is_sparse_layer,
        qk_norm=True,
    ),
}
# Models that also take images, and the family of the text model in their `text_config`
MULTIMODAL = {"gemma3": "gemma3_text"}
