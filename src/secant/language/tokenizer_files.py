"""A tokenizer from the files of a Hugging Face folder, put together as transformers' AutoTokenizer does.

A few of transformers' classes take only the vocabulary from tokenizer.json, and bring their own steps around it.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from secant.base.errors import ModelError, UnsupportedError
from secant.base.json_files import parsed_object
from secant.language.tokenizer import Tokenizer
from secant.language.tokenizer_pipelines import (
    GPT2_WORDS,
    QWEN2_WORDS,
    Prefix,
    is_byte_level,
    use_bytes,
    use_characters,
)

if TYPE_CHECKING:
    import tokenizers

ENGINE, CONFIG, SPECIAL_TOKENS = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
VOCABULARY, MERGES, ADDED_TOKENS, SENTENCEPIECE = "vocab.json", "merges.txt", "added_tokens.json", "tokenizer.model"
TEMPLATES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
    "rag": "additional_chat_templates/rag.jinja",
}
BOM = b"\xef\xbb\xbf"
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

# The classes with steps of their own, and the special tokens that each has unless the files name others
CLASSES = {
    "GPT2": dict.fromkeys(["unk_token", "bos_token", "eos_token"], "<|endoftext|>"),
    "Qwen2": dict.fromkeys(["unk_token", "eos_token", "pad_token"], "<|endoftext|>"),
    "Llama": {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"},
    "Gemma": {f"{name}_token": f"<{name}>" for name in ("unk", "bos", "eos", "pad", "mask")},
}
# By model_type: the class if the files name none, and the class whatever they name. "" keeps tokenizer.json as it is.
USUAL_CLASS = {"gpt2": "GPT2", "qwen3": "Qwen2", "qwen3_moe": "Qwen2"}
USUAL_CLASS |= dict.fromkeys(["gemma2", "gemma3", "gemma3_text"], "Gemma")
FORCED_CLASS = {"qwen2": "Qwen2", "mistral": "", "mixtral": "", "phi3": ""}


def read_tokenizer(read: Callable[[str], bytes | None], label: str, model_type: str = "") -> Tokenizer | None:
    """None if the folder has no tokenizer. `read` gives a file's content, or None if there is no such file."""

    def existing(*names: str) -> dict[str, bytes]:
        return {name: content for name in names if (content := read(name)) is not None}

    # llama.cpp's converter needs tokenizer.model, so a saved folder keeps it.
    contents = existing(ENGINE, SENTENCEPIECE) or existing(VOCABULARY, MERGES)
    if not contents:
        return None
    contents |= existing(CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, *TEMPLATES.values())
    return Tokenizer(TokenizerFiles(contents, label, model_type))


def files_of(
    engine: tokenizers.Tokenizer, special_tokens: Mapping[str, str], templates: Mapping[str, str]
) -> dict[str, bytes]:
    """The files of a tokenizer that came from elsewhere."""
    config: dict[str, object] = {"tokenizer_class": "PreTrainedTokenizerFast", **special_tokens}
    if templates:
        named = [{"name": name, "template": template} for name, template in templates.items()]
        config["chat_template"] = templates["default"] if list(templates) == ["default"] else named
    return {ENGINE: engine.to_str().encode(), CONFIG: json.dumps(config, indent=2).encode()}


