"""The fast path of a jitted call whose arguments are all tensors or arrays on the CPU, and which writes nothing.

Taking a tree of arguments apart and finding its recording takes as long as a small model runs. So the recordings that
have served such calls are simply tried in turn.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from secant.base.caching import Cache
from secant.base.config import config
from secant.core.backend import DEFAULT_DEVICE
from secant.core.value import ArrayType, Borrowed, Concrete
from secant.interpreters.calls import call
from secant.tensor import Tensor
from secant.transforms.recording import Recording

MOST_RECORDINGS = 4
MISSED: Any = object()

_value_of = operator.attrgetter("_value")


class DirectCalls:
    """Use it only while no transform is running."""

    def __init__(self) -> None:
        self._known: Cache[list[Any]] = Cache(2)  # a Cache, so that it is emptied with the traces

    def learn(self, recording: Recording, arrays: Sequence[int] = ()) -> None:
        """The recording's inputs must be the arguments that `run` will be given, one each and in order.

        At the places `arrays` it serves only NumPy arrays: it may have written to a copy that a tensor would not get.
        """
        if not recording.has_effects:
            self.keep(recording, arrays)

    def keep(self, recording: Recording, arrays: Sequence[int] = ()) -> None:
        """For `recording_for`. With one that has effects, `run` must not be called."""
        known = self._known.get(config.default_float, list)
        if recording.graph.device in (None, DEFAULT_DEVICE):
            types = [(var.dtype, var.ndim) for var in recording.graph.inputs[: len(recording.shapes)]]
            others = (other for other in known if other[0] is not recording or other[2] != arrays)
            known[:] = [(recording, types, arrays), *others][:MOST_RECORDINGS]

    def recording_for(self, arrays: Sequence[np.ndarray]) -> Recording | None:
        types, shapes = [(x.dtype, x.ndim) for x in arrays], [x.shape for x in arrays]
        known = self._known.get(config.default_float, list)
        return next((x for x, own, _ in known if types == own and type(x.sizes_for(shapes)) is tuple), None)

    def run(self, arguments: Sequence[Any]) -> Any:
        """The function's result, or MISSED."""
        known = self._known.get(config.default_float, list)
        if not known:
            return MISSED
        values: list[Any] = []
        tensors, shapes, types = [], [], []
        for x in arguments:
            if type(x) is np.ndarray and (flags := x.flags).c_contiguous and flags.aligned:
                value: Any = Borrowed(tuple.__new__(ArrayType, (x.shape, x.dtype)), x, None)
            elif type(x) is Tensor and isinstance(value := x._value, Concrete) and not value.borrowed:
                if value.device != DEFAULT_DEVICE and value.device is not None:
                    return MISSED
                tensors.append(id(x))
            else:
                return MISSED
            shape, dtype = value.type
            values.append(value)
            shapes.append(shape)
            types.append((dtype, len(shape)))
        for recording, own_types, arrays in known:
            if types != own_types or (tensors and arrays and any(type(arguments[i]) is Tensor for i in arrays)):
                continue
            if type(sizes := recording.sizes_for(shapes)) is tuple and recording.is_current():
                if tensors and (len(set(tensors)) < len(tensors) or not recording.outside.isdisjoint(tensors)):
                    break  # one tensor under two names
                values += map(_value_of, recording.cells)
                outputs = call.execute(values, {"graph": recording.graph, "sizes": sizes}, DEFAULT_DEVICE)
                return recording.result(iter(outputs), sizes)
        return MISSED
