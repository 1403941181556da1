"""Check GGUF files both ways against llama.cpp and transformers, on a small random model of each family.

    python benchmarks/gguf_agreement.py LLAMA_CPP [FAMILY...]

LLAMA_CPP is a folder with llama.cpp's source, for its converter and its real vocabularies. A file from that converter
must give transformers' logits and ids in secant, and a file from secant must give them in llama.cpp. It needs torch,
transformers, sentencepiece and llama-cpp-python.
"""

import argparse
import contextlib
import io
import json
import logging
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp
import numpy as np
import sentencepiece
import torch
import transformers

import secant as sc
from secant.interop.formats.gguf.container import read_header
from secant.interop.formats.gguf.vocabulary import Vocabulary
from secant.interop.io.files import ModelFile
from secant.language.tokenizer import Tokenizer

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
}
# model_type, the tokenizer (one of llama.cpp's vocabularies, or a class for a new SentencePiece model), and settings
FAMILIES = {
    "llama2": ("llama", "LlamaTokenizer", {"rope_scaling": {"type": "linear", "factor": 2.0}}),
    "llama3": ("llama", "llama-bpe", {"rope_scaling": LLAMA3, "tie_word_embeddings": True, "head_dim": 32}),
    "mistral": ("mistral", "LlamaTokenizer", {"sliding_window": None}),
    "mixtral": ("mixtral", "LlamaTokenizer", {"num_local_experts": 4}),
    "smollm3": ("smollm3", "llama-bpe", {"num_hidden_layers": 4}),
    "qwen2": ("qwen2", "qwen2", {"rope_scaling": STRETCHED | {"type": "yarn"}}),
    "qwen3": ("qwen3", "qwen2", {"head_dim": 32}),
    "qwen3_moe": ("qwen3_moe", "qwen2", {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}),
    "gemma2": ("gemma2", "GemmaTokenizer", GEMMA | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", "GemmaTokenizer", GEMMA | {"num_hidden_layers": 6}),
    "phi3": (
        "phi3",
        "LlamaTokenizer",
        {"rope_scaling": LONGROPE, "partial_rotary_factor": 0.75, "original_max_position_embeddings": 16},
    ),
    "gpt2": ("gpt2", "gpt-2", {"n_ctx": 256, "num_key_value_heads": 4, "intermediate_size": 256}),
}
VOCABULARIES = ("gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "refact", "starcoder")
TEXTS = ["Hello  world, it's 12345.\n\n1. naïve 日本語 🦙\t\tx", topics["objects"][:2000]]
MOST_IN_SECANT, MOST_IN_LLAMA_CPP = 2e-4, 0.03  # llama.cpp rounds the KV cache and its GELU to float16


def vocabulary(source: Path, name: str) -> Tokenizer:
    with ModelFile(source / f"models/ggml-vocab-{name}.gguf", name).mapped() as content:
        return Tokenizer(Vocabulary(read_header(content, name).metadata, name))


def check_vocabulary(source: Path, name: str) -> bool:
    """Against the ids that llama.cpp's authors took from transformers."""
    tokenizer, stem = vocabulary(source, name), source / f"models/ggml-vocab-{name}.gguf"
    texts = Path(f"{stem}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    wanted = [list(map(int, line.split())) for line in Path(f"{stem}.out").read_text().splitlines()]
    # Those ids are from transformers 4, which unlike 5 gave Llama a space before a text that begins with one.
    prefixes = [" " * (name == "llama-spm" and text.startswith(" ")) for text in texts]
    found = [tokenizer.encode(prefix + text, add_special_tokens=False) for prefix, text in zip(prefixes, texts)]
    wrong = [text for text, ours, theirs in zip(texts, found, wanted, strict=True) if ours != theirs]
    print(f"vocabulary {name}: {len(texts) - len(wrong)} of {len(texts)} texts agree", *map(ascii, wrong[:3]))
    return not wrong


def write_tokenizer(source: Path, name: str, folder: Path) -> None:
    if name in VOCABULARIES:
        for file, content in vocabulary(source, name).files().items():
            (folder / file).write_bytes(content)
        return
    is_gemma = name == "GemmaTokenizer"
    own = (
        {"pad_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>", "user_defined_symbols": "<mask>"} if is_gemma else {}
    )
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(topics["types"].splitlines()),
            model_writer=file,
            model_type="bpe",
            vocab_size=800,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=not is_gemma,
            minloglevel=2,
            **own,
        )
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name, "add_bos_token": True}))
    getattr(transformers, name).from_pretrained(folder).save_pretrained(folder)


def random_model(family: str, vocabulary_size: int) -> transformers.PreTrainedModel:
    model_type, _, settings = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings, vocab_size=vocabulary_size)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight)
    return model


def convert(source: Path, folder: Path, target: Path) -> None:
    sys.argv = [str(source / "convert_hf_to_gguf.py"), str(folder), "--outtype", "f32", "--outfile", str(target)]
    with contextlib.redirect_stderr(io.StringIO()):
        runpy.run_path(sys.argv[0], run_name="__main__")


def check_family(source: Path, family: str, folder: Path) -> bool:
    write_tokenizer(source, FAMILIES[family][1], folder)
    model = random_model(family, len(transformers.AutoTokenizer.from_pretrained(folder)))
    model.save_pretrained(folder)
    texts = list(map(transformers.AutoTokenizer.from_pretrained(folder).encode, TEXTS))
    ids = texts[1][:40]
    wanted = model(torch.tensor([ids])).logits.numpy()[0]

    convert(source, folder, folder / "theirs.gguf")
    from_folder, from_file = sc.load(folder), sc.load(folder / "theirs.gguf")
    in_secant = np.abs(np.asarray(from_file({"input_ids": [ids]})["logits"])[0] - wanted).max()
    has_ids = all(list(map(lm.tokenizer.encode, TEXTS)) == texts for lm in (from_folder, from_file))

    in_llama_cpp = 0.0
    for lm in (from_folder, from_file):
        sc.save(lm, folder / "ours.gguf")
        llm = llama_cpp.Llama(
            str(folder / "ours.gguf"), n_ctx=64, logits_all=True, verbose=False, n_threads=1, n_threads_batch=1
        )
        llm.eval(ids)
        in_llama_cpp = max(in_llama_cpp, np.abs(llm.scores[: len(ids)] - wanted).max())
        has_ids &= [llm.tokenize(text.encode(), special=True) for text in TEXTS] == texts
    print(f"{family}: theirs in secant {in_secant:.1e}, ours in llama.cpp {in_llama_cpp:.1e}, same ids {has_ids}")
    return has_ids and in_secant <= MOST_IN_SECANT and in_llama_cpp <= MOST_IN_LLAMA_CPP


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("families", nargs="*")
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.source), str(arguments.source / "gguf-py")]
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    results = [] if arguments.families else [check_vocabulary(arguments.source, name) for name in VOCABULARIES]
    for family in arguments.families or FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            results.append(check_family(arguments.source, family, Path(folder)))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
