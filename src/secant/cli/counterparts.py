"""How secant's functions and other formats' ops correspond."""

import functools

from secant.interop.formats.registry import dialects
from secant.ops._support.definition import foreign_names


def titles() -> dict[str, str]:
    """The dialects whose ops correspond to functions, by name."""
    return {name: dialect.title for name, dialect in dialects().items() if dialect.nearest_ops}


@functools.cache
def _nearest(dialect: str) -> dict[str, list[str]]:
    table = dialects()[dialect].nearest_ops
    return {name: ops.split() for names, ops in (table() if table else {}).items() for name in names.split()}


def counterparts(name: str, dialect: str) -> tuple[list[str], bool]:
    """A function's names in a dialect, and whether they mean just the same."""
    if same := getattr(foreign_names[name], dialect, ""):
        return [same], True
    return _nearest(dialect).get(name, []), False


def loadable_ops(dialect: str) -> set[str]:
    return {*dialects()[dialect].op_table(), *dialects()[dialect].resolved_ops}
