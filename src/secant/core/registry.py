"""The tables in which primitives, their gradients, their kernels and the back ends are found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

from secant.base.errors import UnsupportedError

if TYPE_CHECKING:
    from secant.core.backend import Backend
    from secant.core.primitive import Primitive
    from secant.core.value import Value

Key = TypeVar("Key")
Entry = TypeVar("Entry")


class Registry(dict[Key, Entry]):
    """A dict that names what is missing from it."""

    def __init__(self, holds: str) -> None:
        self.holds = holds

    def __missing__(self, key: Key) -> Entry:
        raise UnsupportedError(f"no {self.holds} is registered for {key!r}.")

    def register(self, key: Key) -> Callable[[Entry], Entry]:
        def add(entry: Entry) -> Entry:
            self[key] = entry
            return entry

        return add


# Each rule takes its primitive's params by keyword. A result is a Value, or a list if the primitive has `many_results`.


class DerivativeRule(Protocol):
    def __call__(
        self, primals: Sequence[Value], tangents: Sequence[Value | None], /, *more: Any, **params: Any
    ) -> tuple[Any, Any]:
        """The result and its tangent. A tangent of None is zero."""


class TransposeRule(Protocol):
    def __call__(self, cotangent: Any, /, *operands: Any, **params: Any) -> Sequence[Value | None]:
        """Each operand's cotangent. Those in which the op is linear come as `Linear`, which has only a type."""


class BatchingRule(Protocol):
    def __call__(self, operands: Sequence[Value], is_batched: Sequence[bool], /, *more: Any, **params: Any) -> Any:
        """The batched result. A batch axis is always the first."""


class RewritingRule(Protocol):
    def __call__(self, primitive: Primitive, /, *operands: Any, **params: Any) -> Value | Sequence[Value] | None:
        """The result computed another way, or None to leave the op alone."""


# On "reference", `kernel(*arrays)` gives the result. On a compiling back end it is `lower(lowering, group, *views)`.
Kernel: TypeAlias = Callable[..., Any]


class Named(Protocol):
    name: str


class Numbered(NamedTuple):
    """A kind of device that a machine may have several of, such as "cuda:1"."""

    name_of: Callable[[int], str]  # it raises if there is no such number
    open: Callable[[str, int], Backend]


# These are keyed by a primitive's name.
primitives: Registry[str, Primitive] = Registry("primitive")
gradients: Registry[str, DerivativeRule] = Registry("derivative")
transposes: Registry[str, TransposeRule] = Registry("transpose")
batchers: Registry[str, BatchingRule] = Registry("batching rule")

kernels: Registry[tuple[str, str], Kernel] = Registry("kernel")  # by device and name
backends: Registry[str, Callable[[], Backend]] = Registry("back end")  # by device
aliases: Registry[str, Callable[[], str]] = Registry("alias")  # each gives the device that it stands for
numbered: Registry[str, Numbered] = Registry("kind of device")

# What users have given through sc.extend.
overridden: Registry[str, bool] = Registry("user's kernel")  # such an op is not folded in a trace: its device runs it
cpu_overrides: Registry[str, list[RewritingRule]] = Registry("override")  # the CPU applies them before its own rules
registrations: list[Named] = []  # all that are in effect, the oldest first
