"""Lazy views: on the CPU a slice, a transpose or a broadcast reads its base's memory until it has to be copied out.

Values never change, so sharing cannot be seen. These rules keep it cheap:

- A small result is copied at once.
- Ops read a view through its strides. Whatever else asks for its `buffer` makes it an ordinary dense Value.
- Before a base is written in place, its views are copied out, if that is less work than copying the base.
- Once the base is gone, its memory is kept only while the views that are left add up to half of it.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from secant.core.backend import DEFAULT_DEVICE, backend_of
from secant.core.value import ArrayType, Concrete, Value

Item = TypeVar("Item", bound=Value)

LARGEST_COPIED = 512  # elements. Copying so few is as quick as keeping track of a view

_new, _ref = object.__new__, weakref.ref


class Strided(Concrete):
    """A view, whose `array` is NumPy's view of the base's buffer."""

    __slots__ = ()

    def __new__(cls, type: ArrayType, buffer: Any, device: str | None) -> Any:
        return Concrete(type, buffer, device)  # so that `type(x)(x.type, x.buffer, device)` serves for any Concrete

    @property
    def buffer(self) -> np.ndarray:
        array, views = self.array, self.views
        if views is not None and array.size == views.size and array.flags.c_contiguous:  # it is the whole base
            views.discard(_ref(self))
            self.__class__ = Concrete  # type: ignore[assignment]
            return array
        return _copy_out(self, backend_of[DEFAULT_DEVICE].copy)


def _copy_out(view: Concrete, copy: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The steps are in such an order that another thread finds a valid Value between any two."""
    view.array = own = copy(view.array)
    view.__class__ = Concrete
    if (views := view.views) is not None:
        views.discard(_ref(view))
    view.views = view.claim = None
    return own


class _Claim:
    """A reason to keep a base's memory. Its finalizer is built-in, since Python ignores a Ctrl-C in its own."""

    __slots__ = ("__del__",)
    __del__: Callable[[], Any]


class Views(set["weakref.ref[Concrete]"]):
    """The live views of a base of `size` elements."""

    __slots__ = ("claimed", "size")
    claimed: int
    size: int

    def live(self) -> list[Concrete]:
        return [view for ref in list(self) if (view := ref()) is not None]

    def copy_out_if_cheaper(self) -> None:
        views = self.live()
        if sum(view.array.size for view in views) < self.size:
            for view in views:
                _copy_out(view, backend_of[DEFAULT_DEVICE].copy)

    def outlive_base(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """A finalizer calls this at any moment, so it takes no lock and compiles nothing."""
        views = [] if is_finalizing() else self.live()
        self.claimed = sum(view.array.size for view in views)
        is_worth_keeping = 2 * self.claimed >= self.size
        for view in views:
            if not is_worth_keeping:
                _copy_out(view, np.ndarray.copy)
            elif view.claim is None:
                view.claim = claim = _Claim()
                claim.__del__ = functools.partial(self._release, view.array.size)

    def _release(self, size: int) -> None:
        self.claimed -= size
        if 2 * self.claimed < self.size and self:
            self.outlive_base()


def _start_tracking(base: Concrete) -> Views:
    views, claim = Views(), _new(_Claim)
    views.size = base.array.size
    claim.__del__ = functools.partial(list, map(Views.outlive_base, filter(None, (views,))))  # only if any is left
    base.claim, base.views = claim, views
    return views


def dense(x: Item) -> Item:
    """The same Value, which is no lazy view from now on."""
    if type(x) is Strided:
        x.buffer  # type: ignore[attr-defined]  # noqa: B018
    return x


def can_be_viewed(x: Concrete) -> bool:
    """Borrowed memory may change, so it cannot be."""
    return (type(x) is Concrete or type(x) is Strided) and x.device == DEFAULT_DEVICE


def reshaped(base: Concrete, type: ArrayType) -> Concrete:
    """A dense Value in another shape. Its views count as those of `base`."""
    result = _new(Concrete)
    result.type, result.array, result.device = type, base.array.reshape(type.shape), DEFAULT_DEVICE
    views = getattr(base, "views", None)
    result.views = _start_tracking(base) if views is None else views
    result.claim = base.claim
    return result


def view_of(base: Concrete, array: np.ndarray, type: ArrayType) -> Concrete:
    """A Value for `array`, which is NumPy's view of `base.array`."""
    if (size := array.size) <= LARGEST_COPIED:
        view = _new(Concrete)
        view.array = array.copy()
    else:
        if (views := getattr(base, "views", None)) is None:
            views = _start_tracking(base)
        view = _new(Strided)
        view.array, view.views = array, views
        view.claim = base.claim if 2 * size >= views.size else None  # a large view keeps the memory, as its base does
        views.add(_ref(view, views.discard))
    view.type, view.device = type, DEFAULT_DEVICE
    return view
