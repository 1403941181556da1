"""Linear models."""

from typing import Any

import numpy as np

from secant import ops
from secant.base.dtypes import float32
from secant.base.errors import ModelError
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
from secant.interop.graph.op_table import Flag
from secant.interop.runtime.lookup import picked
from secant.tensor import Tensor


def linear_scores(x: Tensor, coefficients: Array, intercepts: Array) -> Tensor:
    """`coefficients` has a row for each score."""
    if intercepts.size not in (0, 1, len(coefficients)):
        raise ModelError(f"there are {intercepts.size} intercepts for {len(coefficients)} scores.")
    scores = ops.astype(as_rows(x, coefficients.shape[1]), float32) @ ops.asarray(np.ascontiguousarray(coefficients.T))
    return scores + intercepts if intercepts.size else scores


@ml_op("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Array,
    intercepts: Array = NO_FLOATS,
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Tensor:
    return transformed(linear_scores(x, matrix(coefficients, targets, "coefficients"), intercepts), post_transform)


@ml_op("LinearClassifier", outputs=2)
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: Array = NO_INTS,
    classlabels_strings: Texts = (),
    coefficients: Array,
    intercepts: Array = NO_FLOATS,
    multi_class: Flag = 0,
    post_transform: Transform = "NONE",
) -> list[Any]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    count = intercepts.size or len(labels)
    scores = linear_scores(x, matrix(coefficients, count, "coefficients"), intercepts)
    if count == 1 and len(labels) == 2:
        return [picked(labels, scores[:, 0] > 0), both_classes(scores, post_transform, is_probability=True)]
    if count != len(labels):
        raise ModelError(f"there are {count} scores for {len(labels)} classes.")
    return [picked(labels, ops.argmax(scores, axis=1)), transformed(scores, post_transform)]
