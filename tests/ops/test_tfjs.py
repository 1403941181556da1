"""What the table of samples cannot check of the image, signal, sparse and string ops.

Where a test names TensorFlow.js, its numbers come from version 4.22's CPU back end.
"""

import functools
import operator

import numpy as np
import pytest

import secant as sc
from secant.strings.fingerprint import fingerprint64
from tests.ops import oracle_tfjs
from tests.ops.checks import assert_close, assert_exact

IMAGE = np.array([1, 2, 4, 8, 16, 32], np.float32).reshape(1, 2, 3, 1)
BOXES = [[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, -0.1, 1, 0.9], [0, 10, 1, 11], [1, 11.1, 0, 10.1], [0, 100, 1, 101]]
SCORES = [0.9, 0.75, 0.6, 0.95, 0.5, 0.3]
SAME = [1, 0, 0, 0, 1, 0, 0, 0]

# Arrays and layers


def test_special_values(tensor, run):
    x = tensor([-sc.inf, -0.0, sc.nan, sc.inf])
    assert_exact(run(sc.step, x), [0, 0, sc.nan, 1])
    assert_exact(run(sc.nn.relu6, x[[0, 2, 3]]), [0, sc.nan, 6])
    assert run(sc.complex, tensor(1.0), x[3]).item() == complex(1, sc.inf)


def test_max_pool_finds_the_first_of_equals_a_nan_and_never_the_padding(tensor, run):
    x = tensor([[[-sc.inf, 2, 2, 1, sc.nan]]])
    values, indices = run(lambda x: sc.nn.max_pool_with_indices(x, 2, padding=[(3, 0)]), x)
    assert_exact(values[0, 0], [-sc.inf, -sc.inf, 2, sc.nan])
    assert indices[0, 0].tolist() == [-1, 0, 1, 4]


def test_blocks_go_there_and_back_along_three_axes(tensor):
    x, block, border = tensor(np.arange(60).reshape(1, 3, 4, 5)), (2, 3, 1), [(1, 0), (0, 2), (0, 0)]
    assert_exact(sc.batch_to_space(sc.space_to_batch(x, block, border), block, border), x)


def test_no_coordinates_select_everything(tensor):
    assert sc.gather_nd(tensor([1, 2]), np.zeros((2, 0), int)).tolist() == [[1, 2], [1, 2]]


# Images


@pytest.mark.parametrize(
    ("options", "bilinear", "nearest"),
    [
        ({"half_pixel_centers": False}, [1, 1.6, 2.4, 3.6, 4], [1, 1, 2, 2, 4]),
        ({"align_corners": True}, [1, 1.5, 2, 3, 4], [1, 2, 2, 4, 4]),
        ({}, [1, 1.4, 2, 3.2, 4], [1, 1, 2, 4, 4]),
    ],
)
def test_resizing_as_tensorflow_js(tensor, options, bilinear, nearest):
    for method, expected in (("bilinear", bilinear), ("nearest", nearest)):
        assert_close(sc.image.resize(tensor(IMAGE[:, :1]), (1, 5), method, **options).ravel(), expected, 1e-7)


def test_antialiasing_reads_every_pixel(tensor):
    dot = tensor([0, 0, 8, 0, 0, 0, 0, 0], dtype=sc.uint8).reshape(1, 8, 1)
    assert sc.image.resize(dot, (1, 1)).item() == 0
    assert_close(sc.image.resize(dot, (1, 1), antialias=True).item(), 8 * 13 / 96, 1e-6)  # the weights are 9, 11, 13…


WARPS = {
    "rotate": (lambda x: sc.image.rotate(x, 0.7, fill_value=9, center=0.5), [9, 4, 9, 1, 16, 32]),
    "flipped crop": (
        lambda x: sc.image.crop_and_resize(x, [[1, 1.25, 0, 0]], [0], (2, 3), "nearest", 9),
        [9, 16, 8, 9, 2, 1],
    ),
    "crop to a pixel": (lambda x: sc.image.crop_and_resize(x, [[0, 0, 1, 0.5]], [0], (1, 1)), [6.75]),
    "horizon": (
        lambda x: sc.image.transform(x, [1, 0, 0, 0, 1, 0, -1, 0], "bilinear", fill_mode="nearest", fill_value=9),
        [1, 9, 1, 8, 9, 1],
    ),
    **{
        mode: (
            lambda x, mode=mode: sc.image.transform(
                x, [2, 0, -1.5, 0, 1, 0.25, 0, 0], "bilinear", fill_mode=mode, fill_value=9
            ),
            expected,
        )
        for mode, expected in {
            "constant": [9, 4.125, 10, 9, 11.25, 17.625],
            "reflect": [4.125, 4.125, 11, 12, 12, 32],
            "nearest": [2.75, 4.125, 11, 8, 12, 32],
        }.items()
    },
}


