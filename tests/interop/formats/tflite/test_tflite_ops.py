"""Each op gives what LiteRT gives."""

import struct

import numpy as np
import pytest

import secant as sc
from secant.cli.counterparts import loadable_ops
from tests.interop.formats.tflite.building import Type, assert_matches_litert, const, ints, one_op
from tests.interop.formats.tflite.op_cases import CASES, f, options

# The ops that the tests below and those of whole models cover
ELSEWHERE = """
    ASSIGN_VARIABLE CALL_ONCE DENSIFY HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE IF READ_VARIABLE
    STABLEHLO_CASE STABLEHLO_COMPOSITE STABLEHLO_REDUCE_WINDOW STABLEHLO_SCATTER VAR_HANDLE WHILE
    MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM KmeansEmbeddingLookup Landmarks2TransformMatrix
    MaxPoolingWithArgmax2D MaxUnpooling2D Resampler TransformLandmarks TransformTensorBilinear
"""
COMPILED = [name for name in CASES if name.startswith(("CONV_2D", "DEPTHWISE", "FULLY", "TRANSPOSE_CONV", "TFLite"))]


def test_every_op_has_a_test():
    ops = {op for op in loadable_ops("tflite") if not op.startswith("Flex")}
    assert ops == {name.partition("-")[0] for name in CASES} | set(ELSEWHERE.split())


@pytest.mark.parametrize(("name", "place"), [*((x, "reference") for x in CASES), *((x, "cpu") for x in COMPILED)])
def test_an_op_matches_litert(name, place, tmp_path):
    make, comparison = CASES[name]
    assert_matches_litert(make(), tmp_path, place, **comparison)


@pytest.fixture
def run(tmp_path):
    def results(op, *operands, **settings):
        graph = one_op(op, *operands, **settings)
        model = sc.load(graph.file.save(tmp_path / "model.tflite"), device="reference")
        outputs = list(map(np.asarray, model(graph.feeds).values()))
        return outputs if len(outputs) > 1 else outputs[0]

    return results


def test_random_ops_draw_from_their_distributions(run):
    sc.random.seed(0)
    uniform, normal = (run(op, ints(100, 100), seed=1) for op in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"))
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1], atol=0.04)
    drawn = run("MULTINOMIAL", np.log(np.float32([[1, 3], [9, 1]])), const(4000, np.int32), out=np.int32, seed=1)
    assert drawn.dtype == np.int32
    np.testing.assert_allclose(drawn.mean(axis=1), [0.75, 0.1], atol=0.03)


# LiteRT does not have MediaPipe's other ops, so these results are worked out by hand.

RAMP = np.float32(10 * np.arange(4)[:, None] + np.arange(6)).reshape(1, 4, 6, 1)  # 10 * row + column


def test_unpooling_puts_each_maximum_back(run):
    x, window = f(1, 4, 6, 2), struct.pack("<6i", 1, 2, 2, 2, 2, 0)
    pooled, indices = run("MaxPoolingWithArgmax2D", x, out=[np.float32] * 2, custom=window)
    blocks = x.reshape(1, 2, 2, 3, 2, 2).transpose(0, 1, 3, 5, 2, 4).reshape(1, 2, 3, 2, 4)
    np.testing.assert_array_equal(pooled, blocks.max(-1))
    np.testing.assert_array_equal(indices.astype(int), blocks.argmax(-1))
    restored = run("MaxUnpooling2D", pooled, indices, custom=window)
    np.testing.assert_array_equal(restored, np.where(x == pooled.repeat(2, 1).repeat(2, 2), x, 0))


def test_the_resampler_fades_to_zero_outside(run):
    warp = np.float32([[[[1.5, 2.25], [5.5, 1], [-1, 0]]]])  # x, y
    np.testing.assert_allclose(run("Resampler", RAMP, warp).ravel(), [24, 7.5, 0])


def test_a_transform_crops_an_image_and_moves_landmarks(run):
    matrix = np.float32([[[2, 0, 0, 1], [0, 1, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]]])
    crop = run("TransformTensorBilinear", RAMP, matrix, custom=options(output_height=1, output_width=3), version=2)
    np.testing.assert_allclose(crop.ravel(), [6.5, 8.5, 0])
    moved = run("TransformLandmarks", np.float32([[[1, 2, 7]]]), matrix, version=2)
    np.testing.assert_allclose(moved, [[[3, 2.5, 7]]])


def test_the_transform_of_landmarks_maps_a_crop_onto_them(run):
    corners = np.float32([[[5, 1, 0], [5, 5, 0], [3, 5, 0], [3, 1, 0]]])  # a box that is turned by a quarter
    settings = {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 0, "right_rotation_idx": 1}
    custom = options(**settings, output_height=8, output_width=16, scale_x=1.0, scale_y=1.0)
    matrix = run("Landmarks2TransformMatrix", corners, custom=custom, version=2)[0]
    crop = np.float32([[0, 0, 0, 1], [16, 0, 0, 1], [16, 8, 0, 1], [0, 8, 0, 1]])
    np.testing.assert_allclose((crop @ matrix.T)[:, :3], corners[0], atol=1e-5)


def test_a_kmeans_embedding_is_the_mean_up_to_the_first_zero(run):
    codes, codebook = const([[0, 0], [1, 2], [2, 2]], np.uint8), const([[0, 0], [1, 2], [3, 4]], np.float32)
    found = run("KmeansEmbeddingLookup", np.int32([[1, 2, 0, 1]]), codes, codebook, out=Type(shape=(1, 4)))
    np.testing.assert_allclose(found, [[2, 3, 3, 4]])
