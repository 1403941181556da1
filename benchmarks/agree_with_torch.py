"""Fine-tune MiniLM from the ONNX file in secant and from the original model in PyTorch, and compare step for step.

PyTorch works in float64. The first gradient is compared by every weight, then each step's loss, then the tuned outputs.
"""

import sys

import models
import numpy as np
import torch
import transformers

import secant as sc

TOLERANCE = 1e-4
STEPS, LEARNING_RATE, CLASSES = 20, 5e-5, 4

random = np.random.default_rng(0)


def new_batch() -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Padded sentences of random tokens, whose second token decides their label."""
    ids, labels = random.integers(1000, 30000, (4, 17)), random.integers(0, CLASSES, 4)
    ids[:, 1] = 2000 + labels
    mask = 1 * (np.arange(17) < random.integers(5, 18, (4, 1)))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}, labels


class Classifier(sc.nn.Module):
    def __init__(self) -> None:
        self.body, self.head = sc.load(models.minilm()), sc.nn.Linear(384, CLASSES)

    def forward(self, inputs: dict[str, np.ndarray]) -> sc.Tensor:
        return self.head(self.body(inputs)["last_hidden_state"][:, 0])


sc.random.seed(0)
model = Classifier()
optimizer = sc.optim.AdamW(model, lr=LEARNING_RATE)


@sc.jit
def our_step(inputs: dict[str, np.ndarray], labels: np.ndarray) -> tuple[sc.Tensor, dict[str, sc.Tensor]]:
    loss, gradients = sc.value_and_grad(lambda model: sc.nn.cross_entropy(model(inputs), labels))(model)
    optimizer.step(gradients)
    return loss, gradients


body = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
head = torch.nn.Linear(384, CLASSES)
head.load_state_dict({name: torch.tensor(np.array(weight)) for name, weight in model.head.state_dict().items()})
weights = [*body.double().eval().parameters(), *head.double().parameters()]
their_optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE)


def their_logits(inputs: dict[str, np.ndarray]) -> torch.Tensor:
    return head(body(**{name: torch.tensor(x) for name, x in inputs.items()}).last_hidden_state[:, 0])


def their_step(inputs: dict[str, np.ndarray], labels: np.ndarray) -> float:
    their_optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(their_logits(inputs), torch.tensor(labels))
    loss.backward()
    their_optimizer.step()
    return loss.item()


def paired() -> dict[str, tuple[torch.Tensor, bool]]:
    """The export renamed and transposed the matrices, so weights are paired by their numbers."""
    theirs = {}
    for weight in weights:
        numbers = weight.detach().float().numpy()
        theirs |= {numbers.T.tobytes(): (weight, True), numbers.tobytes(): (weight, False)}
    return {name: theirs[np.asarray(weight).tobytes()] for name, weight in model.parameters().items()}


def gradient_error(ours: dict[str, sc.Tensor]) -> float:
    """Softmax ignores a key's bias, so its true gradient is zero. It is measured against the query's bias instead."""
    theirs = {
        name: weight.grad.numpy().T if turned else weight.grad.numpy() for name, (weight, turned) in pairs.items()
    }
    return max(
        np.abs(np.asarray(ours[name]) - want).max() / np.abs(theirs[name.replace("key.bias", "query.bias")]).max()
        for name, want in theirs.items()
    )


pairs, unseen = paired(), new_batch()[0]
assert len(pairs) == len(weights)
errors = {"the loss": 0.0}
for step in range(STEPS):
    batch = new_batch()
    (ours, gradients), theirs = our_step(*batch), their_step(*batch)
    print(f"step {step + 1:2}: secant {ours:.6f}, PyTorch {theirs:.6f}")
    errors["the loss"] = max(errors["the loss"], abs(float(ours) / theirs - 1))
    if not step:
        errors[f"the first gradient of {len(pairs)} weights"] = gradient_error(gradients)
want = their_logits(unseen).detach().numpy()
errors["the tuned logits"] = np.abs(np.asarray(model(unseen)) - want).max() / np.abs(want).max()

for what, error in errors.items():
    print(f"The largest relative difference in {what} is {error:.1e}.")
sys.exit(not all(error <= TOLERANCE for error in errors.values()))