@dataclass(frozen=True)
class TokenizerFiles:
    contents: Mapping[str, bytes]
    label: str
    model_type: str

    def files(self) -> dict[str, bytes]:
        return dict(self.contents)

    @functools.cached_property
    def templates(self) -> dict[str, str]:
        if found := {name: self._text(file) for name, file in TEMPLATES.items() if file in self.contents}:
            return found
        match self._config.get("chat_template"):
            case None:
                return {}
            case str(template):
                return {"default": template}
            case list(entries) if all(isinstance(x, dict) and isinstance(x.get("template"), str) for x in entries):
                return {str(entry.get("name")): entry["template"] for entry in entries}
        raise ModelError(f"{CONFIG} of {self.label} is damaged: its chat_template is no text, and no list of them.")

    @functools.cached_property
    def special_tokens(self) -> dict[str, str]:
        extra = self._config.get("extra_special_tokens")
        settings = {**CLASSES.get(self._class, {}), **self._config, **(extra if isinstance(extra, dict) else {})}
        texts = {name: _content(token) for name, token in settings.items() if name.endswith("_token")}
        return {name: text for name, text in texts.items() if isinstance(text, str) and text}

    def build(self) -> tokenizers.Tokenizer:
        from tokenizers import Tokenizer, models

        if ENGINE in self.contents:
            engine = Tokenizer.from_buffer(self.contents[ENGINE].removeprefix(BOM))
        elif VOCABULARY in self.contents and MERGES in self.contents and self._class in ("GPT2", "Qwen2"):
            lines = [line for line in self._text(MERGES).split("\n") if line and not line.startswith("#version")]
            engine = Tokenizer(models.BPE(self._json(VOCABULARY), [line.partition(" ")[::2] for line in lines]))
        else:
            raise UnsupportedError(
                f"{self.label} has no {ENGINE}. To write one, load the tokenizer with transformers and call its "
                "save_pretrained."
            )
        engine.no_padding()
        engine.no_truncation()
        if isinstance(engine.model, models.BPE):
            engine.model.dropout = None
            self._use_own_steps(engine)
        self._add_tokens(engine)
        return engine

    def _use_own_steps(self, engine: tokenizers.Tokenizer) -> None:
        adds_space = self._config.get("add_prefix_space")
        if self._class in ("GPT2", "Qwen2"):
            is_qwen = self._class == "Qwen2"
            use_bytes(engine, [QWEN2_WORDS if is_qwen else GPT2_WORDS], is_qwen, bool(adds_space))
        elif self._class == "Llama" and not is_byte_level(engine):
            prefix: Prefix = "always" if self._config.get("legacy") else "first"
            use_characters(engine, "never" if adds_space is False else prefix)
        elif self._class == "Gemma":
            use_characters(engine, "never")
        else:
            return
        engine.model.ignore_merges = False

    def _add_tokens(self, engine: tokenizers.Tokenizer) -> None:
        """Those that the other files name, where tokenizer.json lacks them or has other flags."""
        from tokenizers import AddedToken

        config = self._config
        listed = {int(id): token for id, token in config.get("added_tokens_decoder", {}).items()}
        extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
        special = [*self.special_tokens.values(), *map(_content, extra if isinstance(extra, list) else ())]
        if "added_tokens_decoder" not in config and ENGINE not in self.contents:
            added = self._json(ADDED_TOKENS).items()
            listed = {id: {"content": text, "special": text in special} for text, id in added}
        known, tokens = engine.get_added_tokens_decoder(), []
        for id, token in sorted(listed.items()):
            flags = {flag: token[flag] for flag in TOKEN_FLAGS if flag in token}
            if id not in known or any(getattr(known[id], flag) != value for flag, value in flags.items()):
                flags["special"] = flags.get("special", False) or token["content"] in special
                tokens.append(AddedToken(token["content"], **flags))
        texts = {token.content for token in (*known.values(), *tokens)}
        tokens += [AddedToken(str(text), special=True) for text in dict.fromkeys(special) if text not in texts]
        if tokens:
            engine.add_tokens(tokens)

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        config = self._json(CONFIG)
        return config if "added_tokens_decoder" in config else config | self._json(SPECIAL_TOKENS)

    @functools.cached_property
    def _class(self) -> str:
        named = str(self._config.get("tokenizer_class") or USUAL_CLASS.get(self.model_type, ""))
        return FORCED_CLASS.get(self.model_type, named.removesuffix("Fast").removesuffix("Tokenizer"))

    def _text(self, name: str) -> str:
        try:
            return self.contents[name].decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise ModelError(f"{name} of {self.label} is damaged: it is not UTF-8.") from error

    def _json(self, name: str) -> dict[str, Any]:
        return parsed_object(self._text(name), f"{name} of {self.label}") if name in self.contents else {}


def _content(token: object) -> object:
    return token.get("content") if isinstance(token, dict) else token
