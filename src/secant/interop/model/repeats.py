"""The fast path of a small model, such as a forest that serves one row at a time, or a wake-word detector.

Matching and checking a call's inputs, and finding its program, take several times as long as such a model runs. So a
call with the same shapes and dtypes as an earlier one goes straight to the program that served that.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.base.caching import Cache
from secant.base.config import config
from secant.base.trees import unflatten
from secant.core.backend import DEFAULT_DEVICE
from secant.core.observing import observers
from secant.core.value import ArrayType, Concrete
from secant.interop.runtime.interpreter import Runner
from secant.interop.runtime.stage_values import host_builder
from secant.tensor import Tensor, wrap
from secant.transforms.recording import Recording

MOST_KINDS = 8  # of calls
LARGEST_INPUT = 2**17  # elements
MOST_WEIGHTS, MOST_STATE = 2**22, 2**16  # bytes. The fast path keeps the first alive, and copies the second
PAUSE = 16  # calls before it is learnt again after a weight has changed, which in training may happen after each

Repeat: TypeAlias = Callable[..., dict[str, Any] | None]


class RepeatedCalls:
    """Use it only while no transform is running."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._pause = names, 0
        self._known: Cache[dict[tuple[Any, ...], Repeat | None]] = Cache(1)  # so that it is emptied with the traces

    def run(self, training: bool, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any] | None:
        """The model's outputs, or None if no call like this one has been learnt."""
        if not (known := self._known.get(None, dict)) or observers:
            return None
        if keywords and positional:
            return None
        given = keywords or (positional[0] if len(positional) == 1 and type(positional[0]) is dict else None)
        if given is not None and len(given) != len(self._names):
            return None
        arrays = positional if given is None else list(map(given.get, self._names))
        if not (repeat := known.get(_kind(training, arrays))):
            return None
        if (outputs := repeat(*arrays)) is None:
            known.clear()
            self._pause = PAUSE
        return outputs

    def learn(self, training: bool, arrays: Sequence[Any], runner: Runner, outputs: Mapping[str, str]) -> None:
        """The runner has just run on these inputs. `outputs` maps the model's names to the graph's."""
        if self._pause > 0:
            self._pause -= 1
            return
        known, kind = self._known.get(None, dict), _kind(training, arrays)
        if kind and kind not in known and len(known) < MOST_KINDS and not observers:
            recording = runner.whole_recording(arrays) if all(x.size <= LARGEST_INPUT for x in arrays) else None
            if recording:
                is_small = _size(recording.cells) <= MOST_WEIGHTS and _size(recording.written) <= MOST_STATE
                known[kind] = _repeat(recording, arrays, outputs) if is_small else None


def _size(cells: Sequence[Any]) -> int:
    return sum(x._value.size * x._value.dtype.itemsize for x in cells if isinstance(x, Tensor))


def _kind(training: bool, arrays: Sequence[Any]) -> tuple[Any, ...]:
    """All that decides a call's program and its plan. It is empty unless the inputs are dense NumPy arrays."""
    kind: tuple[Any, ...] = training, config.num_threads, config.instruction_set, config.default_float
    for x in arrays:
        if type(x) is not np.ndarray or not ((flags := x.flags).c_contiguous and flags.aligned):
            return ()
        kind += x.shape, x.dtype
    return kind


def _repeat(recording: Recording, arrays: Sequence[np.ndarray], outputs: Mapping[str, str]) -> Repeat | None:
    if not (call := recording.repeater(arrays)):
        return None
    places = itertools.count()
    leaves = [next(places) if leaf is Tensor else leaf for leaf in recording.result_leaves]
    _, results = unflatten(recording.result_structure, leaves)
    size_of = recording.graph.scope.assign(recording.sizes_for([x.shape for x in arrays]))

    def builder(result: Any) -> Callable[[list[np.ndarray]], Any] | None:
        if type(result) is not int:
            return host_builder(result)
        var = recording.graph.outputs[result]
        own = ArrayType(tuple(map(size_of, var.shape)), var.dtype)
        return lambda found: wrap(Concrete(own, found[result], DEFAULT_DEVICE))

    builders = [(shown, build) for shown, name in outputs.items() if (build := builder(results[name]))]

    def repeat(*inputs: np.ndarray) -> dict[str, Any] | None:
        if (found := call(*inputs)) is None:
            return None
        built = {}
        for name, build in builders:
            built[name] = build(found)
        return built

    return repeat if len(builders) == len(outputs) else None
