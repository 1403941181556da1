"""How the names in a folder's files differ from those of transformers' own model, which a Decoder has."""

import re

from secant.language.config import DecoderConfig

# Buffers that older versions saved, and the parts of a multimodal model that text does not pass through
UNUSED = re.compile(
    r"\.rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$|^(model\.)?(vision_tower|multi_modal_projector)\."
)
HEAD = "lm_head"


def usual_name(stored: str, config: DecoderConfig) -> str:
    """A name without a multimodal model's prefix, and with the one that a model saved without its head lacks."""
    body = config.family.names.get("model", "model")
    name = stored.removeprefix("model.language_model.").removeprefix("language_model.")
    name = name.replace(f".{config.family.expert_names[0]}.", ".mlp.")
    return name if name.partition(".")[0] in (body, HEAD) else f"{body}.{name}"


def stored_name(name: str, config: DecoderConfig) -> str:
    """For a file that both old and new versions of transformers read."""
    return name.replace(".mlp.", f".{config.family.expert_names[0]}.")


def expert_parts(stack: str, config: DecoderConfig) -> list[str]:
    """The names of the matrices, one or two for each expert, whose rows a stack holds in this order."""
    assert config.experts is not None
    _, gate, up, down = config.family.expert_names
    prefix, _, kind = stack.rpartition(".")
    own = {"gate_up_proj": [gate, up], "gate_proj": [gate], "up_proj": [up], "down_proj": [down]}[kind]
    return [f"{prefix}.{expert}.{name}.weight" for expert in range(config.experts.count) for name in own]


def embedding_name(config: DecoderConfig) -> str:
    return ".".join(config.family.names.get(name, name) for name in ("model", "embed_tokens"))