@pytest.mark.parametrize("name", WARPS)
def test_warping_as_tensorflow_js(tensor, name):
    function, expected = WARPS[name]
    assert_exact(sc.jit(function)(tensor(IMAGE)).ravel(), expected)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_wrapping_repeats_the_image_with_a_transform_for_each(tensor, method):
    rng = np.random.default_rng(0)
    x, transforms = rng.standard_normal((2, 4, 5, 2)), rng.standard_normal((2, 8)) * [3, 3, 9, 3, 3, 9, 0, 0]
    found = sc.jit(lambda x, t: sc.image.transform(x, t, method, fill_mode="wrap"))(tensor(x), transforms)
    assert_close(found, oracle_tfjs.transform(x, transforms, method, "wrap"), 1e-12)


def test_a_crop_that_ends_at_the_edge_stays_inside(tensor):
    crop = sc.jit(lambda x, boxes: sc.image.crop_and_resize(x, boxes, [0] * 99, (7, 11)))
    boxes = np.array([[start, start, 1, 1] for start in np.linspace(0, 1, 99)], np.float32)
    assert_close(crop(tensor(np.ones((1, 13, 30, 1))), boxes), np.ones((99, 7, 11, 1)), 1e-12)


@pytest.mark.parametrize("fill_mode", ["constant", "nearest", "reflect", "wrap"])
def test_wild_positions_read_nothing_outside_the_image(tensor, fill_mode):
    warp = sc.jit(lambda x, t: sc.image.transform(x, t, "bilinear", fill_mode=fill_mode, fill_value=1))
    for shift in (sc.nan, sc.inf, 1e300, -1e300, 2.0**63):
        assert_exact(warp(tensor(np.ones((2, 1, 1))), np.array([1, 0, shift, 0, 1, shift, 0, 0])), np.ones((2, 1, 1)))


def test_suppression_as_tensorflow_js(tensor):
    assert sc.image.non_max_suppression(tensor(BOXES), SCORES, 10**12).tolist() == [3, 0, 5]
    indices, scores = sc.image.non_max_suppression_with_scores(tensor(BOXES), SCORES, 6, 1, 0, 0.5)
    assert indices.tolist() == [3, 0, 1, 5, 4, 2]
    assert_close(scores, [0.95, 0.9, 0.384, 0.3, 0.256, 0.19697], 1e-4)


def test_suppression_of_equal_scores_a_nan_flat_boxes_and_nothing(tensor):
    assert sc.image.non_max_suppression(tensor(np.zeros((3, 4))), [1, sc.nan, 1], 3).tolist() == [0, 2]
    indices, _, valid = sc.image.non_max_suppression_padded(tensor(np.zeros((0, 4))), [], 2)
    assert (indices.tolist(), valid.item()) == ([0, 0], 0)


def test_the_scores_that_stay_have_gradients(tensor):
    slopes = sc.grad(lambda scores: sc.image.non_max_suppression_with_scores(BOXES, scores, 3, 1, 0, 0.5)[1].sum())
    assert_close(slopes(tensor(SCORES)), [1, 0.384 / 0.75, 0, 1, 0, 0], 1e-4)


# Signals


def test_frames_of_a_short_signal(tensor, run):
    assert run(lambda x: sc.signal.stft(x, 4, 1), tensor([[1.0, 2.0]])).shape == (1, 0, 3)
    assert run(lambda x: sc.signal.frame(x, 3, 2**70, pad_end=True), tensor([1, 2])).tolist() == [[1, 2, 0]]


# Sparse and ragged data


def test_ranges_of_every_kind(tensor):
    splits, values = sc.sparse.ragged_range(tensor([5, 0, 2**62]), [0, -3, 2**62 + 3], [-2, 1, 2])
    assert (splits.tolist(), values.tolist()) == ([0, 3, 3, 5], [5, 3, 1, 2**62, 2**62 + 2])
    assert sc.sparse.ragged_range(tensor(-100, dtype=sc.int8), 127, 100)[1].tolist() == [-100, 0, 100]
    slopes = sc.grad(lambda start, delta: sc.sparse.ragged_range(start, 1, delta)[1].sum(), argnums=(0, 1))
    assert [slope.item() for slope in slopes(tensor(0.0), tensor(0.3))] == [4, 6]


