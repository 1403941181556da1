"""Listing what is registered."""

from typing import NamedTuple

from secant.core.primitive import Primitive
from secant.core.registry import backends, batchers, gradients, primitives, transposes
from secant.extend.devices import has_kernel
from secant.extend.registration import Registration, in_effect
from secant.interop.formats.registry import dialects


class OpEntry(NamedTuple):
    """A primitive or a composite: its family, the devices with a kernel of their own for it, and its rules.

    >>> sc.extend.registered().ops["matmul"]  # doctest: +NORMALIZE_WHITESPACE
    OpEntry(family='product', kernels=('cpu', 'reference', 'webgpu', 'cuda'),
            rules=('gradient', 'transpose', 'batching'))
    """

    family: str
    kernels: tuple[str, ...]
    rules: tuple[str, ...]


class Registered(NamedTuple):
    """The `ops` by name, the `devices`, each format's `importer_ops`, and the `extensions` that are in effect.

    >>> with sc.extend.backend("mine"):
    ...     sc.extend.registered().extensions
    [<back end 'mine'>]
    """

    ops: dict[str, OpEntry]
    devices: list[str]
    importer_ops: dict[str, list[str]]
    extensions: list[Registration]

    def __str__(self) -> str:
        rows = [("op", "family", "kernels", "rules")]
        rows += [(name, op.family, ", ".join(op.kernels), ", ".join(op.rules)) for name, op in self.ops.items()]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += ["", f"devices: {', '.join(self.devices)}"]
        lines += [f"{format} ops: {', '.join(names)}" for format, names in self.importer_ops.items()]
        return "\n".join([*lines, f"extensions: {', '.join(map(repr, self.extensions)) or 'none'}"])


def registered() -> Registered:
    """Everything that is registered now, built in or yours. Print it for a table.

    >>> sc.extend.registered().devices
    ['cpu', 'reference', 'webgpu', 'cuda']
    """
    ops = {name: _entry(primitives[name]) for name in sorted(primitives)}
    return Registered(
        ops,
        list(backends),
        {name: sorted(dialect.op_table()) for name, dialect in dialects().items()},
        in_effect(),
    )


def _entry(primitive: Primitive) -> OpEntry:
    tables = {"gradient": gradients.keys(), "transpose": transposes.keys(), "batching": batchers.keys()}
    devices = tuple(device for device in backends if has_kernel(primitive, device))
    return OpEntry(primitive.family, devices, tuple(kind for kind, table in tables.items() if primitive.name in table))
