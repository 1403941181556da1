"""Kernels and back ends."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.backends.reference.backend import ReferenceBackend
from secant.backends.reference.structure import accumulating
from secant.base.errors import ArgumentError, DTypeError
from secant.core.backend import DEFAULT_DEVICE, Backend, backend_of, check_device
from secant.core.primitive import Primitive
from secant.core.registry import backends, cpu_overrides, kernels, overridden
from secant.extend.adapting import as_returned, require_types, result_types
from secant.extend.registration import (
    ABSENT,
    Change,
    OpLike,
    Registration,
    owner_of,
    primitive_of,
    require_free,
    require_functions,
    require_name,
    unlisted,
)
from secant.primitives.matmul import is_product

# `kernel(*arrays, **params)`
NumpyKernel: TypeAlias = Callable[..., np.ndarray | np.generic | Sequence[np.ndarray]]


class NumpyBackend(ReferenceBackend):
    """A back end that is complete from the start: it runs its device's own kernels, and the reference ones otherwise.

    A subclass may override `execute`, which runs one op, `compile`, which takes a whole graph, and `upload` and `read`.

    >>> class Talkative(sc.extend.NumpyBackend):
    ...     def execute(self, primitive, operands, params, device):
    ...         print("running", primitive.name)
    ...         return super().execute(primitive, operands, params, device)
    >>> with sc.extend.backend("talkative", Talkative):
    ...     y = sc.tan(sc.asarray([1.0], device="talkative"))
    running tan
    """


def backend(name: str, make: Callable[[], Backend] = NumpyBackend, *, replace: bool = False) -> Registration:
    """Add a device. `make` is a subclass of `Backend`, or a function that gives one; it is called on first use.

    >>> with sc.extend.backend("mine"), sc.extend.kernel("exp", np.exp2, device="mine"):
    ...     sc.exp(sc.asarray([3.0], device="mine")) + 1
    Tensor([9.], dtype=float32, device='mine')
    """
    require_name(name)
    require_functions("make", make)
    require_free(name in backends, f"the device {name!r}", replace)

    def start() -> Backend:
        made = make()
        if not isinstance(made, Backend):
            raise DTypeError(f"the back end of {name!r} must be a sc.extend.Backend, not {type(made).__name__}.")
        if isinstance(made, ReferenceBackend):
            made.name = "reference" if name == "cpu" else name  # the kernels under "cpu" generate native code
        return made

    started = [name, None] if name == DEFAULT_DEVICE else [name]
    changes = [Change(backends, name, start), *(Change(backend_of, key, ABSENT) for key in started)]
    return Registration("back end", name, changes)


def kernel(op: OpLike, function: NumpyKernel, *, device: str | None = None, replace: bool = False) -> Registration:
    """Compute an op with `function(*arrays, **params)`, on one device or, by default, wherever it has no other kernel.

    The arrays are read-only. The result must have the shape and the dtype that the op's type rule gives. On "cpu" the
    function is a step between native kernels, so the op does not fuse. The default covers "cpu" and "reference".
    A GPU hands an op that has such a kernel on "cpu" to the CPU.

    >>> with sc.extend.kernel("tan", lambda x: x + x**3 / 3, device="cpu", replace=True):
    ...     sc.tan(sc.asarray([3.0]))
    Tensor([12.], dtype=float32)
    """
    primitive = primitive_of(op)
    name = primitive.name
    require_functions("function", function)
    require_computed(primitive)
    for where in ("reference", "cpu") if device is None else [check_device(device)]:
        require_free(has_kernel(primitive, where), f"a kernel of {name!r} for {where!r}", replace)
    if device not in (None, "cpu") and not isinstance(backend_of[device], ReferenceBackend):
        raise ArgumentError(f"the back end of {device!r} finds its own kernels. Derive it from sc.extend.NumpyBackend.")
    return Registration(
        f"kernel{f' on {device} of' if device else ' of'}", name, _changes(primitive, function, device), owner_of(name)
    )


def _changes(primitive: Primitive, function: NumpyKernel, device: str | None) -> list[Change]:
    name, safe = primitive.name, checked_kernel(primitive, function)
    if is_product(primitive):  # the user's function gets operands of one dtype
        safe = accumulating(safe)
    changes = [Change(overridden, name, True)]
    if device != "cpu":
        changes.append(Change(kernels, (device or "reference", name), safe))
    if device is None and primitive.family == "host":
        changes.append(Change(cpu_overrides, name, ABSENT))  # the CPU runs its reference kernel as it is
    elif device in (None, "cpu"):
        # To the compiler the twin is any host primitive, so none of the original's rewrites or fusions apply.
        twin = unlisted(
            Primitive(f"{name} (NumPy)", primitive.type_rule, family="host", many_results=primitive.many_results)
        )
        changes.append(Change(kernels, ("reference", twin.name), safe))
        changes.append(Change(cpu_overrides, name, [lambda _, *operands, **params: twin(*operands, **params)]))
    return changes


def has_kernel(primitive: Primitive, device: str) -> bool:
    """Whether the device has a kernel of its own for it, and so uses neither a decomposition nor the reference's."""
    if device == "cpu":
        return primitive.name in cpu_overrides or primitive.family not in ("host", "composite")
    if device in ("webgpu", "cuda"):
        return primitive.name not in cpu_overrides and primitive.family not in ("host", "cpu", "composite")
    return (device, primitive.name) in kernels


def require_computed(primitive: Primitive) -> None:
    if primitive.effect or type(primitive).execute is not Primitive.execute:
        raise ArgumentError(f"{primitive.name!r} steers or guards a program, and cannot be computed in another way.")


def checked_kernel(primitive: Primitive, function: NumpyKernel) -> NumpyKernel:
    """A user's kernel, kept from writing to its operands and from giving anything but what the type rule promised."""
    what = f"the kernel of {primitive.name!r}"

    def run(*arrays: np.ndarray, **params: Any) -> Any:
        expected = result_types(primitive, arrays, params)
        returned: Any = function(*map(_read_only, arrays), **params)
        results = returned if isinstance(returned, tuple | list) else [returned]
        for result in results:
            if not isinstance(result, np.ndarray | np.generic):
                raise DTypeError(f"{what} must return NumPy arrays, not {type(result).__name__}.")
        require_types(results, expected, what)
        return as_returned(primitive, [np.array(result, order="C") for result in results])  # it may keep its own

    return run


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