def test_rows_of_rows(tensor):
    splits, values = [[0, 2, 2, 3], [0, 1, 1, 4]], tensor([1, 2, 3, 4])  # [[[1], []], [], [[2, 3, 4]]]
    dense = [[[1, 0, 0], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]], [[2, 3, 4], [0, 0, 0]]]
    assert sc.sparse.ragged_to_dense(splits, values).tolist() == dense
    rows = [[2, 0], [1, 2]]
    gathered = sc.sparse.ragged_gather(splits, values, rows)
    assert [level.tolist() for level in gathered[0]] == [[0, 2, 4], [0, 1, 3, 3, 4], [0, 3, 4, 4, 7]]
    assert_exact(sc.sparse.ragged_to_dense(*gathered), np.array(dense)[rows])


def test_traced_splits_need_only_a_shape_and_are_checked(tensor):
    dense = sc.jit(lambda splits, values: sc.sparse.ragged_to_dense(splits, values, (None, 2), -1))
    assert dense(tensor([0, 3, 4]), tensor([1, 2, 3, 4])).tolist() == [[1, 2], [4, -1]]
    with pytest.raises(sc.OutOfRangeError):
        dense(tensor([0, 3, 9]), tensor([1, 2, 3, 4]))


def test_no_values_at_all(tensor):
    nothing = tensor([])
    assert sc.sparse.to_dense([], nothing, (1, 2), 7).tolist() == [[7, 7]]
    assert sc.sparse.fill_empty_rows([], nothing, (2, 3)).indices.tolist() == [[0, 0], [1, 0]]
    assert sc.sparse.ragged_to_dense([0], nothing, (1, 2)).tolist() == [[0, 0]]
    assert sc.sparse.ragged_to_dense([0], nothing).shape == (0, 0)
    assert sc.sparse.ragged_gather([0], nothing, [])[0].tolist() == [0]
    assert sc.sparse.to_dense(*sc.strings.split([""])).shape == (1, 0)


def test_filling_rows_tells_what_moved(tensor):
    filled = sc.sparse.fill_empty_rows([[2, 1], [0, 1], [2, 0]], tensor([1, 2, 3]), (3, 2), 9)
    expected = [[0, 1], [1, 0], [2, 1], [2, 0]], [2, 9, 1, 3], [False, True, False], [2, 0, 3]
    assert tuple(part.tolist() for part in filled) == expected


# Strings


def test_fingerprints_of_every_length_as_tensorflow_js():
    prints = [fingerprint64(bytes((i * i * 31 + n * 7 + 200) % 256 for i in range(n))) for n in range(300)]
    assert [prints[n] for n in (3, 7, 16, 32, 64, 65)] == [
        0x214B550AB5C0ECE0,
        0xA6AA28DAA7A9A177,
        0x45202110B8AC587D,
        0x84C92E8DACDC58E2,
        0xEB47854354D91B69,
        0x1D4D438967A73C3C,
    ]
    assert functools.reduce(operator.xor, prints) == 0x04D7AEA94E6B9C69


@pytest.mark.parametrize("kind", [list, np.array, lambda rows: np.array(rows, object), np.strings.encode])
def test_text_comes_in_any_container(kind):
    text = kind([["é a", "b"]])
    assert sc.strings.to_hash_bucket_fast(text, 2**63).tolist() == [
        [fingerprint64(word.encode()) % 2**63 for word in ("é a", "b")]
    ]
    assert sc.strings.regex_replace(text, r"\w", "-", replace_global=False).tolist() == [["- a", "-"]]
    assert sc.sparse.ragged_to_dense([0, 0, 2], text[0], default_value="?").tolist() == [["?", "?"], ["é a", "b"]]


def test_splitting():
    def rows(*arguments):
        return sc.sparse.to_dense(*sc.strings.split(*arguments), "·").tolist()

    assert rows(["a]]b^", ""], "^]") == [["a", "b"], ["·", "·"]]
    assert rows(["a]]b^", ""], "^]", False) == [["a", "", "b", ""], ["·"] * 4]
    assert rows(["né\0"], "") == [["n", "é", "\0"]]


@pytest.mark.parametrize(
    ("widths", "options", "expected", "splits"),
    [
        ([1, 3], {}, "a b c abc d", [0, 4, 4, 5]),
        (3, {"pad_width": -1}, "<<a <ab abc bc> c>> <<> <>> <<d <d> d>>", [0, 5, 7, 10]),
        (5, {"pad_width": 1, "preserve_short": True}, "<abc> <d>", [0, 1, 1, 2]),
    ],
)
def test_ngrams(widths, options, expected, splits):
    found = sc.strings.ngrams(list("abcd"), [0, 3, 3, 4], widths, "", left_pad="<", right_pad=">", **options)
    assert (found[0].tolist(), found[1].tolist()) == (expected.split(), splits)


# Misuse

