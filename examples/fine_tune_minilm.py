"""Teach MiniLM to sort support requests, save it as one ONNX file, and run that in ONNX Runtime.

The sentences are model-written and model-labelled. The first run downloads 90 MB. It needs the extra `examples`.
"""

import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import secant as sc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
HELD_OUT = 4  # of each topic's requests

REQUESTS = {
    "billing": [
        "I was charged twice for the same order.",
        "Can you send me last month's invoice?",
        "Why did my subscription get more expensive?",
        "My card was declined at the checkout.",
        "When will the refund reach my bank?",
        "The discount code was not taken off the total.",
        "I would like to pay by bank transfer instead.",
        "There is a fee on my statement that I do not recognise.",
        "The receipt shows the wrong amount of tax.",
        "Please stop taking money from me every month.",
        "You billed me after I had cancelled.",
        "How do I change my payment method?",
    ],
    "delivery": [
        "My parcel has not arrived yet.",
        "The tracking page has shown nothing new for a week.",
        "Can you ship it to my office instead?",
        "The courier left the box out in the rain.",
        "Do you send orders to Norway?",
        "It says delivered, but nothing is on my doorstep.",
        "I need it here before Friday.",
        "Only two of the three packages came.",
        "The driver could not find my house.",
        "How long does standard shipping take?",
        "My order is stuck at customs.",
        "Nobody will be home when the van comes.",
    ],
    "account": [
        "I forgot my password.",
        "The confirmation code never reaches my phone.",
        "How do I change my email address?",
        "Someone else has signed in as me.",
        "Please delete my profile and all my data.",
        "I am locked out after too many attempts.",
        "Can two people share one login?",
        "The reset link says that it has expired.",
        "I want to pick a different username.",
        "How do I turn on two-factor authentication?",
        "The site keeps logging me out.",
        "I registered twice by mistake and want to merge the two.",
    ],
}
TOPICS = list(REQUESTS)

tokenizer = Tokenizer.from_pretrained(REPOSITORY)
tokenizer.enable_padding()  # to the longest sentence of each batch


def tokens(sentences: list[str]) -> dict[str, np.ndarray]:
    encoded = tokenizer.encode_batch(sentences)
    return {"ids": np.array([x.ids for x in encoded]), "mask": np.array([x.attention_mask for x in encoded])}


def examples(part: slice) -> tuple[list[str], np.ndarray]:
    sentences, labels = zip(*((x, label) for label, topic in enumerate(TOPICS) for x in REQUESTS[topic][part]))
    return list(sentences), np.array(labels)


class Classifier(sc.nn.Module):
    """MiniLM, the mean over each sentence's tokens, and a new head."""

    def __init__(self) -> None:
        self.body = sc.load(f"hf://{REPOSITORY}/onnx/model.onnx")
        self.head = sc.nn.Linear(384, len(TOPICS))
        self.head.weight[...] = 0  # there are too few examples to unlearn a random head

    def forward(self, ids: sc.Tensor, mask: sc.Tensor) -> sc.Tensor:
        hidden = self.body(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)["last_hidden_state"]
        weights = sc.astype(mask, sc.float32)[:, :, None]
        return self.head(sc.sum(hidden * weights, axis=1) / sc.sum(weights, axis=1))


def loss(model: Classifier, batch: tuple[dict[str, sc.Tensor], sc.Tensor]) -> sc.Tensor:
    inputs, labels = batch
    return sc.nn.cross_entropy(model(**inputs), labels)


sc.random.seed(0)
model = Classifier()
sc.nn.lora(model.body, "*.query.*", "*.value.*", rank=8)
print(f"Training {sum(weight.size for weight in model.parameters().values()):,} numbers.")

sentences, labels = examples(slice(None, -HELD_OUT))
sc.fit(model, (tokens(sentences), labels), loss=loss, optimizer=sc.optim.AdamW(model, lr=2e-3), epochs=6, batch_size=8)

path = sys.argv[1] if sys.argv[1:] else "requests.onnx"
spec = sc.Spec(("batch", "tokens"), sc.int64)
sc.save(model, path, inputs={"ids": spec, "mask": spec})

sentences, labels = examples(slice(-HELD_OUT, None))
(logits,) = onnxruntime.InferenceSession(path).run(None, tokens(sentences))
for sentence, label in zip(sentences, logits.argmax(axis=1)):
    print(f"{TOPICS[label]:>9}  {sentence}")
print(
    f"ONNX Runtime sorts {np.sum(logits.argmax(axis=1) == labels)} of {len(labels)} new requests rightly with {path}."
)
print(f"Its logits differ from secant's by {np.abs(logits - np.asarray(model(**tokens(sentences)))).max():.1e}.")
