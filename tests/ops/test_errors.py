"""Bad input gets a SecantError that is also the built-in that fits, names the op, and gives the cause."""

import functools

import numpy as np
import pytest

import secant as sc
from secant import nn
from tests.ops.samples import SAMPLES

ones = functools.partial(np.ones, dtype=np.float32)
MATRIX, IMAGES, FILTERS = ones((2, 3)), ones((1, 4, 5, 5)), ones((6, 4, 3, 3))


def index(key):
    return lambda: sc.asarray(MATRIX)[key]


def assign(key, value, dtype=None):
    return lambda: sc.asarray(MATRIX, dtype=dtype).__setitem__(key, value)


# The built-in -> (the op, words of the message, the call)
MISTAKES = {
    TypeError: [
        ("add", "x2 must be .* not text", lambda: sc.add(1, "2")),
        ("tan", "x must be .* not NoneType", lambda: sc.tan(None)),
        ("add", "cannot be bool", lambda: sc.add([True], [True])),
        ("add", "no integer dtype holds", lambda: sc.add(np.uint64(1), np.int64(1))),
        ("bitwise_and", "cannot be float32", lambda: sc.bitwise_and(MATRIX, 1)),
        ("floor", "cannot be complex64", lambda: sc.floor(1j)),
        ("max", "cannot be complex64", lambda: sc.max([1j])),
        ("tan", "out must be a Tensor", lambda: sc.tan(MATRIX, out=MATRIX)),
        ("tan", "out is int64", lambda: sc.tan([1], out=sc.asarray([1]))),
        ("zeros", "must be an integer, not float", lambda: sc.zeros((2.0, 3))),
        ("zeros", "not a dtype", lambda: sc.zeros(2, "wide")),
        ("arange", "stop must be .* text", lambda: sc.arange("3")),
        ("arange", "single real number", lambda: sc.arange([1, 2])),
        ("sum", "axis must be an integer", lambda: sc.sum(MATRIX, 0.0)),
        ("sum", "keepdims must be True or False", lambda: sc.sum(MATRIX, 0, np.float64)),
        ("mean", "dtype cannot be int32", lambda: sc.mean(MATRIX, dtype=sc.int32)),
        ("argmax", "axis must be an integer", lambda: sc.argmax(MATRIX, (0, 1))),
        ("concat", "list or tuple", lambda: sc.concat(1.0)),
        ("getitem", "must be an integer", index(np.s_[:1.5])),
        ("setitem", "int32 cannot hold", assign(0, 0.5, sc.int32)),
        ("setitem", "float32 cannot hold", assign(0, [1j])),
        ("finfo", "use iinfo", lambda: sc.finfo(sc.int8)),
        ("iinfo", "use finfo", lambda: sc.iinfo(sc.float32)),
        ("leaky_relu", "negative_slope", lambda: nn.leaky_relu(MATRIX, "0.1")),
        ("conv", "stride must be an integer", lambda: nn.conv(IMAGES, FILTERS, stride=1.5)),
    ],
    ValueError: [
        ("add", r"\(2, 3\) and \(2,\) do not broadcast", lambda: sc.add(MATRIX, ones(2))),
        ("tan", "out has the shape", lambda: sc.tan(MATRIX, out=sc.ones(3))),
        ("asarray", "ragged", lambda: sc.asarray([[1], [2, 3]])),
        ("zeros", "cannot be negative", lambda: sc.zeros((2, -1))),
        ("zeros", "64 axes", lambda: sc.zeros((1,) * 65)),
        ("zeros", "no device", lambda: sc.zeros(1, device="tpu")),
        ("full", "does not broadcast", lambda: sc.full(2, [1, 2, 3])),
        ("arange", "step cannot be 0", lambda: sc.arange(0, 1, 0)),
        ("arange", "finite", lambda: sc.arange(sc.inf)),
        ("arange", "does not fit int8", lambda: sc.arange(200, dtype=sc.int8)),
        ("arange", "does not fit int64", lambda: sc.arange(2**63, 2**63 + 2)),
        ("linspace", "num must be 0 or more", lambda: sc.linspace(0, 1, -1)),
        ("tril", "must be a matrix", lambda: sc.tril(ones(3))),
        ("reshape", "cannot fill", lambda: sc.reshape(MATRIX, (4,))),
        ("reshape", "no one size", lambda: sc.reshape(MATRIX, (4, -1))),
        ("reshape", "no one size", lambda: sc.reshape(ones(0), (0, -1))),
        ("reshape", "negative", lambda: sc.reshape(MATRIX, (-1, -1))),
        ("reshape", "negative", lambda: sc.reshape(MATRIX, (-2, -3))),
        ("squeeze", "size 1", lambda: sc.squeeze(MATRIX, 0)),
        ("permute_dims", "twice", lambda: sc.permute_dims(MATRIX, (0, 0))),
        ("permute_dims", "all 2 axes", lambda: sc.permute_dims(MATRIX, (0,))),
        ("moveaxis", "equally many", lambda: sc.moveaxis(MATRIX, (0, 1), 0)),
        ("broadcast_to", "does not broadcast", lambda: sc.broadcast_to(MATRIX, (3,))),
        ("concat", "empty", lambda: sc.concat([])),
        ("concat", "may differ only", lambda: sc.concat([MATRIX, ones((2, 2))])),
        ("concat", "may differ only", lambda: sc.concat([MATRIX, ones(2)], 1)),
        ("stack", "one shape", lambda: sc.stack([MATRIX, ones((1, 3))])),
        ("split", "equal parts", lambda: sc.split(MATRIX, 2, 1)),
        ("split", "1 or more", lambda: sc.split(MATRIX, 0)),
        ("roll", "one shift for each axis", lambda: sc.roll(MATRIX, (1, 2, 3), (0, 1))),
        ("repeat", "0 or more", lambda: sc.repeat(MATRIX, -1)),
        ("repeat", "2 entries", lambda: sc.repeat(MATRIX, [1, 2], 1)),
        ("pad", "0 or more", lambda: sc.pad(MATRIX, -1)),
        ("pad", "pair", lambda: sc.pad(MATRIX, (1, 2, 3))),
        ("pad", "'reflect'", lambda: sc.pad(MATRIX, 1, "mirror")),
        ("getitem", "step cannot be 0", index(np.s_[::0])),
        ("setitem", "does not broadcast", assign(0, ones(2))),
        ("take_along_axis", "as many axes", lambda: sc.take_along_axis(MATRIX, [0])),
        ("max", "empty", lambda: sc.max(ones((2, 0)), 1)),
        ("argmin", "empty", lambda: sc.argmin(ones(0))),
        ("cumulative_sum", "axis is needed", lambda: sc.cumulative_sum(MATRIX)),
        ("matmul", r"Did you mean x2\.mT", lambda: sc.matmul(MATRIX, MATRIX)),
        ("matmul", r"x2 \(2,\)", lambda: sc.matmul(MATRIX, ones(2))),
        ("matmul", r"use \*", lambda: sc.matmul(MATRIX, 2)),
        ("vecdot", "must match", lambda: sc.vecdot(MATRIX, ones(1))),
        ("tensordot", "must match", lambda: sc.tensordot(MATRIX, MATRIX, 1)),
        ("gelu", "'tanh'", lambda: nn.gelu(MATRIX, "fast")),
        ("prelu", "one slope", lambda: nn.prelu(MATRIX, ones(2))),
        ("linear", "in features", lambda: nn.linear(MATRIX, ones((3, 2)))),
        ("linear", "bias", lambda: nn.linear(MATRIX, MATRIX, ones(3))),
        ("layer_norm", "last sizes", lambda: nn.layer_norm(MATRIX, 2)),
        ("layer_norm", "weight must have", lambda: nn.layer_norm(MATRIX, 3, ones(1))),
        ("batch_norm", "running_var must have", lambda: nn.batch_norm(MATRIX, ones(3), ones(2))),
        ("conv2d", "channels and 2 more", lambda: nn.conv2d(MATRIX, FILTERS)),
        ("conv2d", "4 channels", lambda: nn.conv2d(IMAGES, FILTERS, groups=2)),
        ("conv2d", "groups must be 1 or more", lambda: nn.conv2d(IMAGES, FILTERS, groups=0)),
        ("conv2d", "stride must be 1 or more", lambda: nn.conv2d(IMAGES, FILTERS, stride=0)),
        ("conv2d", "at most", lambda: nn.conv2d(IMAGES, FILTERS, stride=2**64)),
        ("conv2d", "one entry or 2", lambda: nn.conv2d(IMAGES, FILTERS, padding=(1, 1, 1, 1))),
        ("conv2d", "padding must be 0 or more", lambda: nn.conv2d(IMAGES, FILTERS, padding=-1)),
        ("conv2d", "stride of 1", lambda: nn.conv2d(IMAGES, FILTERS, stride=2, padding="same")),
        ("conv2d", "larger than the input", lambda: nn.conv2d(IMAGES, FILTERS, dilation=3)),
        ("conv2d", "weight must have", lambda: nn.conv2d(IMAGES, ones((6, 4, 3)))),
        ("conv2d", "weight must have", lambda: nn.conv2d(IMAGES, ones((6, 4, 0, 3)))),
        ("conv_transpose", "4 channels", lambda: nn.conv_transpose(IMAGES, FILTERS)),
        ("conv_transpose", "3 groups", lambda: nn.conv_transpose(IMAGES, ones((4, 1, 2, 2)), groups=3)),
        ("conv_transpose", "empty", lambda: nn.conv_transpose(IMAGES, ones((4, 1, 2, 2)), padding=4)),
        ("max_pool", "larger than the input", lambda: nn.max_pool(IMAGES, 6)),
        ("avg_pool", "kernel_size must be 1 or more", lambda: nn.avg_pool(IMAGES, 0)),
    ],
    IndexError: [
        ("getitem", "index 2 is out of range for axis 0", index(2)),
        ("getitem", "index -4 is out of range for axis 1", index(np.s_[..., -4])),
        ("getitem", "out of range", index(2**70)),
        ("getitem", "too many indices", index((0, 0, 0))),
        ("getitem", "only one", index((..., ...))),
        ("getitem", "must hold integers", index(1.0)),
        ("getitem", "not text", index("name")),
        ("getitem", "mask of the shape", index(np.ones(3, bool))),
        ("getitem", "do not fit each other", index(([0, 1], [0, 1, 2]))),
        ("setitem", "mask of the shape", assign(np.ones(1, bool), 0)),
        ("take", "must hold integers", lambda: sc.take(MATRIX, [True])),
        ("take", "empty", lambda: sc.take(ones(0), [0])),
        ("sum", "axis 2 is out of range", lambda: sc.sum(MATRIX, 2)),
        ("softmax", "axis -3 is out of range", lambda: nn.softmax(MATRIX, -3)),
        ("expand_dims", "out of range", lambda: sc.expand_dims(MATRIX, 3)),
    ],
    MemoryError: [
        ("zeros", "too large", lambda: sc.zeros((2**40, 2**40))),
        ("zeros", "too large", lambda: sc.zeros((0, 2**70))),
        ("arange", "too large", lambda: sc.arange(1e30)),
        ("eye", "too large", lambda: sc.eye(2**31)),
        ("tile", "too large", lambda: sc.tile(MATRIX, 2**55)),
        ("repeat", "too large", lambda: sc.repeat(MATRIX, [2**62, 2**62], 0)),
        ("pad", "too large", lambda: sc.pad(MATRIX, 2**62)),
        ("conv", "too large", lambda: nn.conv(IMAGES, FILTERS, padding=2**30)),
        ("max_pool", "too large", lambda: nn.max_pool(IMAGES, 2, padding=2**30)),
    ],
}
CASES = [(kind, *mistake) for kind, mistakes in MISTAKES.items() for mistake in mistakes]