MISTAKES = {
    "index 2 is out of range for axis 1": lambda x: sc.gather_nd(x, [0, 2]),
    "no longer than": lambda x: sc.gather_nd(x, [0] * 5),
    "must share 1 leading": lambda x: sc.gather_nd(x, [[0], [0]], 1),
    "does not broadcast": lambda x: sc.tensor_scatter_update(x, [[0, 0]], sc.ones((2, 3, 1), device=x.device)),
    "multiple of 2": lambda x: sc.space_to_batch(x, (2, 2)),
    "more than there is": lambda x: sc.batch_to_space(x, (1,), [(2, 1)]),
    "multiple of 4": lambda x: sc.depth_to_space(x, 2),
    "too large": lambda x: sc.space_to_batch(x, (1, 1), 2**40),
    "a window for each channel": lambda x: sc.nn.dilation2d(x, np.ones((3, 1, 1), np.float32)),
    "size must be 1 or more": lambda x: sc.nn.local_response_norm(x, 0),
    "add an axis of channels": lambda x: sc.image.resize(x[0, 0], (2, 2)),
    "at least one pixel": lambda x: sc.image.rotate(x[:, :0], 1),
    "a height and a width": lambda x: sc.image.resize(x, (0, 2)),
    "exclude each other": lambda x: sc.image.resize(x, (2, 2), align_corners=True, half_pixel_centers=True),
    "method must be one of": lambda x: sc.image.rotate(x, 1, "bicubic"),
    "index -1 is out of range": lambda x: sc.image.crop_and_resize(x, [[0, 0, 1, 1]], [-1], (2, 2)),
    "box_indices": lambda x: sc.image.crop_and_resize(x, [[0, 0, 1, 1]], [0, 0], (2, 2)),
    "8 numbers": lambda x: sc.image.transform(x, [SAME, SAME]),
    "one a channel": lambda x: sc.image.transform(x, SAME, fill_value=[1, 2]),
    "must have size 3": sc.image.rgb_to_grayscale,
    "iou_threshold must be": lambda x: sc.image.non_max_suppression(BOXES, SCORES, 1, sc.nan),
    "and scores": lambda x: sc.image.non_max_suppression(BOXES, x.ravel()[1:], 1),
    "Use non_max_suppression_padded": sc.jit(lambda x: sc.image.non_max_suppression(BOXES, x.ravel(), 1)),
    "frame_step must be": lambda x: sc.signal.frame(x, 1, 0),
    "window must have": lambda x: sc.signal.stft(x, 1, 1, window=[1, 1]),
    "index 3 is out of range": lambda x: sc.sparse.to_dense([[0, 3]], x[0, 0, 0], (2, 3)),
    "index -2 is out of range": lambda x: sc.sparse.fill_empty_rows([[-2, 0]], x[0, 0, 0], (2, 3)),
    "one for each of 1 indices": lambda x: sc.sparse.to_dense([1], x.ravel(), 2),
    "cannot fill new_shape": lambda x: sc.sparse.reshape([[0, 0]], (2, 3), (4,)),
    "never fall": lambda x: sc.sparse.ragged_to_dense([0, 4, 3, 6], x.ravel()),
    "Pass shape=": sc.jit(lambda x: sc.sparse.ragged_to_dense(x.ravel().astype(sc.int64), [1])),
    "index 1 is out of range": lambda x: sc.sparse.ragged_gather([0, 6], x.ravel(), [1]),
    "no delta can be 0": lambda x: sc.sparse.ragged_range(0, 1, 0),
    "too large for any memory": lambda x: sc.sparse.ragged_range(0, 1e30, 1e-30),
    "only str or bytes": lambda x: sc.strings.split(["a", 1]),
    "not UTF-8": lambda x: sc.strings.split([b"\xff"]),
    "lone surrogate": lambda x: sc.strings.to_hash_bucket_fast("\ud800", 2),
    "is not valid": lambda x: sc.strings.regex_replace("a", "(", ""),
    "must go from 0 to 1": lambda x: sc.strings.ngrams(["a"], [0, 2], 1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(tensor, run, message):
    with pytest.raises(sc.SecantError, match=message):
        run(MISTAKES[message], tensor(IMAGE))


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_neighbour_with_no_weight_is_not_read(tensor, run, odd):
    def shifted(image, by):
        return sc.image.transform(image, [1, 0, by, 0, 1, 0, 0, 0], "bilinear", fill_value=odd)[..., 0]

    image = np.float32([[0, 1, 2], [3, 4, 5]])
    assert_exact(run(lambda x: shifted(x, 0), tensor(image[..., None])), image)
    assert_exact(run(lambda x: shifted(x, 0.5), tensor(image[..., None])), [[0.5, 1.5, odd], [3.5, 4.5, odd]])
    image[1, 1] = odd
    cropped = run(lambda x: sc.image.crop_and_resize(x, [[0, 0, 1, 1]], [0], (2, 3)), tensor(image[..., None]))
    assert_exact(cropped[0, ..., 0], image)
