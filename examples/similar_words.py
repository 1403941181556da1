"""Embed a few sentences with MiniLM, then ask the gradient which words made the closest two similar.

Give your own sentences as arguments, or none for the ones below. The first run downloads 90 MB.
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import secant as sc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WORD_VECTORS = "/embeddings/word_embeddings/Gather_output_0"  # one of model.values
STEPS = 16

sentences = sys.argv[1:] or [
    "The doctor prescribed antibiotics for the infection.",
    "Our train to Lisbon leaves early tomorrow morning.",
    "She is taking medicine to fight a bacterial illness.",
    "Interest rates rose for the third month in a row.",
]
if len(sentences) < 2:
    sys.exit("Give two sentences or more, each in quotes.")

tokenizer = Tokenizer.from_pretrained(REPOSITORY)
tokenizer.no_padding()
model = sc.load(f"hf://{REPOSITORY}/onnx/model.onnx")
look_up, encoder = model.cut(outputs=WORD_VECTORS), model.cut(inputs=WORD_VECTORS)


def embed(sentence: str, volume: sc.Tensor | float = 1.0) -> sc.Tensor:
    """The sentence as a unit vector, with each word's own vector scaled by its volume."""
    ids = np.array([tokenizer.encode(sentence).ids])
    batch = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    words = look_up(batch)[WORD_VECTORS] * volume
    mean = encoder({**batch, WORD_VECTORS: words})["last_hidden_state"][0].mean(axis=0)
    return mean * sc.rsqrt(sc.sum(mean * mean))


def explain(sentence: str, other: sc.Tensor) -> None:
    """Integrated gradients: turn the words up from silence, and add up how much the similarity gains from each."""
    tokens = tokenizer.encode(sentence).tokens
    slope = sc.grad(lambda volume: embed(sentence, volume) @ other)
    volumes = np.ones((STEPS, len(tokens), 1), np.float32)
    volumes[:, 1:-1] = (np.arange(STEPS)[:, None, None] + 0.5) / STEPS  # [CLS] and [SEP] stay as they are
    gains = sum(slope(volume) for volume in volumes)[1:-1, 0] / STEPS
    print()
    for token, gain in zip(tokens[1:-1], gains.tolist()):
        print(f"  {token:>14} {gain:+.3f} {'#' * round(gain * 100)}")


vectors = sc.stack([embed(sentence) for sentence in sentences])
similarity = vectors @ vectors.T
for row, sentence in zip(similarity.tolist(), sentences):
    print(" ".join(f"{number:5.2f}" for number in row), "", sentence)

first, second = divmod(int(sc.argmax(similarity - 3 * sc.eye(len(sentences)))), len(sentences))
print(f"\nWhat each word adds to the similarity of the closest two, {similarity[first, second]:.2f}:")
explain(sentences[first], vectors[second])
explain(sentences[second], vectors[first])
