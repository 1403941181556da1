"""Traces and compiled programs, kept on disk as plain data so that the next process need not make them again.

An entry is found by a fingerprint: a hash of all that it was made from, of the settings, and of secant's source. A
user's code has no fingerprint. So an entry lists the ops that went into it, and is neither stored nor used while one
of those has a registration from sc.extend.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

import ml_dtypes
import numpy as np

from secant.base import disk_cache, source_hash
from secant.base.config import config
from secant.core.cells import Cell
from secant.core.graph import Graph
from secant.core.observing import observers
from secant.core.plain_data import Deferred, NotPlainData, decode, encode
from secant.core.primitive import noting_bound_ops
from secant.core.registry import registrations

Item = TypeVar("Item")

SECTION = "programs"
FEWEST_NODES = 32  # a smaller graph is made again as quickly as it is read


def fingerprint(subject: object, cells: Sequence[Cell] = ()) -> str | None:
    """None if what is made from this cannot be stored. Each of `cells` counts only by its index."""
    if observers or source_hash.digest() is None:
        return None
    versions = source_hash.digest(), sys.version, np.__version__, ml_dtypes.__version__
    try:
        return disk_cache.digest(encode((versions, config.affecting_results(), subject), cells))
    except NotPlainData:
        return None


def fingerprint_of(graph: Graph) -> str | None:
    def found() -> list[str | None]:
        return [fingerprint(graph) if len(graph.nodes) >= FEWEST_NODES else None]

    return None if observers else graph.derived.get("fingerprint", found)[0]


def keep_fingerprint(graph: Graph, known: str | None) -> None:
    """For a graph from disk, whose nodes would have to be read to compute it again."""
    graph.derived.get("fingerprint", lambda: [known])


def has_registration(ops: Collection[str]) -> bool:
    return any(registration.name in ops for registration in registrations)


def cached(
    key: str | None, make: Callable[[], Item], cells: Sequence[Cell] = (), is_usable: Callable[[Item], bool] = bool
) -> Item:
    """The item stored under this fingerprint, or else a new one, which is stored if it can be."""
    if key is None:
        return make()
    if content := disk_cache.read(SECTION, key):
        with suppress(NotPlainData):
            ops, stored = decode(content, cells)
            if not has_registration(ops) and is_usable(stored.item):
                return stored.item
    with noting_bound_ops() as ops:
        item = make()
    # Modules are imported lazily, so a change to the source may have come in since the fingerprint was made.
    if is_usable(item) and not has_registration(ops) and source_hash.is_unchanged():
        with suppress(NotPlainData):
            disk_cache.write(SECTION, key, encode((ops, Deferred(item)), cells))
    return item
