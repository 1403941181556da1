"""Complex numbers, on which ONNX has no arithmetic, as pairs of real tensors. The Fourier transforms are here too."""

from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import COMPLEX, bool_, float64
from secant.base.errors import UnsupportedError
from secant.base.sizes import Size
from secant.compiler.rewriting import made_by, uniform_number
from secant.core.primitive import Composite, Primitive
from secant.core.value import ArrayType, Value, from_host
from secant.interop.formats.onnx.export.forms.scalar import rendered
from secant.interop.formats.onnx.export.nodes import exists, node, private, scalar
from secant.interop.formats.onnx.export.translation import first_rules
from secant.interpreters.staging import known_elements
from secant.ops._support.steps import positions, size_value
from secant.primitives import elementwise as p
from secant.primitives.elementwise import select
from secant.primitives.indexing import take
from secant.primitives.movement import concat, replaced, slice_axis
from secant.primitives.rules import broadcast_to, reshape_to, zeros_like

Parts = tuple[Value, Value]

# It stands for a complex value until every reader has taken its parts, and then nothing needs it.
pair = private(Primitive("complex_pair", lambda real, imag: ArrayType(real.shape, dtypes.complex_of(real.dtype))))

EACH_PART = frozenset({"update_slice", "pad", "concat", "take", "scatter", "reduce_sum", "overlap_add", "where"})
EACH_PART |= {"dynamic_slice", "dynamic_update_slice"}
FROM_REALS = frozenset({"complex", "rfft", "eig", "eigvals"})
FOURIER = frozenset({"fft", "ifft", "rfft", "irfft"})


@first_rules.append
def _on_pairs(primitive: Primitive, *operands: Value, **params: Any) -> Value | None:
    makes_complex = primitive.name in FROM_REALS or params.get("dtype") in COMPLEX
    if isinstance(primitive, Composite) or not (makes_complex or any(x.dtype in COMPLEX for x in operands)):
        return None
    result = primitive.type_rule(*(x.type for x in operands), **params)
    found = _computed(primitive, operands, params, result)
    if isinstance(found, Value):
        return broadcast_to(found, result.shape)
    return pair(*(broadcast_to(part, result.shape) for part in found))


def _parts(z: Value) -> Parts:
    if z.dtype not in COMPLEX:
        return z, zeros_like(z)
    if made := made_by(z, pair):
        return made.operands[0], made.operands[1]
    if (known := known_elements(z)) is None:
        raise UnsupportedError("it reads a complex tensor from outside. Store its two parts as real ones.")
    return from_host(np.array(known.real)), from_host(np.array(known.imag))


def _computed(primitive: Primitive, operands: tuple[Value, ...], params: dict[str, Any], result: Any) -> Any:
    name = primitive.name
    if name in FOURIER:
        return _fourier(name, _parts(operands[0]), result, params["axis"] + len(result.shape), params["norm"])
    if name == "convert":
        if result.dtype == bool_:
            return ~operands[0].equals(0)
        real, imag = (part.astype(dtypes.real_part(result.dtype)) for part in _parts(operands[0]))
        return (real, imag) if result.dtype in COMPLEX else real
    if name == "abs":
        return p.hypot(*_parts(operands[0]))
    if name == "recurrence" and uniform_number(operands[1]) == 1:
        return tuple(primitive(part, part.like(1), **params) for part in _parts(operands[0]))
    if name in EACH_PART or primitive.family == "view":
        split = [_parts(x) if x.dtype in COMPLEX else (x, x) for x in operands]
        return tuple(primitive(*side, **params) for side in zip(*split))
    if primitive.family == "product":
        (a, b), (c, d) = map(_parts, operands)
        ac, bd, ad, bc = (primitive(x, y, **params) for x, y in ((a, c), (b, d), (a, d), (b, c)))
        return ac - bd, ad + bc
    if primitive.family == "elementwise":
        given = [_parts(x) if x.dtype in COMPLEX else x for x in operands]
        return rendered(name, given, [x.dtype for x in operands], result.shape)
    raise UnsupportedError("ONNX has no op for it on complex numbers. Work on their real and imaginary parts.")


def _fourier(name: str, parts: Parts, result: ArrayType, axis: int, norm: str) -> Value | Parts:
    is_inverse, dtype = name.startswith("i"), parts[0].dtype
    length = result.shape[axis] if is_inverse else parts[0].shape[axis]
    given = _mirrored(parts, axis, length) if name == "irfft" else parts[:1] if name == "rfft" else parts
    if is_inverse:  # the forward transform with the parts swapped, since runtimes scale their own inverse in float32
        given = given[::-1]
    # Runtimes lose digits at lengths that are no power of two, so they are given more. DFT wants a batch axis.
    x = concat(*(reshape_to(part, (1, *part.shape, 1)) for part in given), axis=given[0].ndim + 1).astype(float64)
    like = ArrayType((1, *result.shape, 2), float64)
    if exists("DFT", "axis"):
        y = node("DFT", x, like=like, axis=axis + 1, onesided=int(name == "rfft"))
    else:
        y = node("DFT", x, None, scalar(axis + 1), like=like, onesided=int(name == "rfft"))
    if norm == "ortho":
        y /= p.sqrt(size_value(length, float64))
    elif is_inverse == (norm == "backward"):
        y /= size_value(length, float64)
    order = (1, 0) if is_inverse else (0, 1)
    real, imag = (reshape_to(slice_axis(y.astype(dtype), y.ndim - 1, part, 1), result.shape) for part in order)
    return real if name == "irfft" else (real, imag)


def _mirrored(half: Parts, axis: int, length: Size) -> Parts:
    """The whole spectrum of a real signal."""
    bins = positions((length,), 0, None)
    mirror = size_value(length) - bins
    real, imag = (take(part, p.minimum(bins, mirror), axis=axis) for part in half)
    return real, select(reshape_to(mirror < bins, replaced((1,) * imag.ndim, axis, length)), -imag, imag)
