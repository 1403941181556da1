"""`secant convert`."""

import functools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from secant import random
from secant.base.errors import ArgumentError, SecantError, WriteError
from secant.cli import language_models, sample_inputs, terminal
from secant.cli.arrays import flattened, read_inputs
from secant.cli.models import with_graph
from secant.cli.terminal import Report
from secant.interop import Model, load, save
from secant.interop.quantizing import quantize, require_scheme
from secant.interop.saving import writers_for
from secant.language.decoder import Decoder
from secant.nn.module import Module
from secant.transforms.spec import Spec


def convert(
    source: str,
    target: str,
    *,
    shapes: Sequence[str],
    sizes: Sequence[str],
    files: Sequence[str],
    values: list[str] | None,
    opset: int | None,
    scheme: str | None,
    tolerance: float,
    device: str,
    signature: str | None,
) -> Report:
    writers = writers_for(target)
    chosen = sample_inputs.parsed_sizes(sizes)
    if scheme is not None:
        require_scheme(scheme)
    with terminal.working("Loading"):
        model = load(source, device=device, outputs=values, signature=signature)
        if shapes:
            whole = with_graph(model, source)
            model = whole.cut(dict(_parsed_shape(argument, whole.inputs) for argument in shapes), values)
    if scheme is not None:
        with terminal.working("Quantizing"):
            model = quantize(model, scheme)
    specs = language_models.INPUTS if isinstance(model, Decoder) else with_graph(model, source).inputs
    given = read_inputs(files, list(specs))
    is_traced = isinstance(model, Decoder) and any("inputs" in writer.options for _, writer in writers)
    write = functools.partial(save, model, opset=opset)
    write = functools.partial(write, inputs=specs) if is_traced else write
    report: Report = {"model": source, "written": str(Path(target)), "device": device, "tolerance": tolerance}
    with _trial_path(target) as trial:
        with terminal.working("Converting"):
            write(trial)
        with terminal.working("Running both models"):
            report |= _compared(model, load(trial, device=device), given, chosen, tolerance)
    if trial != target:
        if report["matches"] is False:
            return report | {"written": None}
        with terminal.working("Writing"):
            write(target)  # not a rename: only `save` replaces shards atomically
    return report


@contextmanager
def _trial_path(target: str) -> Iterator[str]:
    """Where the new model is tried out: in a hidden folder if it would replace something, and else at the target."""
    path = Path(target).expanduser().absolute()
    if not os.path.exists(path):
        yield target
        return
    try:
        folder = tempfile.TemporaryDirectory(prefix=".secant-", dir=path if path.is_dir() else path.parent)
    except OSError as error:
        raise WriteError(f"cannot save {target!r}: {error.strerror}.") from error
    with folder:
        trial = Path(folder.name, f"model{path.suffix}")
        if path.is_dir():
            trial.mkdir()
        yield f"{trial}{os.sep if target.endswith(os.sep) else ''}"


def _compared(
    model: Module, written: Module, given: Mapping[str, Any], chosen: dict[str, int], tolerance: float
) -> Report:
    dims: dict[str, int] = {}
    if isinstance(model, Decoder):
        given = given or language_models.sample_inputs(model, chosen)
        model = language_models.computing_like(model, written)
    try:
        specs = written.inputs if isinstance(written, Model) else language_models.INPUTS
        inputs, dims = sample_inputs.completed(specs, given, chosen)
        wanted = _outputs(model, inputs)
    except SecantError as error:
        advice = f" {sample_inputs.advice(dims)}" if dims or not given else ""
        return {"outputs": {}, "matches": None, "not_compared": f"{error}{advice}"}
    found = _outputs(written, inputs)
    outputs = {name: _difference(found[name], array) for name, array in wanted.items()}
    matches = all(entry["relative_difference"] <= tolerance for entry in outputs.values())
    return {"sizes": dims, "outputs": outputs, "matches": matches}


def _parsed_shape(argument: str, specs: Mapping[str, Spec]) -> tuple[str, Spec]:
    name, _, listed = argument.rpartition("=")
    if name not in specs:
        raise ArgumentError(
            f"--shape takes an input and its sizes, such as x=batch,224,224,3, not {argument!r}. "
            f"The inputs are {', '.join(specs)}."
        )
    sizes = [size.strip() for size in listed.split(",") if size.strip()]
    return name, Spec([int(size) if size.removeprefix("-").isdecimal() else size for size in sizes], specs[name].dtype)


def _outputs(model: Module, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    random.seed(0)  # so that both models draw the same numbers
    return flattened(model(inputs))


def _difference(found: np.ndarray, wanted: np.ndarray) -> Report:
    """The largest one, and that as a share of the largest value. Anything but floats is either equal or not."""
    if found.shape != wanted.shape or wanted.dtype.kind not in "fc":
        largest = relative = 0.0 if np.array_equal(found, wanted) else np.inf
    else:
        differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
        gaps = np.abs(found[differs].astype(np.complex128) - wanted[differs])
        largest = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        relative = largest / scale if scale else largest
    described = terminal.described(Spec(wanted.shape, wanted.dtype))
    return described | {"largest_difference": largest, "relative_difference": relative}


def show(report: Report) -> None:
    terminal.print_line(f"Wrote {report['written']}" if report["written"] else "Wrote nothing", "bold")
    rows = [
        (
            name,
            terminal.type_text(x),
            f"{x['largest_difference']:.2g}",
            f"{x['relative_difference']:.2g} of the largest value",
        )
        for name, x in report["outputs"].items()
    ]
    terminal.print_section("Largest difference between the two models", rows)
    terminal.print_line()
    if report["matches"] is None:
        terminal.print_line(f"The two were not compared: {report['not_compared']}", "yellow")
    elif report["matches"]:
        terminal.print_line(f"They match within {report['tolerance']:g}.")
    else:
        outcome = "do not rely on the new file" if report["written"] else "the old target was kept"
        terminal.print_error(f"they differ by more than {report['tolerance']:g}, so {outcome}.")
