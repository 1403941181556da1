"""`secant run`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from secant.cli import terminal
from secant.cli.arrays import check_target, flattened, read_inputs, write_outputs
from secant.cli.labels import best, labels_by_output, read_labels
from secant.cli.media import MediaReader
from secant.cli.models import load_model
from secant.cli.terminal import Report
from secant.transforms.spec import Spec

MOST_SHOWN = 40  # numbers of one output, beyond which only its corners are printed


def run(
    path: str,
    inputs: Sequence[str],
    output: Path | None,
    values: list[str] | None,
    device: str,
    signature: str | None,
    reader: MediaReader,
    labels: Path | None,
    top: int,
) -> Report:
    """The report holds the numbers, unless a file does."""
    if output:
        check_target(output, (".npz", ".npy"), [*inputs, *(argument.partition("=")[2] for argument in inputs)])
    given = None if labels is None else read_labels(labels)
    with terminal.working("Loading"):
        model = load_model(path, device, values, signature)
        reader.metadata = model.metadata
        arrays = read_inputs(inputs, model.inputs, reader)
    with terminal.working("Compiling and running"):
        outputs = flattened(model(arrays))
    entries = {name: terminal.described(Spec(x.shape, x.dtype)) for name, x in outputs.items()}
    for name, own in labels_by_output(model, outputs, given, bool(reader.notes)).items() if top else ():
        entries[name]["top"] = best(outputs[name], own, top)
    if output:
        write_outputs(output, outputs)
    else:
        entries = {name: entry | {"values": outputs[name]} for name, entry in entries.items()}
    prepared = {"prepared": reader.notes} if reader.notes else {}
    return prepared | {"outputs": entries, "written": output and str(output)}


def show(report: Report) -> None:
    for name, note in report.get("prepared", {}).items():
        terminal.print_line(f"{name}: {note}.")
    for name, entry in report["outputs"].items():
        terminal.print_line(f"{name}  {terminal.type_text(entry)}", "bold")
        lines = [f"{float(each['score']):9.4g}  {each['label']}" for each in entry.get("top", ())]
        if not lines and "values" in entry:
            lines = np.array2string(entry["values"], threshold=MOST_SHOWN, separator=", ").splitlines()
        for line in lines:
            terminal.print_line(f"  {line}")
    if report["written"]:
        terminal.print_line(f"Wrote {report['written']}")
