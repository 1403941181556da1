"""What the ops of `ai.onnx.ml` share: rows of features, class labels, and the transforms of scores."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from secant import nn, ops
from secant.base.dtypes import float32, int64
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints, must_equal
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.graph.op_table import Function
from secant.tensor import Tensor

Array: TypeAlias = np.ndarray  # the reader gives this domain's lists of numbers as arrays
Texts: TypeAlias = tuple[str, ...]
Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

NO_INTS, NO_FLOATS = np.empty(0, int64), np.empty(0, float32)
LARGEST_ZERO = 1e-7  # for SOFTMAX_ZERO
WINITZKI = 0.147  # the constant of his approximation of erfinv


def ml_op(name: str, since: int = 1, outputs: int = 1) -> Callable[[Function], Function]:
    return onnx_op(f"ai.onnx.ml.{name}", since=since, outputs=outputs)


def as_rows(x: Tensor, features: int | None = None) -> Tensor:
    """A vector is one row."""
    if x.ndim not in (1, 2) or not (features is None or must_equal(x.shape[-1], features)):
        raise ShapeError(f"the input must be rows of {features or 'some'} features, not {hints(x.shape)}.")
    return ops.atleast_2d(x)


def matrix(numbers: Array, rows: int, name: str) -> Array:
    if rows < 1 or not numbers.size or numbers.size % rows:
        raise ModelError(f"{name} has {numbers.size} numbers, which do not make {rows} rows.")
    return numbers.reshape(rows, -1)


def one_of(**choices: Sequence[Any] | Array) -> Array:
    """Of attributes that hold the same list in different types, the one that the node has."""
    given = [np.asarray(items) for items in choices.values() if len(items)]
    if len(given) != 1:
        raise ModelError(f"exactly one of {', '.join(choices)} must be given.")
    return given[0]


def transformed(scores: Tensor, transform: str) -> Tensor:
    """As in ONNX Runtime, only PROBIT changes a single column."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return nn.sigmoid(scores)
    if transform == "SOFTMAX":
        return nn.softmax(scores, axis=1)
    return nn.softmax(ops.where(ops.abs(scores) > LARGEST_ZERO, scores, -math.inf), axis=1)


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """The two columns of a binary classifier that computes only the second class's score, or its probability."""
    other = 1 - score if is_probability and transform != "LOGISTIC" else -score
    return transformed(ops.concat([other, score], axis=1), "NONE" if "SOFTMAX" in transform else transform)


def _probit(p: Tensor) -> Tensor:
    """ONNX Runtime and ONNX's reference both use this approximation, which is off by up to 0.2%."""
    x = 2 * p - 1
    log = ops.log1p(-x * x)
    middle = 2 / (math.pi * WINITZKI) + log / 2
    return ops.sign(x) * ops.sqrt(2 * (ops.sqrt(middle * middle - log / WINITZKI) - middle))
