"""Support vector machines, stored as libsvm stores them."""

import itertools
from typing import Any, Literal, TypeAlias

import numpy as np

from secant import nn, ops
from secant.base.dtypes import float32, int64
from secant.base.errors import ModelError
from secant.interop.common.checks import one_each
from secant.interop.formats.onnx.ops.distances import squared_distances
from secant.interop.formats.onnx.ops.ml.common import (
    NO_FLOATS,
    NO_INTS,
    Array,
    Texts,
    Transform,
    as_rows,
    both_classes,
    matrix,
    ml_op,
    one_of,
    transformed,
)
from secant.interop.formats.onnx.ops.ml.linear import linear_scores
from secant.interop.graph.op_table import Flag
from secant.interop.runtime.lookup import picked
from secant.tensor import Tensor
from secant.transforms import scan, while_loop

Kernel: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

# libsvm's own, since its iteration stops long before it has converged
LEAST_PROBABILITY, TOLERANCE, MOST_ITERATIONS = 1e-7, 0.005, 100


def _similarities(x: Tensor, vectors: Array, kernel: str, parameters: Array) -> Tensor:
    """The kernel of each row with each support vector."""
    gamma, offset, degree = one_each(parameters.tolist() or [0, 0, 0], 3, "kernel_params")
    if kernel == "RBF":
        rows = ops.astype(as_rows(x, vectors.shape[1]), float32)
        return ops.exp(-gamma * squared_distances(rows, ops.asarray(vectors)))
    products = linear_scores(x, vectors, NO_FLOATS)
    if kernel == "LINEAR":
        return products
    return (gamma * products + offset) ** degree if kernel == "POLY" else ops.tanh(gamma * products + offset)


@ml_op("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Array,
    kernel_params: Array = NO_FLOATS,
    kernel_type: Kernel = "LINEAR",
    n_supports: int = 0,
    one_class: Flag = 0,
    post_transform: Transform = "NONE",
    rho: Array,
    support_vectors: Array = NO_FLOATS,
) -> Tensor:
    """ONNX Runtime ignores `post_transform`."""
    if n_supports:
        x = _similarities(x, matrix(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
    scores = linear_scores(x, coefficients[None], rho[:1])
    return ops.astype(ops.where(scores > 0, 1, -1), float32) if one_class else scores


@ml_op("SVMClassifier", outputs=2)
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Array = NO_INTS,
    classlabels_strings: Texts = (),
    coefficients: Array,
    kernel_params: Array = NO_FLOATS,
    kernel_type: Kernel = "LINEAR",
    post_transform: Transform = "NONE",
    prob_a: Array = NO_FLOATS,
    prob_b: Array = NO_FLOATS,
    rho: Array,
    support_vectors: Array = NO_FLOATS,
    vectors_per_class: Array = NO_INTS,
) -> list[Any]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    classes = len(labels)
    if not vectors_per_class.any():
        scores = linear_scores(x, matrix(coefficients, classes, "coefficients"), rho[:1])
        winners = ops.argmax(scores, axis=1)
        if classes == 2 and not prob_a.size:  # ONNX Runtime asks only whether the higher score is high enough
            best = ops.max(scores, axis=1)
            winners = ops.where(best >= 0.5 if (coefficients >= 0).all() else best > 0, 1, winners)
        return [picked(labels, winners), transformed(scores, post_transform)]

    count, pairs = sum(one_each(vectors_per_class.tolist(), classes, "vectors_per_class")), classes * (classes - 1) // 2
    if vectors_per_class.min() < 0 or coefficients.size != (classes - 1) * count or rho.size != pairs:
        raise ModelError(f"coefficients and rho do not fit {classes} classes of {vectors_per_class.tolist()} vectors.")
    similarities = _similarities(x, matrix(support_vectors, count, "support_vectors"), kernel_type, kernel_params)
    decisions = _pairwise(similarities, matrix(coefficients, classes - 1, "coefficients"), vectors_per_class) + rho
    wins = ops.astype(decisions > 0, int64)
    winners = picked(labels, ops.argmax(ops.sum(_square(wins, 1 - wins, classes), axis=2), axis=1))
    if prob_a.size:
        slopes, offsets = (np.array(one_each(x, pairs, "prob_a and prob_b")) for x in (prob_a, prob_b))
        odds = ops.clip(nn.sigmoid(-(decisions * slopes + offsets)), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return [winners, transformed(_coupled(_square(odds, 1 - odds, classes)), post_transform)]
    if classes == 2:
        return [winners, both_classes(decisions, post_transform, is_probability=post_transform != "NONE")]
    return [winners, transformed(decisions, post_transform)]


def _pairwise(similarities: Tensor, coefficients: Array, counts: Array) -> Tensor:
    """A column for each pair of classes. A class's vectors have a row of coefficients for each other class."""
    spans = itertools.pairwise([0, *np.cumsum(counts).tolist()])
    sums = ops.concat([similarities[:, a:b] @ coefficients[:, a:b].T.copy() for a, b in spans], axis=1)
    (first, second), others = np.triu_indices(len(counts), 1), len(counts) - 1
    return ops.take(sums, first * others + second - 1, axis=1) + ops.take(sums, second * others + first, axis=1)


def _square(above: Tensor, below: Tensor, classes: int) -> Tensor:
    """(rows, classes, classes), from what each pair puts above a diagonal of zeros, and what it puts below."""
    (first, second), places = np.triu_indices(classes, 1), np.zeros((classes, classes), int64)
    places[first, second], places[second, first] = np.arange(1, 2 * len(first) + 1).reshape(2, -1)
    return ops.take(ops.concat([ops.zeros_like(above[:, :1]), above, below], axis=1), places, axis=1)


def _coupled(odds: Tensor) -> Tensor:
    """Each class's probability, from those of each against each other.

    It minimises pᵀQp by coordinate descent, as method 2 of Wu, Lin and Weng, "Probability Estimates for Multi-class
    Classification by Pairwise Coupling", 2004.
    """
    classes = int(odds.shape[1])
    units = ops.eye(classes, dtype=float32)
    q = units * ops.sum(odds * odds, axis=1)[:, None] - odds * odds.mT

    def is_unsettled(p: Tensor) -> Tensor:
        gradient = ops.vecdot(q, p[:, None])
        return ops.max(ops.abs(gradient - ops.vecdot(p, gradient)[:, None]), axis=1) >= TOLERANCE / classes

    def adjust(p: Tensor, unit: Tensor) -> tuple[Tensor, None]:
        gradient = ops.vecdot(q, p[:, None])
        step = ops.vecdot(p - unit, gradient) / ops.vecdot(ops.vecdot(q, unit), unit)
        return (p + step[:, None] * unit) / (1 + step[:, None]), None

    def sweep(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        p, iteration = state
        return ops.where(is_unsettled(p)[:, None], scan(adjust, p, units)[0], p), iteration + 1

    start = ops.full(odds.shape[:2], 1 / classes, dtype=float32), ops.asarray(0)
    return while_loop(lambda state: ops.any(is_unsettled(state[0])) & (state[1] < MOST_ITERATIONS), sweep, start)[0]
