"""What the passes make of whole functions. That the results are right is the business of tests/ops."""

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu.program import Program
from secant.backends.llvm.targets import current_target


def compiled(function, *shapes):
    return Program(sc.trace(function, *map(sc.Spec, shapes)).graph, current_target())


def kernels(schedule):
    return [launch.generator.__name__.removesuffix("_kernel") for launch in schedule.steps]


def test_a_value_and_its_gradient_take_one_pass_over_the_data():
    program = compiled(sc.value_and_grad(lambda x: sc.sum(sc.tan(x) * sc.rsqrt(1 + x * x) + sc.sqrt(2 + x))), ("n",))
    assert kernels(program.schedule) == ["split", "reduce"]


def test_softmax_and_a_norm_are_one_kernel_each():
    assert kernels(compiled(lambda x: nn.softmax(x * 2), ("n", "m")).schedule) == ["reduce"]
    assert kernels(compiled(lambda x, w: nn.layer_norm(x, 8, w, w), ("n", 8), (8,)).schedule) == ["reduce"]


def test_work_on_weights_is_done_ahead_and_the_rest_is_an_epilogue():
    weight, bias = sc.ones((40, 50)), sc.ones(40)
    program = compiled(lambda x: nn.gelu(nn.linear(x, weight, bias * 2)), ("batch", "n", 50))
    assert sorted(kernels(program.prepacking)) == ["map", "packing"]
    assert kernels(program.schedule) == ["gemm"]


def test_a_channels_first_network_is_transposed_only_at_its_ends():
    filters, ones = sc.ones((8, 8, 1, 1)), sc.ones(8)

    def network(x):
        x = nn.relu(nn.batch_norm(nn.conv2d(x, filters), ones, ones, ones, ones))
        x = nn.max_pool2d(x + nn.conv2d(x, filters), 2)
        x = sc.repeat(x * x.mean(axis=(2, 3), keepdims=True), 2, axis=2)
        return nn.conv2d(sc.concat([x[:, :4], x[:, 4:]], axis=1), filters)

    nodes = compiled(network, (1, 8, "h", "w")).graph.nodes
    assert sum(node.primitive.name == "transpose" and type(node.inputs[0].size) is not int for node in nodes) == 2


def test_temporaries_share_memory():
    def deep(x, w):
        for _ in range(20):
            x = sc.tanh(x @ w)
        return x

    program = compiled(deep, (1000, 64), (64, 64))
    assert program.schedule.plan().arena_bytes < 3 * 1000 * 64 * 4


def test_equal_work_is_done_once():
    nodes = compiled(lambda x: sc.tan(x + 1) * sc.tan(x + 1), (5,)).graph.nodes
    assert [node.primitive.name for node in nodes] == ["add", "tan", "multiply"]


def test_the_product_of_a_loop_s_input_is_done_before_the_loop():
    def network(x, w, u):
        return sc.scan(lambda h, row: (y := sc.tanh(row @ w.T + h @ u), y), sc.zeros((2, 8)), x, reverse=True)[1]

    program = compiled(network, ("n", 2, 6), (8, 6), (8, 8))
    assert [node.outputs[0].ndim for node in program.graph.nodes if node.primitive.name == "matmul"] == [3]
    x, w, u = (np.random.default_rng(0).normal(size=shape) for shape in ((5, 2, 6), (8, 6), (8, 8)))
    rows = [np.zeros((2, 8))]
    for row in x[::-1]:
        rows.append(np.tanh(row @ w.T + rows[-1] @ u))
    np.testing.assert_allclose(sc.jit(network)(*map(np.float32, (x, w, u))), rows[:0:-1], atol=1e-4)


def test_an_epilogue_has_a_large_transposed_operand_turned_first():
    def function(x, w, residual):
        return x @ w + residual.T

    shapes = (301, 9), (9, 67), (67, 301)
    assert "transpose" in kernels(compiled(function, *shapes).schedule)
    assert "transpose" not in kernels(compiled(function, (31, 9), (9, 67), (67, 31)).schedule)
    arrays = [np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in shapes]
    np.testing.assert_array_equal(sc.jit(function)(*arrays), function(*arrays))


@pytest.mark.parametrize(
    ("bounds", "is_concat"),
    [([(2, 7), (0, 1), (1, 2)], True), ([(0, 3), (2, 7)], False), ([(0, 2), (3, 7)], False), ([(0, 2), (2, 5)], False)],
)
def test_the_gradient_of_slices_that_fill_an_axis_is_a_concat(bounds, is_concat):
    gradient = sc.grad(lambda x: sum(sc.sum(x[:, start:stop] ** 2) * -(stop + 1) for start, stop in bounds))
    assert is_concat == ("concat" in {node.primitive.name for node in compiled(gradient, ("n", 7)).graph.nodes})
    x = np.arange(21, dtype=np.float32).reshape(3, 7)
    factors = sum(-2 * (stop + 1) * ((start <= np.arange(7)) & (np.arange(7) < stop)) for start, stop in bounds)
    assert np.asarray(sc.jit(gradient)(x)).tobytes() == np.float32(x * factors + 0).tobytes()


def test_a_matmul_before_the_gradient_of_a_norm_stores_one_result():
    gradients = sc.grad(lambda x, w, b, m: sc.sum(sc.tanh(nn.layer_norm(x, 24, w, b) @ m)), argnums=(0, 1, 2))
    shapes = (40, 24), (24,), (24,), (24, 16)
    *_, last = (step for step in compiled(gradients, *shapes).schedule.steps if "gemm" in step.generator.__name__)
    assert len(last.writes) == 1
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    wanted = gradients(*(sc.asarray(x, device="reference") for x in arrays))
    for got, want in zip(sc.jit(gradients)(*arrays), wanted):
        np.testing.assert_allclose(got, want, atol=1e-4)
