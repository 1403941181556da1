"""Compare secant's layers, losses, optimizers and schedules with PyTorch's, step for step from the same weights.

python -m benchmarks.train_like_torch            compiled, in float32: the largest difference of each case
python -m benchmarks.train_like_torch --store    keep PyTorch's results in float64 for the tests, which run without it
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import secant as sc
from tests.nn import cases as layers
from tests.optim import cases as optimizers

TOLERANCE = 1e-4  # of the largest number in an array, or of 1


def layer_on_torch(item, dtype):
    torch.set_default_dtype(getattr(torch, np.dtype(dtype).name))
    layer = item.make(torch.nn, lambda x: torch.tensor(x.astype(dtype)))
    if isinstance(layer, torch.nn.modules.loss._Loss):  # PyTorch counts a loss's settings as state
        layer._non_persistent_buffers_set.update(layer._buffers)
    layer.load_state_dict({name: torch.tensor(x) for name, x in layers.first_state(layer.state_dict(), dtype).items()})
    arrays, keywords = layers.arrays(item, dtype)
    inputs = [torch.tensor(x, requires_grad=isinstance(given, tuple)) for x, given in zip(arrays, item.inputs)]
    keywords = {name: torch.tensor(x) if isinstance(x, np.ndarray) else x for name, x in keywords.items()}
    outputs = layers.leaves(item.call(layer, *inputs, **keywords))
    slopes = [torch.tensor(layers.numbers(f"output {i}", tuple(y.shape))) for i, y in enumerate(outputs)]
    sum((y * slope).sum() for y, slope in zip(outputs, slopes)).backward()
    varied = [*layer.named_parameters(), *enumerate(inputs)]
    groups = {
        "output": dict(enumerate(outputs)),
        "gradient": {name: x.grad for name, x in varied if x.requires_grad},
        "state": layer.state_dict(),
        "evaluation": dict(enumerate(layers.leaves(item.call(layer.eval(), *inputs, **keywords)))),
    }
    return {f"{group} {name}": x.detach().numpy() for group, found in groups.items() for name, x in found.items()}


def optimizer_on_torch(name, dtype):
    kind, options, schedule = optimizers.CASES[name]
    options = dict(options)
    clip_norm, clip_value, accumulate = (options.pop(key, 0) for key in ("clip_norm", "clip_value", "accumulate"))
    torch.set_default_dtype(getattr(torch, np.dtype(dtype).name))
    weights = {key: torch.tensor(x.astype(dtype), requires_grad=True) for key, x in optimizers.FIRST.items()}
    opt, rows = getattr(torch.optim, kind)(weights.values(), **options), []
    if schedule:
        peak = {"max_lr": options["lr"], "cycle_momentum": False} if schedule == "OneCycleLR" else {}
        scheduler = getattr(torch.optim.lr_scheduler, schedule)(opt, **optimizers.SCHEDULES[schedule], **peak)
    for step in range(optimizers.STEPS):
        for key, gradient in optimizers.gradients({k: x.detach().numpy() for k, x in weights.items()}, step).items():
            weights[key].backward(torch.tensor(gradient) / (accumulate or 1))
        if (step + 1) % (accumulate or 1) == 0:
            if clip_value:
                torch.nn.utils.clip_grad_value_(weights.values(), clip_value)
            if clip_norm:
                torch.nn.utils.clip_grad_norm_(weights.values(), clip_norm)
            opt.step()
            opt.zero_grad()
        if schedule:
            scheduler.step(*[optimizers.METRICS[step]] * (schedule == "ReduceLROnPlateau"))
        rows.append(np.concatenate([x.detach().numpy().ravel() for x in weights.values()]))
    return np.array(rows)


def whole_training(steps=20):
    """The losses of a convolutional network with batch norm under AdamW, each step one program: ours and theirs."""
    torch.set_default_dtype(torch.float32)
    theirs, ours = layers.small_network(torch.nn), layers.small_network(sc.nn)
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    their_opt, our_opt = torch.optim.AdamW(theirs.parameters(), lr=0.01), sc.optim.AdamW(ours, lr=0.01)

    @sc.jit
    def step(x, labels):
        loss, gradients = sc.value_and_grad(lambda model: sc.nn.cross_entropy(model(x), labels))(ours)
        our_opt.step(gradients)
        return loss

    rng, losses = np.random.default_rng(0), []
    for _ in range(steps):
        x, labels = rng.normal(size=(16, 3, 8, 8)).astype(np.float32), rng.integers(0, 3, 16)
        loss = torch.nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(labels))
        their_opt.zero_grad()
        loss.backward()
        their_opt.step()
        losses.append((float(step(x, labels)), loss.item()))
    return np.array(losses).T


def difference(ours, theirs):
    if ours.keys() != theirs.keys() or any(ours[name].shape != theirs[name].shape for name in ours):
        return np.inf
    return np.max([np.abs(ours[name] - x).max() / max(1, np.abs(x).max()) for name, x in theirs.items()])


def comparisons():
    for name, item in layers.CASES.items():
        yield name, layers.on_secant(item, np.float32, "cpu", sc.jit), layer_on_torch(item, np.float32)
    for name in optimizers.CASES:
        yield name, {"": optimizers.on_secant(name, np.float32, "cpu")}, {"": optimizer_on_torch(name, np.float32)}
    yield "20 steps of a network", *({"": losses} for losses in whole_training())


def store():
    stored = {
        layers: {name: layers.fingerprint(layer_on_torch(item, np.float64)) for name, item in layers.CASES.items()},
        optimizers: {name: optimizer_on_torch(name, np.float64).sum(axis=1).tolist() for name in optimizers.CASES},
    }
    for module, results in stored.items():
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(found)}" for name, found in results.items())
        Path(module.__file__).with_name("from_torch.json").write_text(f"{{\n{lines}\n}}\n")


def main():
    warnings.simplefilter("ignore")  # PyTorch's advice about its fast paths
    torch.manual_seed(0)
    if "--store" in sys.argv:
        return store()
    differences = []
    for name, ours, theirs in comparisons():
        differences.append(difference(ours, theirs))
        print(f"{name:32} {differences[-1]:.1e}", "" if differences[-1] <= TOLERANCE else "DIFFERS", flush=True)
    print(f"{len(differences)} cases, and the largest difference is {np.max(differences):.1e}")
    sys.exit(0 if np.max(differences) <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
