"""Whole functions: transforms, control flow, layers, and what free sizes allow."""

import numpy as np
import onnxruntime
import pytest

import secant as sc
from secant import nn
from tests.interop.formats.onnx.export.running import assert_same, normal

ROWS = sc.Spec(("n", 3))
IMAGES = sc.Spec(("batch", 3, "height", "width"))
W = normal(3, 3)


def recurrent(x, reverse=False):
    def step(h, row):
        h = sc.tanh(h @ W + row * x[0])
        return h, h * x.shape[0]

    last, all_of_them = sc.scan(step, sc.zeros_like(x[0]), x, reverse=reverse)
    return last + all_of_them


def halved_until_small(x):
    return sc.while_loop(lambda s: sc.max(abs(s[0])) > 0.1, lambda s: (s[0] / 2, s[1] + x), (x, x))[1]


def branching(x):
    return sc.cond(sc.sum(x) > 0, lambda y: nn.layer_norm(y, 3) * x, lambda y: -(y @ W), x)


@sc.custom_vjp
def straight_through(x):
    return sc.round(x)


straight_through.defvjp(lambda x: (sc.round(x), None), lambda _, g: (2 * g,))


def gradient_of(f):
    return sc.grad(lambda x: sc.sum(sc.sin(f(x))))


FUNCTIONS = {
    "scan": recurrent,
    "scan backwards": lambda x: recurrent(x, reverse=True),
    "scan of no steps at size 1": lambda x: sc.scan(lambda c, row: (c + row, c), x[0], x[1:]),
    "scan with no sequence": lambda x: sc.scan(lambda c, _: (c * x, None), x, None, length=x.shape[0])[0],
    "while": halved_until_small,
    "cond": lambda x: (branching(x), branching(-x)),
    "cond in scan": lambda x: sc.scan(lambda c, row: (branching(c + row), c), x[0], x)[1],
    "gradient of scan": gradient_of(recurrent),
    "gradient of cond": gradient_of(branching),
    "gradient of checkpoint": gradient_of(sc.checkpoint(lambda x: sc.tanh(x @ W))),
    "custom derivative": gradient_of(lambda x: straight_through(x) * x),
    "hessian": sc.hessian(lambda x: sc.sum(sc.tan(x / 3) * sc.mean(x))),
    "vmap of while": sc.vmap(halved_until_small),
    "vmap of cond": sc.vmap(branching),
    "nested jit": sc.jit(lambda x: sc.jit(sc.jit(sc.exp))(x) + 1),
    "slices that clamp": lambda x: (x[:2], x[2:], x[-3:], x[:9:2], x[5::-2], x[-5::-1], x[:-1], x[: x.shape[0] // 2]),
    "gradient of those": gradient_of(lambda x: sc.concat([x[:2], x[3:], x[5::-2]])),
    "sizes as numbers": lambda x: x / x.shape[0] + (x.shape[0] - 4) // 3,
    "a choice that the file makes": lambda x: sc.cond(
        sc.asarray(x.shape[0], device=x.device) > 1, lambda: x, lambda: -x
    ),
    "adaptive pooling": lambda x: nn.adaptive_avg_pool1d(x.T, 4),
    "frames, of which there may be none": lambda x: abs(sc.signal.stft(x.T, 4, 2)),
    "padding to a multiple": lambda x: sc.pad(x, ((0, -x.shape[0] % 4), (0, 0))).reshape(-1, 12),
    "an input and a constant as outputs": lambda x: (x, x, sc.ones(2, device=x.device)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_file_serves_every_size(exported, name):
    file = exported(FUNCTIONS[name], ROWS)
    imported = sc.load(file.path)
    for size in (1, 2, 7):
        file.check(normal(size, 3))
        assert_same(map(np.asarray, imported(normal(size, 3)).values()), file(normal(size, 3)))


def network(x):
    ones = np.ones(4, np.float32)
    x = nn.conv2d(x, normal(4, 3, 3, 3), normal(4), padding=1)
    y = nn.max_pool2d(nn.relu(nn.batch_norm(x, normal(4), ones, ones, normal(4))), 3, 2, 1)
    y = nn.avg_pool2d(nn.hardswish(nn.conv2d(y, normal(4, 1, 3, 3), padding=1, groups=4)) + y, 3, 1, 1)
    y = nn.relu6(nn.conv_transpose2d(y, normal(4, 4, 2, 2), normal(4), stride=2))
    y = sc.moveaxis(sc.image.resize(sc.moveaxis(y, 1, -1), x.shape[2:]), -1, 1)
    y = nn.gelu(nn.linear(sc.mean(y * x, axis=(2, 3)), sc.asarray(normal(5, 4)), normal(5)))
    return nn.softmax(nn.layer_norm(y, 5, normal(5), normal(5)))


def test_layers_are_one_node_each_with_no_transposes(exported):
    def on_cpu(x):
        return network(x.to_device("cpu"))

    file = exported(on_cpu, IMAGES)
    layers = "Conv BatchNormalization Relu MaxPool Conv HardSwish AveragePool ConvTranspose Clip Resize ReduceMean Gemm"
    of_sizes = {"Shape", "Gather", "Concat", "Add", "Mul", "Div", "Squeeze"}
    assert [op for op in file.ops if op not in of_sizes] == [*layers.split(), "Gelu", "LayerNormalization", "Softmax"]
    for shape in [(1, 3, 1, 1), (2, 3, 9, 6)]:
        file.check(normal(*shape), device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 3},
        {"scale_factor": 2, "mode": "bilinear", "align_corners": True},
        {"size": (4, 1), "mode": "bicubic"},
    ],
)
def test_resizing(exported, options):
    file = exported(lambda x: nn.interpolate(x, **options), IMAGES)
    assert "Resize" in file.ops
    for shape in [(1, 3, 1, 1), (2, 3, 4, 7)]:
        file.check(normal(*shape))


def test_channels_last_costs_one_transpose_at_each_end(exported):
    def layer(x):
        return nn.relu(sc.moveaxis(nn.conv2d(sc.moveaxis(x, -1, 1), normal(3, 3, 3, 3), padding=1), 1, -1) + normal(3))

    file = exported(lambda x: layer(layer(layer(x)) + 1), sc.Spec(("n", "h", "w", 3)))
    assert file.ops.count("Transpose") == 2
    file.check(normal(2, 4, 5, 3))


@pytest.mark.parametrize("opset", [13, 17, 18, 23])
def test_other_opsets(exported, opset):
    file = exported(
        lambda x: nn.gelu(nn.layer_norm(nn.hardswish(recurrent(x)), 3)).max(0).reshape(1, -1), ROWS, opset=opset
    )
    assert ("Gelu" in file.ops, "LayerNormalization" in file.ops) == (opset >= 20, opset >= 17)
    file.check(normal(4, 3))


@pytest.mark.parametrize("opset", [22, 23])
def test_rms_norm_is_one_node_where_onnx_has_it(exported, opset):
    file = exported(lambda x: nn.rms_norm(nn.rms_norm(x, 3) + 1, 3, np.float32([1, 2, -3]), 0.1), ROWS, opset=opset)
    assert file.ops.count("RMSNormalization") == (2 if opset >= 23 else 0)
    file.check(normal(4, 3))


def test_an_op_that_needs_a_later_opset_says_so(exported):
    with pytest.raises(sc.UnsupportedError, match=r"bitwise_and.*opset=18"):
        exported(lambda x: x & 3, np.arange(3), opset=17)


@pytest.mark.parametrize(
    ("function", "shown"),
    [
        (lambda x: x if x.shape[0] % 2 else -x, "x.shape[0] % 2"),
        (lambda x: x if x.shape[0] > 1 else -x, "n >= 2"),
        (lambda x: x if x.shape[0] != 100_003 else -x, "n != 100003"),
        (lambda x: x if x.shape[0] < 5000 else -x, "x.shape[0] < 5000"),
        (lambda x: x if x.shape[0] % 2 else x.reshape(2, -1), "x.shape[0] % 2"),
        (lambda x: x / len(x), "len(x)"),
        (lambda x: sum(row for row in x), "for row in x"),
        (lambda x: sc.squeeze(x), "squeeze depends on whether n != 1"),
        (lambda x: sc.scan(lambda c, row: (c * int(x.shape[0]), c), x[0], x), "int(x.shape[0])"),
    ],
)
def test_a_choice_on_a_dynamic_dim_shows_its_line(exported, function, shown):
    with pytest.raises(sc.TraceError, match=r"test_export_functions.py") as caught:
        exported(function, ROWS)
    assert shown in str(caught.value)


def test_two_dynamic_dims_that_must_be_equal_are_refused(exported):
    with pytest.raises(sc.TraceError, match=r"n == m|m == n"):
        exported(lambda x, y: x + y, ROWS, sc.Spec(("m", 3)))
    with pytest.raises(sc.TraceError, match="n == 3"):
        exported(lambda x: W @ x, ROWS)


def test_a_cache_may_be_empty_and_sizes_that_do_not_fit_fail(exported):
    def attend(cache, new, mask):
        return sc.concat([cache, new]) * mask[:, None]

    file = exported(attend, sc.Spec(("past", 3)), ROWS, sc.Spec(("total",)))
    for past in (0, 1, 5):
        file.check(normal(past, 3), normal(2, 3), normal(past + 2))
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, match="past"):
        file(normal(4, 3), normal(2, 3), normal(1))


@pytest.mark.parametrize(
    ("is_special", "usual", "special"),
    [
        (lambda n, m: (n - 100_003) ** 2 + (m - 5) ** 2 == 0, (3, 4), (100_003, 5)),
        (lambda n, m: (n - 100_003) ** 2 + (m - 5) ** 2 < 1, (100_003, 4), (100_003, 5)),
        (lambda n, m: n * m > 2**31, (2**15, 2**16), (2**16, 2**16)),
    ],
)
def test_a_choice_that_is_seldom_taken_is_checked_by_the_file(exported, is_special, usual, special):
    def choose(x):
        return sc.sum(x), sc.sum(x) + (1 if is_special(*x.shape[:2]) else 2)

    file = exported(choose, sc.Spec(("n", "m", "k")))
    file.check(np.zeros((*usual, 0), np.float32))
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, match="check that"):
        file(np.zeros((*special, 0), np.float32))


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (lambda x: x[2, None], (3, 9), 2),
        (lambda x: x[-5] * x.shape[0] ** 2, (5, 6), 3),
        (lambda x: sc.split(x, 2)[1], (2, 10), 3),
        (lambda x: sc.fft.irfft(sc.fft.rfft(x, axis=0), axis=0), (2, 7), 1),
    ],
)
def test_what_an_op_needs_of_a_size_is_checked_by_the_file(exported, function, valid, invalid):
    file = exported(function, ROWS)
    for size in valid:
        file.check(normal(size, 3))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        file(normal(invalid, 3))