@pytest.mark.parametrize(("kind", "op", "words", "call"), CASES, ids=[f"{op}: {words}" for _, op, words, _ in CASES])
def test_a_mistake_is_named(run, kind, op, words, call):
    with pytest.raises(sc.SecantError, match=f"^{op}: .*{words}") as caught:
        run(call)
    assert isinstance(caught.value, kind)


def test_no_op_takes_text_for_a_tensor():
    for sample in SAMPLES:
        for place in range(len(sample.arguments) * (sample.call.__name__ == "by_name")):
            arguments = sample.draw(sample.dtypes[0])
            arguments[place] = "1.5"
            with pytest.raises(sc.DTypeError, match=f"^{sample.op}: .*not text"):
                sample.call(sc, *arguments)


def test_a_tensor_larger_than_memory_is_an_error(device):
    with pytest.raises(sc.OutOfMemoryError):
        sc.ones(2**50, device=device)


@pytest.mark.parametrize("op", [sc.add, sc.matmul, lambda x, y: sc.concat([x, y]), lambda x, y: x.__setitem__(..., y)])
def test_operands_must_share_a_device(run, op):
    with pytest.raises(sc.DeviceError, match="to_device"):
        run(op, sc.ones(2), sc.ones(2, device="reference"))


@pytest.mark.parametrize("use", [sc.zeros, sc.arange, lambda n: sc.sum(MATRIX, n), lambda n: sc.ones(3)[:n]])
def test_a_traced_number_cannot_shape_the_program(use):
    with pytest.raises(sc.TraceError, match="static_argnums"):
        sc.jit(use)(1)
    assert sc.jit(lambda n: use(n), static_argnums=0)(1).shape == use(1).shape
