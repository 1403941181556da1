"""`secant convert`."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from secant.interop.quantizing.quantize import batches_of, quantize, require_scheme
from secant.interop.saving import selection, writers_for
from secant.language.decoder import Decoder
from secant.nn.module import Module
from secant.tensor import Buffer, wrap
from secant.transforms.spec import Spec

TOLERANCE = 1e-3  # of a file's difference from the model that was saved to it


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
    calibration: Sequence[str],
    tolerance: float | None,
    device: str,
    signature: str | None,
    announce: Callable[[Report], None],
) -> Report:
    """`announce` gets the report before anything at the target is replaced."""
    is_graph = any("inputs" in writer.options for _, writer in writers_for(target))
    chosen = sample_inputs.parsed_sizes(sizes)
    _check_quantizing(source, target, scheme, calibration)
    with terminal.working("Loading"):
        original = load(source, device=device, outputs=values, signature=signature)
        if shapes:
            whole = with_graph(original, source)
            original = whole.cut(dict(_parsed_shape(argument, whole.inputs) for argument in shapes), values)
    specs = language_models.INPUTS if isinstance(original, Decoder) else with_graph(original, source).inputs
    given, model = read_inputs(files, specs), original
    traced_inputs = specs if isinstance(original, Decoder) and is_graph else None
    if scheme is not None:
        batches = [batch for file in calibration for batch in batches_of(read_inputs([file], specs), specs)]
        with terminal.working("Quantizing"):
            model = quantize(original, scheme, batches if calibration else None, inputs=traced_inputs)
        given, traced_inputs = given or next(iter(batches), {}), None
    if isinstance(original, Decoder):
        given = given or language_models.sample_inputs(original, chosen)
    write = functools.partial(save, model, inputs=traced_inputs, opset=opset)
    allowed = TOLERANCE if tolerance is None or scheme else tolerance
    report: Report = {"model": source, "written": str(Path(target)), "device": device, "tolerance": allowed}
    with _trial_path(target) as trial:
        with terminal.working("Converting"):
            write(trial)
        with terminal.working("Running both models"), _keeping_state(model):
            written = load(trial, device=device, **selection(model, trial))
            like = language_models.computing_like(model, written) if isinstance(model, Decoder) else model
            report |= _compared(like, written, given, chosen, allowed)
            if scheme is not None:
                report["quantization"] = _cost(original, written, trial, given, chosen, tolerance)
    is_rejected = report["matches"] is False or report.get("quantization", {}).get("matches") is False
    report |= {"written": None} if is_rejected and trial != target else {}
    announce(report)
    if trial != target and not is_rejected:
        with terminal.working("Writing"):
            write(target)  # not a rename: only `save` replaces shards atomically
    return report | {"accepted": not is_rejected}


def _check_quantizing(source: str, target: str, scheme: str | None, calibration: Sequence[str]) -> None:
    if scheme is None:
        if calibration:
            raise ArgumentError("--calibration is for --quantize int8.")
        return
    require_scheme(scheme)
    first, second = (Path(path).expanduser() for path in (source, target))
    if first.exists() and second.exists() and first.samefile(second):
        raise ArgumentError(f"quantizing {source!r} in place would lose its exact weights. Name another target.")


def _cost(
    original: Module,
    written: Module,
    path: str,
    given: Mapping[str, Any],
    chosen: dict[str, int],
    tolerance: float | None,
) -> Report:
    """What quantizing saved and lost. With no tolerance, only a result that is no longer finite is refused."""
    report = _compared(original, written, given, chosen, np.inf if tolerance is None else tolerance)
    floats = [x["relative_difference"] for x in report["outputs"].values() if "float" in x["dtype"]]
    before, after = (_weight_bytes(model) for model in (original, written))
    size = os.path.getsize(path) if os.path.isfile(path) else None
    matches = report["matches"] and bool(np.isfinite(floats).all())
    return report | {"matches": matches, "tolerance": tolerance, "weight_bytes": [before, after], "file_bytes": size}


def _weight_bytes(model: Module) -> int:
    return sum(weight.size * weight.dtype.itemsize for weight in model.named_weights().values())


@contextmanager
def _keeping_state(model: Module) -> Iterator[None]:
    """A call may write to buffers, such as running statistics. What made-up inputs leave there must not be saved."""
    buffers = {name: wrap(x.value) for name, x in model.named_weights().items() if isinstance(x, Buffer)}
    yield
    model.load_state_dict(buffers, strict=False)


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
    try:
        specs = written.inputs if isinstance(written, Model) else language_models.INPUTS
        inputs, dims = sample_inputs.completed(specs, given, chosen)
        wanted = _outputs(model, inputs)
    except SecantError as error:
        advice = f" {sample_inputs.advice(dims)}" if dims or not given else ""
        return {"outputs": {}, "matches": None, "not_compared": f"{error}{advice}"}
    found = _outputs(written, inputs)
    outputs = {name: _difference(found[name], array) for name, array in wanted.items()}
    different = [name for name, entry in outputs.items() if not entry["relative_difference"] <= tolerance]
    drawn = _drawn_among(different, model, inputs, wanted)
    report = {"sizes": dims, "outputs": {name: entry for name, entry in outputs.items() if name not in drawn}}
    if drawn and drawn == different:
        return report | {"matches": None, "not_compared": f"{', '.join(drawn)} came from random draws."}
    return report | {"matches": not different}


def _drawn_among(
    names: list[str], model: Module, inputs: Mapping[str, Any], first: Mapping[str, np.ndarray]
) -> list[str]:
    """The outputs that change with the seed, and only with that. A file that was traced draws other numbers."""
    if not names:
        return []
    same_seed, other_seed = _outputs(model, inputs), _outputs(model, inputs, seed=1)

    def differs(outputs: Mapping[str, np.ndarray], name: str) -> bool:
        return _difference(outputs[name], first[name])["largest_difference"] > 0

    return [name for name in names if differs(other_seed, name) and not differs(same_seed, name)]


def _parsed_shape(argument: str, specs: Mapping[str, Spec]) -> tuple[str, Spec]:
    name, _, listed = argument.rpartition("=")
    if name not in specs:
        raise ArgumentError(
            f"--shape takes an input and its sizes, such as x=batch,224,224,3, not {argument!r}. "
            f"The inputs are {', '.join(specs)}."
        )
    sizes = [size.strip() for size in listed.split(",") if size.strip()]
    return name, Spec([int(size) if size.removeprefix("-").isdecimal() else size for size in sizes], specs[name].dtype)


def _outputs(model: Module, inputs: Mapping[str, Any], seed: int = 0) -> dict[str, np.ndarray]:
    random.seed(seed)  # so that both models draw the same numbers
    return flattened(model(inputs))


def _difference(found: np.ndarray, wanted: np.ndarray) -> Report:
    """The largest one, and that as a share of the largest value. Anything but floats is either equal or not."""
    if found.shape != wanted.shape or wanted.dtype.kind not in "fc":
        largest = relative = rms = 0.0 if np.array_equal(found, wanted) else np.inf
    else:
        differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
        gaps = np.abs(found[differs].astype(np.complex128) - wanted[differs])
        largest = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        relative = largest / scale if scale else largest
        rms = float(np.linalg.norm(gaps) / (np.linalg.norm(wanted[np.isfinite(wanted)].astype(np.complex128)) or 1))
    described = terminal.described(Spec(wanted.shape, wanted.dtype))
    return described | {"largest_difference": largest, "relative_difference": relative, "rms_error": rms}


def show(report: Report) -> None:
    """It is printed before an existing target is replaced."""
    if cost := report.get("quantization"):
        before, after = (f"{size / 1e6:,.2f} MB" for size in cost["weight_bytes"])
        in_all = "" if cost["file_bytes"] is None else f" The new file has {cost['file_bytes'] / 1e6:,.2f} MB."
        terminal.print_line(f"Quantizing takes the weights from {before} to {after}.{in_all}", "bold")
        _show_differences("Error of quantizing", cost)
    _show_differences(
        f"Largest difference between the {'quantized model and its file' if cost else 'two models'}", report
    )
    terminal.print_line()
    outcome = "do not rely on the new file" if report["written"] else "the old target was kept"
    if report["matches"] is None:
        terminal.print_line(f"The two were not compared: {report['not_compared']}", "yellow")
    elif not report["matches"]:
        terminal.print_error(f"they differ by more than {report['tolerance']:g}, so {outcome}.")
    elif cost and cost["matches"] is False:
        fault = "is not finite" if cost["tolerance"] is None else f"is more than {cost['tolerance']:g}"
        terminal.print_error(f"the error of quantizing {fault}, so {outcome}.")
    else:
        terminal.print_line(f"They match within {report['tolerance']:g}.")


def show_outcome(report: Report) -> None:
    terminal.print_line(f"Wrote {report['written']}" if report["written"] else "Wrote nothing", "bold")


def _show_differences(title: str, report: Report) -> None:
    rows = [
        (
            name,
            terminal.type_text(x),
            f"{x['largest_difference']:.2g}",
            f"{x['relative_difference']:.2g} of the largest value",
            f"{x['rms_error']:.2g} in root mean square",
        )
        for name, x in report["outputs"].items()
    ]
    terminal.print_section(title, rows)
