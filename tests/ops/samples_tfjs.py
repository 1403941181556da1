"""Samples of the image, signal and sparse ops and of the other counterparts of TensorFlow.js's kernels."""

import numpy as np
import scipy.signal

import secant as sc
from tests.ops import oracle_tfjs as loops
from tests.ops.sample import ANY, FLOAT, NUMERIC, REAL, Argument, sample


def indices(shape, low=-2, high=1):
    return Argument(shape, low, high, sc.int64)


def both(op, *arguments, ours, theirs, **options):
    return sample(op, *arguments, call=lambda xp, *xs: (ours if xp is sc else theirs)(*xs), **options)


def looped(op, *arguments, dtypes=(sc.float32,), traces=1, **settings):
    """A sample whose oracle is the function of the same name in oracle_tfjs.py."""
    home, _, name = op.rpartition(".")
    ours = getattr(getattr(sc, home) if home else sc if hasattr(sc, name) else sc.nn, name)

    def call(xp, *operands):
        return (ours if xp is sc else getattr(loops, name))(*operands, **settings)

    return sample(op, *arguments, call=call, dtypes=dtypes, traces=traces)


def window(name):
    def ours(x):
        function = getattr(sc.signal, f"{name}_window")
        return [function(x.size, periodic, device=x.device) for periodic in (True, False)]

    def theirs(x):
        return [getattr(scipy.signal.windows, name)(x.size, sym) for sym in (False, True)]

    return both(f"signal.{name}_window", "a", ours=ours, theirs=theirs, differentiable=False)


ARRAYS = [
    looped("squared_difference", "ab", "b", dtypes=REAL),
    looped("step", "ab", alpha=2, dtypes=REAL),
    looped("complex", "ab", "b"),
    looped("band_part", "abc", num_lower=1, num_upper=0, dtypes=ANY),
    looped("band_part", "ab", num_lower=-1, num_upper=1),
    looped("gather_nd", "abc", indices("d2"), dtypes=ANY),
    looped("gather_nd", "abc", indices("ad1"), batch_dims=1),
    looped("scatter_nd", indices("d2"), "d3", shape=(2, 4, 3), dtypes=(sc.float32, sc.int32, sc.complex64)),
    looped("tensor_scatter_update", "abc", indices("d2"), "dc", dtypes=ANY),
    looped("tensor_scatter_add", "ab", indices("cd2"), "d"),
    looped("space_to_batch", "a53b", block_shape=(2, 3), paddings=[(1, 0), (2, 1)], dtypes=ANY),
    looped("batch_to_space", "6cdb", block_shape=(3, 1), crops=[(1, 2), (0, 1)]),
    looped("depth_to_space", "abc8", block_size=2),
    looped("depth_to_space", "a8bc", block_size=2, channels_first=True, mode="CRD"),
    looped("space_to_depth", "a46b", block_size=2),
]

LAYERS = [
    looped("relu6", Argument("ad", -4, 9), dtypes=REAL),
    looped("local_response_norm", "abcd", size=4, alpha=0.5, k=2, dtypes=FLOAT),
    looped("dilation2d", "abhw", "b23", stride=(1, 2), padding=[(1, 0), (1, 2)], dilation=(2, 1), dtypes=FLOAT),
    looped("max_pool_with_indices", "abhw", kernel_size=(3, 2), stride=2, padding=1, dtypes=REAL),
]

IMAGES = [
    looped("image.resize", "ahwb", size=(4, 13), dtypes=FLOAT),
    looped("image.resize", "hwb", size=(9, 5), method="nearest", align_corners=True, dtypes=(sc.float32, sc.uint8)),
    looped("image.resize", "hw1", size=(9, 5), method="bicubic"),
    looped("image.crop_and_resize", "ahwb", Argument("c4", -0.2, 1.2), indices("c", 0), crop_size=(3, 4), dtypes=FLOAT),
    looped("image.flip_left_right", "ahwb"),
    looped("image.flip_up_down", "hwb"),
    looped("image.rotate", "ahwb", "a", method="bilinear", fill_value=2),
    looped("image.transform", "ahw3", Argument("8", 0.1, 2), fill_mode="reflect", dtypes=(sc.float32, sc.uint8)),
    looped("image.rgb_to_grayscale", "ab3", dtypes=REAL),
    looped("image.grayscale_to_rgb", "ab1"),
    looped("image.non_max_suppression_padded", "aw4", "aw", max_output_size=7, iou_threshold=0.1, score_threshold=-2),
]

SIGNALS = [
    looped("signal.frame", "aw", frame_length=4, frame_step=2, dtypes=ANY),
    looped("signal.frame", "w", frame_length=4, frame_step=3, pad_end=True, pad_value=2),
    looped("signal.stft", "aw", frame_length=3, frame_step=2),
    window("hann"),
    window("hamming"),
]

SPARSE = [
    both(
        "sparse.to_dense",
        indices("d2", 0),
        "d",
        "",
        ours=lambda at, values, default: sc.sparse.to_dense(at, values, (2, 3), default),
        theirs=lambda at, values, default: loops.tensor_scatter_update(np.full((2, 3), default), at, values),
        dtypes=ANY,
    ),
    both(
        "sparse.reshape",
        indices("a3", 0),
        ours=lambda at: sc.sparse.reshape(at, (2, 3, 4), (-1, 3))[0],
        theirs=lambda at: np.stack(np.divmod(at @ [12, 4, 1], 3), axis=1),
        differentiable=False,
    ),
    looped("sparse.segment_sum", "ab", indices("d", 0), indices("d", 0, 2), num_segments=4, dtypes=NUMERIC),
    looped("sparse.segment_mean", "ab", indices("d", 0), indices("d", 0, 2), num_segments=4),
    both(
        "sparse.fill_empty_rows",
        "3",
        ours=lambda x: sc.sparse.fill_empty_rows([[2, 0], [0, 1], [2, 1]], x, (4, 2), 7).values,
        theirs=lambda x: np.array([x[1], 7, x[0], x[2], 7]),
    ),
    both(
        "sparse.ragged_gather",
        "5a",
        ours=lambda x: sc.sparse.ragged_gather([0, 2, 2, 5], x, [2, 1, 0, 2])[1],
        theirs=lambda x: x[[2, 3, 4, 0, 1, 2, 3, 4]],
    ),
    both(
        "sparse.ragged_to_dense",
        "5a",
        ours=lambda x: sc.sparse.ragged_to_dense([0, 1, 1, 5], x, (4, 2)),
        theirs=lambda x: np.array([[x[0], 0 * x[0]], 0 * x[:2], x[1:3], 0 * x[:2]]),
        dtypes=NUMERIC,
    ),
]

TFJS = [*ARRAYS, *LAYERS, *IMAGES, *SIGNALS, *SPARSE]

# The ops of strings, and those whose size depends on the numbers. test_tfjs.py has their tests.
UNSAMPLED = {
    *(f"strings.{name}" for name in sc.strings.text.__all__),
    *("image.non_max_suppression", "image.non_max_suppression_with_scores", "sparse.ragged_range"),
}
