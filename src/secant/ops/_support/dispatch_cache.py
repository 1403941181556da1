"""The dispatch cache, by which an eager call of a public op is one program.

Checking and converting an op's arguments takes far longer than a small kernel, and depends only on their types and on
the settings among them. So a call is traced, and from then on an **entry** of the cache stands in for it. A call with
a large operand is cached at once and fused, so it makes no large temporaries. Any other is cached once it has
repeated, and keeps its bits.

`call_forms` finds a call's entry, `call_traces` traces the call, and `call_entries` writes the entry.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from secant.base.caching import compiling
from secant.base.errors import SecantError
from secant.core.observing import observers
from secant.core.primitive import dispatch_cache
from secant.ops._support.call_forms import Delivery, Form, RetryUncached, dispatching_code, form_of, new_dispatcher
from secant.ops._support.call_traces import trace_call
from secant.ops._support.conversion import deliver
from secant.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

CALLS_BEFORE_CACHING = 8
LARGE = 1 << 17  # elements
MOST_ENTRIES = 4096  # of the cache, and of the call counts
MOST_FORMS = 32  # that one op tests for in line. A call of any other is found more slowly

_counts: dict[tuple[Any, ...], int] = {}


def cached(name: str, function: Function, takes_numbers: bool = False) -> Function:
    """The function, with its eager calls cached, and with errors that carry this name.

    It must do nothing but compute tensors and draw random numbers. `takes_numbers` promises that it treats all Python
    numbers of one class alike, so that one entry serves them all.
    """
    return Site(name, function, takes_numbers).public


def naming_errors(name: str, function: Function) -> Any:
    """`cached` without the cache."""

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except SecantError as error:
            _blame(name, error)
            raise

    return public


def _blame(name: str, error: SecantError) -> None:
    error.op = error.op if error.is_deferred else name  # a deferred one comes from an earlier op, on a GPU


class Site:
    """One function's way into the cache. Its `public` function is rewritten whenever it meets a new form of call."""

    delivery = Delivery.RETURN
    waits_if_large = False  # whether a large call too is cached only once it has repeated

    def __init__(self, name: str, function: Callable[..., Any], takes_numbers: bool) -> None:
        self.name, self.function, self.takes_numbers = name, function, takes_numbers
        self.forms: tuple[Form, ...] = ()
        self.public: Any = functools.update_wrapper(new_dispatcher(self), function)

    def uncached(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            return self.function(*arguments, **keywords)
        except SecantError as error:
            _blame(self.name, error)
            raise

    def missed(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if type(keywords.get("out")) is Tensor and "out" in (self.function.__kwdefaults__ or ()):
            if "where" in keywords:  # it may read `out`
                return self.uncached(arguments, keywords)
            return self._into(keywords.pop("out"), arguments, keywords)
        form = None if observers else form_of(arguments, keywords, self.takes_numbers)
        if form and (described := form.describe(self, arguments, keywords)):
            key, operands = described
            if key not in dispatch_cache:
                self._note_call(key, form, arguments, keywords, operands)
            if entry := dispatch_cache.get(key):
                with suppress(SecantError, RetryUncached):  # an error is raised again below, under the op's name
                    return entry(arguments, *operands)
            elif entry is None:
                result = self.uncached(arguments, keywords)
                if type(result) is Tensor and result.size >= LARGE and not self.waits_if_large:
                    _counts[key] = CALLS_BEFORE_CACHING  # tracing costs less than one more such call
                return result
        return self.uncached(arguments, keywords)

    def _into(self, out: Tensor, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor:
        try:
            return deliver(self.public(*arguments, **keywords)._value, out)
        except SecantError as error:
            _blame(self.name, error)
            raise

    def _note_call(self, key: Any, form: Form, arguments: Any, keywords: Any, operands: tuple[Any, ...]) -> None:
        if len(_counts) >= MOST_ENTRIES:
            _counts.clear()
        _counts[key] = count = _counts.get(key, 0) + 1
        is_large = any((x if type(x) is np.ndarray else x.array).size >= LARGE for x in operands)
        if count < CALLS_BEFORE_CACHING and (self.waits_if_large or not is_large):
            return
        from secant.ops._support.call_entries import entry_for

        with compiling:
            entry, trace = None, trace_call(self.function, form, arguments, keywords, operands)
            with suppress(SecantError):
                entry = trace and entry_for(trace, is_large, self.delivery)
            if len(dispatch_cache) >= MOST_ENTRIES:
                dispatch_cache.clear()
            dispatch_cache[key] = entry or False
            _counts.pop(key, None)
            if form not in self.forms and len(self.forms) < MOST_FORMS:
                self.forms += (form,)
                self.public.__code__ = dispatching_code(self.forms)


class WritingSite(Site):
    """Its function gives the new value of its first argument, and an entry writes that over the array that is passed
    there. A call that has no entry does nothing, and gives None."""

    delivery = Delivery.OVERWRITE

    def uncached(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        return None
