"""Writes expected.npz: transformers' logits for the small random models in models.py. It needs torch and transformers.

Run it from the repository's root: python -m tests.language.make_expected
"""

import copy

import numpy as np
import torch
import transformers

from tests.language import models


def reference(name):
    settings = copy.deepcopy(models.CONFIGS[name])
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for key, weight in model.named_parameters():
            weight.copy_(torch.from_numpy(models.random_weight(key, tuple(weight.shape))))
    return model


def main():
    arrays, ids, mask = {}, torch.from_numpy(models.IDS), torch.from_numpy(models.MASK)
    for name in models.CONFIGS:
        model = reference(name)
        arrays[f"{name}/shapes"] = np.array(repr({key: tuple(x.shape) for key, x in model.named_parameters()}))
        with torch.no_grad():
            arrays[f"{name}/short"] = model(ids[:1, : models.SHORT]).logits.numpy()[:, -1]
            arrays[f"{name}/padded"] = model(ids, attention_mask=mask).logits.numpy()[:, models.KEPT]
        if name in models.DIFFERENTIATED:
            loss = model(ids, attention_mask=mask, labels=torch.from_numpy(models.LABELS)).loss
            loss.backward()
            arrays[f"{name}/loss"] = loss.detach().numpy()
            sketches = [models.sketch(key, x.grad.numpy()) for key, x in sorted(model.named_parameters())]
            arrays[f"{name}/gradients"] = np.array(sketches)
    np.savez_compressed(models.EXPECTED, **arrays)


if __name__ == "__main__":
    main()
