"""A model's traces on disk, so that the next process to run it need not trace it.

They are found by the model's graph itself, not by its file. Weights are inputs of a trace, so only their types count.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from secant.base.caching import Cache
from secant.core import compile_cache
from secant.interop.graph.source import SourceGraph
from secant.tensor import Tensor
from secant.transforms.call_arguments import Arguments
from secant.transforms.recording import DynamicDims, Recording

FEWEST_NODES = 8  # of the file's, each of which may be a whole layer


class _Identity(NamedTuple):
    fingerprint: str | None  # of the graph, if its traces are stored
    weights: list[Tensor]  # an entry refers to each by its index here


class _Entry(NamedTuple):
    recording: Recording
    fingerprint: str | None  # of its graph, by which its compiled program is found


class StoredTraces:
    """Of all the stages of one graph on one device."""

    def __init__(self, graph: SourceGraph, device: str) -> None:
        self._graph, self._device = graph, device
        self._found: Cache[_Identity] = Cache(1)

    def of_stage(self, stage: Any) -> "_Stage":
        return _Stage(self, stage)

    def identity(self) -> _Identity:
        return self._found.get(None, self._identify)

    def _identify(self) -> _Identity:
        parts = self._graph.all_graphs()
        weights = list({id(weight): weight for part in parts for weight in part.weights.values()}.values())
        ops = [node.op for part in parts for node in part.nodes]
        if len(ops) < FEWEST_NODES or compile_cache.has_registration(set(ops)):
            return _Identity(None, weights)
        types = [(type(weight), weight._value.type, weight.device) for weight in weights]
        graph = replace(self._graph, metadata={}, aliases={}, labels={}, side_files={}, template=None)
        return _Identity(compile_cache.fingerprint((graph, types, self._device), weights), weights)


@dataclass
class _Stage:
    traces: StoredTraces
    stage: Any

    def recording(self, arguments: Arguments, free: DynamicDims, record: Callable[[], Recording]) -> Recording:
        def make() -> _Entry:
            recording = record()
            return _Entry(recording, compile_cache.fingerprint_of(recording.graph))

        def is_usable(entry: _Entry) -> bool:
            return not entry.recording.guards and type(entry.recording.sizes_for(arguments.shapes)) is tuple

        if not (key := self._key(arguments, free)):
            return record()
        recording, fingerprint = compile_cache.cached(key, make, self.traces.identity().weights, is_usable)
        compile_cache.keep_fingerprint(recording.graph, fingerprint)
        return recording

    def _key(self, arguments: Arguments, free: DynamicDims) -> str | None:
        """Kernels are tuned to the sizes that were traced, so free ones count by their magnitude."""
        sizes = [
            [(name, size.bit_length() // 2) if name and size > 1 else size for name, size in zip(names, shape)]
            for names, shape in zip(free, arguments.shapes)
        ]
        own = self.traces.identity().fingerprint
        return own and compile_cache.fingerprint(repr((own, self.stage, arguments.kind, sizes)))
