"""The prompts and settings for which make_expected.py stores transformers' results."""

from pathlib import Path

import numpy as np

from tests.language.models import IDS

EXPECTED = Path(__file__).with_name("expected.json")
MODELS = ("llama", "llama-dynamic", "gemma2", "phi3-longrope", "gpt2", "mixtral")
PROMPTS = [IDS[0, :7].tolist(), IDS[2, 3:4].tolist(), IDS[1, :13].tolist()]  # on both sides of the scalings' length
NEW_TOKENS = 10
GENERATION_CONFIGS = {
    "penalty": {"repetition_penalty": 1.6},
    "reward": {"repetition_penalty": 0.5},
    "ngrams": {"no_repeat_ngram_size": 2},
    "suppressed": {"suppress_tokens": list(range(0, 48, 2)), "begin_suppress_tokens": list(range(24))},
    "eos": {"eos_token_id": list(range(4, 43, 5))},
    "min_new_tokens": {"eos_token_id": list(range(30)), "min_new_tokens": 4},
    "min_length": {"eos_token_id": list(range(30)), "min_length": 9},
}
LOGITS = np.random.default_rng(1).standard_normal(24).astype(np.float32) * 1.5
SAMPLING = [
    {"temperature": 1.0},
    {"temperature": 0.5, "top_k": 5},
    {"temperature": 2.0, "top_p": 0.6},
    {"temperature": 1.5, "min_p": 0.2},
    {"temperature": 3.0, "top_k": 12, "top_p": 0.7, "min_p": 0.3},
    {"temperature": 3.0, "top_p": 0.9, "min_p": 0.5},
    {"temperature": 1.0, "top_p": 0.0},
]
