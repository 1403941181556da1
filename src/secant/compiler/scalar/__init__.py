"""The arithmetic of every elementwise primitive, written once for all targets. `program.py` lists its steps."""

import functools
from typing import Any

from secant.base.dtypes import HALVES, DType, float32
from secant.compiler.scalar import (  # noqa: F401  (importing a family registers its forms)
    arithmetic,
    bessel,
    complex_arithmetic,
    complex_functions,
    error_functions,
    exponential,
    gamma_functions,
    hyperbolic,
    integers,
    random,
    trigonometric,
)
from secant.compiler.scalar.conversions import convert
from secant.compiler.scalar.forms import forms
from secant.compiler.scalar.program import Scalar, make


@functools.cache
def program_for(name: str, *dtypes: DType, **params: Any) -> Scalar:
    """What a primitive computes from operands of these dtypes, which are its `input` steps."""
    inputs = [make("input", dtype, detail=position) for position, dtype in enumerate(dtypes)]
    dtype = dtypes[-1]
    if dtype in HALVES and (name, dtype) not in forms:
        result = forms[name, float32](*(convert(x, float32) for x in inputs), **params)
        return convert(result, dtype) if result.dtype == float32 else result
    return forms[name, dtype](*inputs, **params)
