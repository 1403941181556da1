"""`secant run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from secant.cli import terminal
from secant.cli.arrays import check_target, flattened, read_inputs, write_outputs
from secant.cli.models import load_model
from secant.cli.terminal import Report
from secant.transforms.spec import Spec

MOST_SHOWN = 40  # numbers of one output, beyond which only its corners are printed


def run(
    path: str, inputs: Sequence[str], output: Path | None, values: list[str] | None, device: str, signature: str | None
) -> dict[str, np.ndarray]:
    if output:
        check_target(output, (".npz", ".npy"), [*inputs, *(argument.partition("=")[2] for argument in inputs)])
    with terminal.working("Loading"):
        model = load_model(path, device, values, signature)
        arrays = read_inputs(inputs, list(model.inputs))
    with terminal.working("Compiling and running"):
        outputs = flattened(model(arrays))
    if output:
        write_outputs(output, outputs)
    return outputs


def _described(array: np.ndarray) -> Report:
    return terminal.described(Spec(array.shape, array.dtype))


def report(outputs: Mapping[str, np.ndarray], file: Path | None) -> Report:
    """It holds the numbers, unless a file does."""
    entries = {name: _described(array) | ({} if file else {"values": array}) for name, array in outputs.items()}
    return {"outputs": entries, "written": file and str(file)}


def show(outputs: Mapping[str, np.ndarray], file: Path | None) -> None:
    for name, array in outputs.items():
        terminal.print_line(f"{name}  {terminal.type_text(_described(array))}", "bold")
        for line in [] if file else np.array2string(array, threshold=MOST_SHOWN, separator=", ").splitlines():
            terminal.print_line(f"  {line}")
    if file:
        terminal.print_line(f"Wrote {file}")
