"""Small tokenizers of both kinds, trained on a few sentences."""

import functools
import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

TEXTS = [
    "The quick brown fox jumps over the lazy dog, and then the other dogs don't.",
    "  two spaces,\ttabs\n\n1. and 12345 numbers  7",
    "naïve café ☕ 日本語のテキスト 🦙🦙 e\u0301",
    " the end \r\n",
    "",
]
CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
CONTROLS = ["<|im_start|>", "<|im_end|>"]


@functools.cache
def byte_level() -> str:
    engine = Tokenizer(models.BPE())
    engine.pre_tokenizer, engine.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<|endoftext|>", *CONTROLS]
    trainer = trainers.BpeTrainer(
        vocab_size=330, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    engine.train_from_iterator(TEXTS, trainer)
    return engine.to_str()


@functools.cache
def sentencepiece() -> str:
    """As Llama 2's: a BOS token, and bytes for the characters that it lacks."""
    engine = Tokenizer(models.BPE())
    engine.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    engine.train_from_iterator(TEXTS[:1], trainers.BpeTrainer(vocab_size=60, show_progress=False))
    trained = json.loads(engine.to_str())["model"]
    special = ["<unk>", "<s>", "</s>", *CONTROLS]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]]
    vocabulary, merges = {token: id for id, token in enumerate(tokens)}, list(map(tuple, trained["merges"]))
    engine = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    engine.add_special_tokens(special)
    engine.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    engine.decoder = decoders.Sequence(steps)
    engine.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return engine.to_str()


KINDS = {"bytes": byte_level, "sentencepiece": sentencepiece}


def tokenizer_files(kind="bytes", **config):
    usual = {"eos_token": "<|im_end|>", "chat_template": CHATML} | ({"bos_token": "<s>"} if kind != "bytes" else {})
    return {"tokenizer.json": KINDS[kind]().encode(), "tokenizer_config.json": json.dumps(usual | config).encode()}
