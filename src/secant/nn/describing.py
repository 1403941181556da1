"""A Module as text: the outline that `repr` gives, and the table of `summary`."""

from __future__ import annotations

import inspect
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from secant.base.contexts import set_to
from secant.base.trees import flatten
from secant.core.cells import Frame
from secant.core.tracing import Interpreter
from secant.nn.provenance import Reason, labelled
from secant.tensor import Buffer, Parameter, Tensor

if TYPE_CHECKING:
    from secant.nn.module import Module

# While a summary runs its model: a Module's id -> its last result.
results_seen: ContextVar[dict[int, Any] | None] = ContextVar("results_seen", default=None)


class Summary(str):
    """Text that a prompt or a notebook shows as it would be printed."""

    __repr__ = str.__str__


def outline(model: Module) -> str:
    """A line for each Module, indented by its depth."""
    modules = model.named_modules()
    lines = []
    for name, module in modules.items():
        outer = _holders(name, modules)
        label = f"{name.removeprefix(outer[-1]).removeprefix('.')}: " if name else ""
        has_own_repr = name and type(module).__repr__ is not type(model).__repr__
        settings = ", ".join(_settings(module))
        text = repr(module).splitlines()[0] if has_own_repr else f"{type(module).__name__}({settings})"
        lines.append("  " * len(outer) * bool(name) + label + text)
    return "\n".join(lines)


def _holders(name: str, modules: dict[str, Module]) -> list[str]:
    """The names of the Modules that this member is inside, from the outermost."""
    parts = name.split(".")
    return [prefix for depth in range(len(parts)) if (prefix := ".".join(parts[:depth])) in modules]


def _settings(module: Module) -> list[str]:
    """The constructor's arguments that are kept under their own names and are not the default."""
    shown = []
    for name, parameter in inspect.signature(type(module).__init__).parameters.items():
        value = vars(module).get(name, parameter.default)
        value = False if value is None and parameter.default is True else value  # as a bias that was left out
        items = value if isinstance(value, tuple) else (value,)
        is_plain = all(isinstance(item, int | float | str | None) for item in items)
        if is_plain and value != parameter.default and any(item != parameter.default for item in items):
            shown.append(f"{name}={value!r}")
    return shown


def summarised(model: Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Summary:
    modules, weights = model.named_modules(), model.named_weights()
    results = _results(model, arguments, keywords) if arguments or keywords else {}
    owned: dict[str, list[Tensor]] = {name: [] for name in modules}
    for name, weight in weights.items():
        owned[_holders(name, modules)[-1]].append(weight)
    rows = [["Layer", "Type", "Output", "Parameters", "Trainable", "Why"]]
    for name, module in modules.items():
        shapes = [str(x.shape) for x in flatten(results.get(id(module)))[0] if isinstance(x, Tensor)]
        rows.append([name or "(model)", type(module).__name__, ", ".join(shapes), *_cells(owned[name]), ""])
        rows += _rows_by_weight(weights) if len(modules) == 1 else _rows_by_reason(owned[name])
    columns = [column for column in zip(*rows) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    aligned = [
        [cell.rjust(width) if column[0] in ("Parameters", "Trainable") else cell.ljust(width) for cell in column]
        for column, width in zip(columns, widths)
    ]
    heading, *lines = ("  ".join(cells).rstrip() for cells in zip(*aligned))
    parameters, trainable, buffers = _counts(list(weights.values()))
    megabytes = sum(int(weight.nbytes) for weight in weights.values()) / 1e6
    total = f"Parameters: {parameters:,}. Trainable: {trainable:,}. In buffers: {buffers:,}. {megabytes:,.1f} MB."
    return Summary("\n".join([heading, "-" * len(heading), *lines, "-" * len(heading), total]))


def _rows_by_weight(weights: dict[str, Tensor]) -> list[list[str]]:
    """For a Module without layers, as a loaded model is."""
    return [
        [
            f"  {labelled(name, x.provenance.paths if x.provenance else ())}",
            str(x.value.type),
            "",
            *_cells([x]),
            _why(x),
        ]
        for name, x in weights.items()
    ]


def _rows_by_reason(weights: list[Tensor]) -> list[list[str]]:
    """For a loaded model inside another Module."""
    groups: dict[str, list[Tensor]] = {}
    for weight in weights:
        groups.setdefault(_why(weight), []).append(weight)
    return [[f"  weights: {len(group):,}", "", "", *_cells(group), why] for why, group in groups.items() if why]


def _why(weight: Tensor) -> str:
    if not weight.provenance:
        return ""
    reason = weight.provenance.reason
    is_changed = isinstance(weight, Parameter) and weight.frozen != (reason is Reason.FROZEN)
    return reason.value + (f", now {'frozen' if weight.frozen else 'unfrozen'}" if is_changed else "")


def _cells(weights: list[Tensor]) -> list[str]:
    parameters, trainable, _ = _counts(weights)
    return [f"{parameters:,}", f"{trainable:,}"] if parameters else ["", ""]


def _counts(weights: list[Tensor]) -> tuple[int, ...]:
    """How many numbers are in parameters, in those that train, and in buffers."""
    parameters = [weight for weight in weights if isinstance(weight, Parameter)]
    groups = parameters, [w for w in parameters if not w.frozen], [w for w in weights if isinstance(w, Buffer)]
    return tuple(sum(int(weight.size) for weight in group) for group in groups)


def _results(model: Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[int, Any]:
    """Run the model and discard its writes, so that running statistics and random state stay as they are."""
    seen: dict[int, Any] = {}
    with set_to(results_seen, seen), Interpreter(), Frame():
        model(*arguments, **keywords)
    return seen
