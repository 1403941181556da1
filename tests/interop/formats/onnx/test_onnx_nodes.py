"""The node tests that ship with onnx: whatever secant does not refuse must be right."""

import fnmatch
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import secant as sc
from secant.interop.formats.onnx.ops.complete import TABLE
from tests.interop.building import save
from tests.interop.formats.onnx import test_onnx_fused, test_onnx_ml, test_onnx_ops, test_onnxruntime_ops

FLOOR = 2188

# docs/formats/onnx-notes.md says why each of these differs.
KNOWN_TO_DIFFER = [
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_logsoftmax_small_log_probability_*_expanded*",
    "test_attention_4d_causal_fp16_expanded",
    "test_bernoulli*",
    "test_training_dropout",
    "test_training_dropout_mask",
    "test_training_dropout_default*",
]


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def as_array(x):
    if x is None or isinstance(x, list):  # an optional or a sequence
        return x and [as_array(item) for item in x]
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def agrees(got, want, case):
    if want is None:
        return got is None
    if isinstance(want, list):
        return isinstance(got, list) and len(got) == len(want) and all(agrees(*pair, case) for pair in zip(got, want))
    got = np.asarray(got)
    if want.dtype.kind in "OU":
        return (got.shape, got.tolist()) == (want.shape, want.tolist())
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    relative = 2**-6 if want.dtype == sc.bfloat16 else case.rtol  # as onnx's own runner does
    return np.allclose(got.astype(np.float64), want.astype(np.float64), relative, case.atol, equal_nan=True)


def passes(case, folder):
    model = sc.load(save(case.model, folder), device="reference")
    return all(
        agrees(got, as_array(want), case)
        for inputs, outputs in case.data_sets
        for got, want in zip(model(*map(as_array, inputs)).values(), outputs, strict=True)
    )


def test_what_is_not_refused_is_right(cases, tmp_path):
    results = {}
    for case in cases:
        try:
            results[case.name] = passes(case, tmp_path)
        except sc.UnsupportedError:
            continue
    wrong = [name for name, passed in results.items() if not passed]
    assert [name for name in wrong if not any(fnmatch.fnmatch(name, known) for known in KNOWN_TO_DIFFER)] == []
    assert len(results) - len(wrong) >= FLOOR


def test_every_op_has_a_case(cases):
    tested = {node.op_type for case in cases for node in case.model.graph.node}
    tested |= {sample.op for sample in (*test_onnx_ops.CASES, *test_onnx_fused.CASES, *test_onnxruntime_ops.CASES)}
    tested |= {draw.op_type for draw, *_ in test_onnx_fused.RANDOM}
    tested |= {op for op, *_ in (*test_onnx_ml.NODES, *test_onnx_ml.MAPS)} | test_onnx_ml.TESTED_APART
    # Sequences and optionals have tests of their own.
    assert {op.rpartition(".")[2] for op in TABLE if "Sequence" not in op and op != "Optional"} - tested == set()