def test_a_short_table_cut_to_the_length(exported):
    file = exported(lambda x: x + sc.asarray(normal(16, 3), device=x.device)[: x.shape[0]], ROWS)
    for size in (1, 16):
        file.check(normal(size, 3))


def test_a_long_chain_needs_no_recursion(exported):
    def chain(x):
        for _ in range(1500):
            x = sc.sin(x)
        return x

    assert len(exported(chain, ROWS).ops) == 1500


def test_state_and_dropout_in_training_mode_are_refused(exported):
    count = sc.zeros(())

    def counting(x):
        count[...] += 1
        return x

    with pytest.raises(sc.UnsupportedError, match="keeps no state"):
        exported(counting, ROWS)
    with pytest.raises(sc.UnsupportedError, match=r"dropout.*random numbers"):
        exported(nn.Sequential(nn.Dropout(0.5)).train(), ROWS)
    assert float(count) == 0


def test_a_users_primitive_is_refused_until_it_has_a_form(exported):
    with sc.extend.primitive("scaled_softsign", lambda x, by: x, lambda x, by: by * x / (1 + abs(x))) as op:
        with pytest.raises(sc.UnsupportedError, match=r"(?s)scaled_softsign.*onnx_form.*op\(x, by=2\)"):
            exported(lambda x: op(x, by=2), ROWS)
        sc.extend.onnx_form(op, lambda x, by: by * sc.extend.onnx_node("Softsign", x, like=x))
        file = exported(lambda x: op(x, by=2), ROWS)
        assert file.ops == ["Softsign", "Mul"]
        file.check(normal(5, 3))


