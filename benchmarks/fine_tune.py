"""Fine-tune a model file for a few steps, and check each link: the gradient, the loss, and the saved ONNX file.

    python benchmarks/fine_tune.py model.onnx inputs.npz --lora

The task is to halve every float output for the given inputs. The row that it prints holds:

    slope      the loss's change along the gradient by central differences, over what the gradient says: near 1
    loss       after the steps, over the loss before them
    program    whether a step is one compiled program, or has graph breaks because of data-dependent shapes
    step       the CPU time of a step, and how many forward calls that is
    saved      how far ONNX Runtime on the saved file is from the tuned model, as a share of the largest output
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import secant as sc

Arrays = dict[str, np.ndarray]
Loss = Callable[[Any], sc.Tensor]

FALL = 0.02  # of the loss, which the first step aims at


def read_inputs(path: Path) -> Arrays:
    """All the arrays of the file, or those named `in:NAME` if it has such."""
    with np.load(path) as arrays:
        marked = {name.removeprefix("in:"): arrays[name] for name in arrays if name.startswith("in:")}
        return marked or dict(arrays)


def stateless(model: Any) -> Callable[[Arrays], dict[str, Any]]:
    """The model as a function that puts its buffers back after each call, so that a stateful one repeats itself."""
    buffers = [weight for weight in model.named_weights().values() if isinstance(weight, sc.nn.Buffer)]
    before = [np.array(buffer) for buffer in buffers]
    state = [(buffer, sc.asarray(first)) for buffer, first in zip(buffers, before)]

    def call(inputs: Arrays) -> dict[str, Any]:
        values = [buffer.value for buffer in buffers]
        outputs = model(inputs)
        for (buffer, first), value in zip(state, values):
            if buffer.value is not value:
                buffer[...] = first
        return outputs

    return call


def halving(call: Callable[[Arrays], dict[str, Any]], inputs: Arrays) -> Loss:
    """Zero when each float output is half of what it is now. Each counts the same, however large its numbers."""
    now = {name: np.asarray(y) for name, y in call(inputs).items()}
    now = {name: y for name, y in now.items() if y.dtype.kind == "f" and y.any()}

    def error(y: sc.Tensor, first: np.ndarray) -> sc.Tensor:
        size = np.mean(np.square(first))
        if y.shape != first.shape:  # its size depends on the weights, as a detector's does
            return sc.square(sc.sqrt(sc.mean(y * y) / size) - 0.5)
        return sc.mean(sc.square(y - first / 2)) / size

    return lambda _: sum(error(y, now[name]) for name, y in call(inputs).items() if name in now)


def slope(model: Any, loss: Loss, gradients: Arrays, change: float) -> float:
    start = {name: np.asarray(weight) for name, weight in model.parameters().items()}
    step = change / sum(np.sum(np.square(gradient, dtype=np.float64)) for gradient in gradients.values())

    def moved(distance: float) -> float:
        model.load_state_dict({name: start[name] + distance * gradients[name] for name in start}, strict=False)
        return float(loss(model))

    measured = (moved(step) - moved(-step)) / 2
    model.load_state_dict(start, strict=False)
    return measured / change


def seconds(function: Callable[[], Any], count: int) -> float:
    def once() -> float:
        start = time.process_time()
        function()
        return time.process_time() - start

    return min(once() for _ in range(count))


def saved_error(model: Any, inputs: Arrays) -> float:
    with tempfile.TemporaryDirectory() as folder:
        sc.save(model, Path(folder, "tuned.onnx"))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(Path(folder, "tuned.onnx"), options)
    ours = {name: np.asarray(y) for name, y in model(inputs).items()}
    theirs = session.run(list(ours), {given.name: inputs[given.name] for given in session.get_inputs()})
    # Probabilities are compared by their logarithms, in which a saturated softmax still shows a change.
    pairs = [
        np.log(np.stack([got, want]) + 1e-30) if name in model.logits else (got, want)
        for got, (name, want) in zip(theirs, ours.items())
    ]
    pairs = [(got, want) for got, want in pairs if want.dtype.kind == "f" and want.any()]
    return max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", type=Path, help="an .npz file with an array for each input")
    parser.add_argument("--outputs", nargs="+", help="the values to train on, if not the model's own outputs")
    parser.add_argument("--lora", action="store_true", help="train adapters of rank 4 on every matrix and filter")
    parser.add_argument("--train", action="store_true", help="call model.train() for the steps")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--tolerance", type=float, default=1e-3, help="for the saved file")
    parser.add_argument("--no-save", action="store_true")
    arguments = parser.parse_args()

    sc.random.seed(0)
    model, inputs = sc.load(arguments.model, outputs=arguments.outputs), read_inputs(arguments.inputs)
    if arguments.lora:
        sc.nn.lora(model, rank=4)
    ends = [model.logits.get(name, name) for name in model.outputs]  # a saturated softmax has hardly any gradient
    call = stateless(model.cut(outputs=ends).train(arguments.train))
    loss = halving(call, inputs)
    value, found = sc.value_and_grad(loss)(model)
    first, gradients = float(value), {name: np.asarray(gradient) for name, gradient in found.items()}
    row = [
        f"{sum(g.size for g in gradients.values()):,} numbers",
        f"slope {slope(model, loss, gradients, FALL * first / 10):.3f}",
    ]

    # Adam's first step moves every weight by the learning rate, against the sign of its gradient.
    optimizer = sc.optim.AdamW(model, lr=float(FALL * first / sum(np.abs(g).sum() for g in gradients.values())))

    def update() -> sc.Tensor:
        value, gradients = sc.value_and_grad(loss)(model)
        optimizer.step(gradients)
        return value

    step, program = sc.jit(update), "one program"
    try:
        step()
    except sc.TraceError:
        step, program = update, "graph breaks"
    taken, last = seconds(lambda: float(step()), arguments.steps), float(loss(model))
    forward = seconds(lambda: call(inputs), 3)
    row += [f"loss {last / first:.3f}", program, f"step {taken * 1e3:.0f} ms ({taken / forward:.1f} calls)"]
    print(*row, sep=", ", end="", flush=True)
    error = 0.0 if arguments.no_save else saved_error(model, inputs)
    print("" if arguments.no_save else f", saved {error:.1e}")
    return not (last < first and error <= arguments.tolerance)


if __name__ == "__main__":
    sys.exit(main())
