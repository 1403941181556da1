"""Compare MiniLM's gradient by every weight, from the ONNX file in secant, with PyTorch's from the original model."""

import sys

import models
import numpy as np
import torch
import transformers

import secant as sc

TOLERANCE = 1e-4

random = np.random.default_rng(0)
ids = random.integers(1000, 30000, (3, 17))
batch = {"input_ids": ids, "attention_mask": 1 * (np.arange(17) < [[17], [9], [12]]), "token_type_ids": ids % 2}
target = random.standard_normal((3, 17, 384), np.float32)

model = sc.load(models.minilm())
ours = sc.grad(lambda model: sc.mean((model(batch)["last_hidden_state"] - target) ** 2))(model)

network = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
hidden = network.double().eval()(**{name: torch.tensor(x) for name, x in batch.items()}).last_hidden_state
((hidden - torch.tensor(target)) ** 2).mean().backward()

# The export renamed and transposed the matrices, so weights are paired by their numbers.
theirs = {}
for weight in network.parameters():
    numbers, gradient = weight.detach().float().numpy(), weight.grad.numpy()
    theirs |= {numbers.tobytes(): gradient, numbers.T.tobytes(): gradient.T}
pairs = {name: (ours[name], theirs[np.asarray(weight).tobytes()]) for name, weight in model.parameters().items()}

# Softmax ignores a key's bias, so its true gradient is zero. It is measured against the query's bias instead.
errors = {
    name: np.abs(np.asarray(got) - want).max() / np.abs(pairs[name.replace("key.bias", "query.bias")][1]).max()
    for name, (got, want) in pairs.items()
}
worst = max(errors, key=errors.__getitem__)
print(f"{len(errors)} weights. The largest difference, as a share of a weight's largest gradient, is")
print(f"{errors[worst]:.1e}, in {worst}.")
sys.exit(len(errors) != len(list(network.parameters())) or not all(error <= TOLERANCE for error in errors.values()))