def test_a_form_may_use_a_custom_domain(path):
    def form(x):
        return sc.extend.onnx_node("com.example.Gate", x, like=x, beta=2.0)

    with sc.extend.elementwise("gate", lambda x: x * sc.sigmoid(2 * x)) as gate, sc.extend.onnx_form(gate, form):
        sc.export(gate, path, inputs={"x": ROWS})
    with sc.extend.importer_op("com.example.Gate", lambda x, *, beta: x + beta):
        np.testing.assert_array_equal(sc.load(path, device="reference")(W)["output"], W + 2)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear"])
@pytest.mark.parametrize("factor", [0.7, 1.2, 41])
def test_resizing_by_a_factor_rounds_as_the_function_does(exported, mode, factor):
    file = exported(lambda x: nn.interpolate(x, scale_factor=(2, factor), mode=mode), IMAGES)
    for width in (3, 10, 90, 170):
        file.check(normal(1, 3, 2, width))


def assert_refuses(file, *arrays):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        file(*arrays)
    with pytest.raises(sc.SecantError):
        sc.load(file.path, device="reference")(*arrays)


@pytest.mark.parametrize(
    "function", [lambda x: x.sum() / max(x.shape[0], 1), lambda x: x.sum() + (1 if x.shape[0] else 2)]
)
def test_a_choice_that_differs_only_for_an_empty_input_is_checked_by_the_file(exported, function):
    file = exported(function, ROWS)
    file.check(normal(1, 3))
    assert_refuses(file, normal(0, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum() / sc.maximum(sc.asarray(x.shape[0]), 1).astype(sc.float32).to_device(x.device),
        lambda x: x.sum() + sc.where(sc.asarray(x.shape[0], device=x.device) > 0, 1.0, 2.0),
        lambda x: x.sum() + x[1:].shape[0],
    ],
)
def test_arithmetic_on_sizes_is_right_for_an_empty_input(exported, function):
    file = exported(function, ROWS)
    for size in (0, 1, 4):
        file.check(normal(size, 3))


