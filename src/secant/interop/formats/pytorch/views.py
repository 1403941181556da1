"""Which calls give a view of their input, and so pass on a write. A file does not say, but it follows from the op."""

import numpy as np

from secant.interop.formats.pytorch.program import Call, Meta


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names.split())


DROPOUTS = _aten("dropout feature_dropout alpha_dropout feature_alpha_dropout")  # outside training, these give x itself
SAME_LAYOUT = _aten("to type_as contiguous resolve_conj resolve_neg")  # these copy only to change something
RESHAPES = _aten("reshape reshape_as flatten ravel")  # these copy only if no strides give the new shape

# Views that have all the elements, in the same order
WHOLE = _aten("alias lift_fresh view view_as unflatten squeeze unsqueeze atleast_1d atleast_2d atleast_3d positive")
WHOLE |= DROPOUTS | SAME_LAYOUT | RESHAPES
VIEWS = WHOLE | _aten(
    "detach slice select narrow permute transpose swapdims swapaxes t numpy_T mT movedim moveaxis expand expand_as "
    "broadcast_to split split_with_sizes chunk tensor_split unbind unfold diagonal as_strided "
    "real imag view_as_real view_as_complex"
)
VIEWS |= {"secant.strided"}


def is_view(call: Call, x: Meta | None, result: Meta | None) -> bool:
    if call.op not in VIEWS or x is None or result is None:
        return False
    if call.op in DROPOUTS:
        return not (call.arguments.get("train") and call.arguments.get("p"))
    if call.op in SAME_LAYOUT:
        return not call.arguments.get("copy") and (x.dtype, _steps(x)) == (result.dtype, _steps(result))
    return call.op not in RESHAPES or _can_view(x, result)


def copies_in_training(view: Call) -> bool:
    """Whether `model.train()` makes this view a tensor of its own."""
    return view.op in DROPOUTS and bool(view.arguments.get("p"))


def _steps(x: Meta) -> list[int | None]:
    return [stride for size, stride in zip(x.shape, x.strides) if size != 1]


def _can_view(x: Meta, result: Meta) -> bool:
    """NumPy has PyTorch's rule, and answers without reading an element."""
    if None in (*x.shape, *x.strides, *result.shape):
        return True
    try:
        strided = np.lib.stride_tricks.as_strided(np.empty(0, np.uint8), x.shape, x.strides)  # type: ignore[arg-type]
        strided.reshape(result.shape, copy=False)  # type: ignore[arg-type]
    except ValueError:
        return False
    return True