@pytest.mark.parametrize(
    ("formula", "undefined"),
    [(lambda n: n // (n // 4), 3), (lambda n: n % (n // 4), 1), (lambda n: 12 // (n - 3), 3), (lambda n: 9 // n, 0)],
)
def test_a_division_by_a_size_is_right_wherever_it_is_defined(exported, formula, undefined):
    file = exported(lambda x: x * formula(x.shape[0]), ROWS)
    for size in (4, 7, 13):
        file.check(normal(size, 3))
    assert_refuses(file, normal(undefined, 3))


def shifted_windows(x):
    """Attention within windows that are shifted round the edge, as PyTorch exports that of a Swin transformer."""
    rows = x.shape[0]
    padded = rows // 4 * 4
    shift = 2 % padded
    windows = sc.concat([x[shift:padded], x[:shift]]).reshape(-1, 4, 3)
    return (nn.softmax(windows @ windows.mT) @ windows).reshape(windows.shape[0] // (padded // 4), padded, 3)


@pytest.mark.parametrize("function", [shifted_windows, gradient_of(shifted_windows)])
def test_shifted_windows_of_a_dynamic_size(exported, function):
    file = exported(function, ROWS)
    for size in (4, 9, 16):
        file.check(normal(size, 3))


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (lambda x, i: x[i], -2, 2),
        (lambda x, i: x[0 * i, i], -3, 3),
        (lambda x, i: nn.embedding(i, x), 1, -1),
        (lambda x, i: sc.take_along_axis(x, i[:, None], axis=1), 2, -4),
        (lambda x, i: nn.cross_entropy(x, i), 2, -1),
        (lambda x, i: nn.binary_cross_entropy(sc.sigmoid(x[:, 0]) * i.astype(x.dtype), sc.ones_like(x[:, 0])), 1, 99),
    ],
)
def test_what_an_op_checks_of_its_numbers_is_checked_by_the_file(exported, function, valid, invalid):
    file = exported(function, ROWS, sc.Spec(("n",), sc.int64))
    file.check(normal(2, 3), np.array([1, valid]))
    assert_refuses(file, normal(2, 3), np.array([1, invalid]))


def test_an_index_that_gather_checks_needs_no_more_nodes(exported):
    assert exported(lambda x, i: sc.take(x, i, axis=0), ROWS, sc.Spec(("m",), sc.int64)).ops == ["Gather"]


def test_a_list_of_specs_takes_the_names_of_a_models_inputs(exported, tmp_path):
    model = sc.load(exported(lambda rows: rows * 2, ROWS).path)
    sc.export(model, tmp_path / "again.onnx", inputs=[sc.Spec((5, 3))])
    assert sc.load(tmp_path / "again.onnx").inputs == {"rows": sc.Spec((5, 3))}


@pytest.mark.parametrize("function", [sc.linalg.inv, sc.linalg.cholesky, lambda x: sc.linalg.solve(x, x)])
def test_a_singular_matrix_is_refused_by_the_file(exported, function):
    file = exported(function, sc.Spec(("n", "n")))
    file.check(np.float32([[2, 1], [1, 2]]))
    assert_refuses(file, np.ones((2, 2), np.float32))
