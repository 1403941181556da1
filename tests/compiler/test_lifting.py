"""Lifting finds spelt-out attention and norms, and changes no result. The oracle runs eagerly, which lifts nothing."""

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.transforms.jit import Jitted
from tests.composites.attention_cases import assert_close

LOWEST = float(np.finfo(np.float32).min)


def plain(q, k, v):
    return nn.softmax(q @ k.mT / 3) @ v


def in_heads(q, k, v, padding):
    q, k, v = (sc.permute_dims(x, (0, 2, 1, 3)) for x in (q, k, v))
    y = nn.softmax(q @ k.mT / 3 + sc.where(padding > 1, -1e9, 0.0)[:, None, None]) @ v
    return sc.reshape(sc.permute_dims(y, (0, 2, 1, 3)), (y.shape[0], y.shape[2], -1))


def in_groups(q, k, v, bias):
    (batch, heads, length, width), groups = q.shape, k.shape[1]
    scores = sc.reshape(sc.reshape(q, (batch, groups, -1, width)) @ k.mT, (batch, heads, length, k.shape[2]))
    y = sc.reshape(nn.softmax(5 * sc.tanh(scores / 5) + bias), (batch, groups, -1, k.shape[2])) @ v
    return sc.swapaxes(sc.reshape(y, (batch, heads, length, v.shape[3])), 1, 2)


def repeated(q, k, v):
    k, v = (sc.reshape(sc.broadcast_to(x[:, :, None], (2, 2, 3, *x.shape[2:])), (2, 6, *x.shape[2:])) for x in (k, v))
    return nn.softmax((q * 0.5) @ (k.mT * 0.5)) @ v


def clearing(q, k, v, bias):
    weights = nn.softmax(q @ k.mT + bias)
    return sc.where(sc.isnan(weights), 0, weights) @ v


def filled(q, k, v, mask):
    return nn.softmax(sc.where(mask > 0, -1e9, q @ k) * 0.5) @ v.mT


def filled_then_biased(q, k, v, mask, padding):
    return nn.softmax(sc.where(mask > 0, q @ k.mT, LOWEST) + sc.where(padding > 0.5, LOWEST, 0.0)) @ v


def positions_of(x):
    return sc.arange(x.shape[-2], device=x.device)


def causal(q, k, v):
    is_ahead = positions_of(k) > positions_of(q)[:, None] + 3
    return nn.softmax(sc.where(is_ahead, -np.inf, q @ k.mT)) @ v


def causal_by_bias(q, k, v):
    bias = sc.where(positions_of(q)[:, None] >= positions_of(k), 0.0, -np.inf)
    return nn.softmax(q @ k.mT + bias) @ v


def tempered(q, k, v, temperature, rows):
    return sc.where(rows > 0, nn.softmax(q @ k.mT * temperature), 0) @ v


ATTENTION = {
    "heads": (in_heads, (2, 37, 3, 13), (2, 141, 3, 13), (2, 141, 3, 21), (2, 141)),
    "one query": (in_heads, (2, 1, 3, 13), (2, 801, 3, 13), (2, 801, 3, 21), (2, 801)),
    "matrices": (plain, (35, 15), (19, 15), (19, 5)),
    "five axes": (plain, (2, 2, 3, 9, 4), (2, 2, 1, 7, 4), (2, 1, 7, 5)),
    "shared keys": (clearing, (3, 4, 6), (9, 6), (3, 9, 7), (2, 1, 1, 9)),
    "groups": (in_groups, (2, 6, 7, 10), (2, 2, 33, 10), (2, 2, 33, 5), (6, 7, 33)),
    "repeated heads": (repeated, (2, 6, 7, 10), (2, 2, 33, 10), (2, 2, 33, 5)),
    "rows that are all filled": (filled, (3, 23, 9), (3, 9, 3), (3, 11, 3), (23, 3)),
    "a bias after the fill": (filled_then_biased, (2, 23, 9), (2, 4, 9), (2, 4, 5), (23, 4), (2, 1, 4)),
    "causal": (causal, (2, 301, 8), (2, 304, 8), (304, 8)),
    "causal by a bias": (causal_by_bias, (301, 8), (301, 8), (301, 8)),
    "temperature": (tempered, (3, 9, 4), (3, 7, 4), (3, 7, 5), (3, 1, 1), (9, 1)),
}


def layer_norm(x, weight):
    centred = x - sc.mean(x, axis=-1, keepdims=True)
    return centred / sc.sqrt(sc.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * weight


NORMS = {
    "layer": (layer_norm, (3, 5, 7), (7,)),
    "rms": (lambda x: x * sc.rsqrt(sc.mean(x * x, axis=(0, 2), keepdims=True) + 0.1), (3, 5, 7)),
    "rms by a reciprocal": (lambda x: (1 / sc.sqrt(1e-6 + sc.mean(x * x, axis=1, keepdims=True))) * x, (3, 5)),
}
CASES = ATTENTION | NORMS


def arrays_of(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def on(device, arrays):
    return [sc.asarray(x, device=device) for x in arrays]


def nodes_of(function, *shapes):
    return sc.trace(function, *on("cpu", arrays_of(*shapes))).graph.nodes


def names_in(function, *shapes):
    return {node.primitive.name for node in nodes_of(function, *shapes)}


def with_gradients(function, arrays):
    result, pull_back = sc.vjp(function, *arrays)
    return result, pull_back(sc.asarray(arrays_of(result.shape)[0], device=result.device))


@pytest.mark.parametrize("name", CASES)
def test_the_pattern_is_found(name):
    names = names_in(*CASES[name])
    assert ("attention" if name in ATTENTION else "standardize") in names
    assert names.isdisjoint({"matmul", "softmax", "reduce_sum"})


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_stay(name, device):
    function, arrays = CASES[name][0], arrays_of(*CASES[name][1:])
    assert_close(
        with_gradients(sc.jit(function), on(device, arrays)), with_gradients(function, on("reference", arrays))
    )


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_inside_the_trace_is_lifted_too(name):
    function, *shapes = CASES[name]
    arrays = arrays_of(*shapes)

    def differentiated(*arrays):
        return with_gradients(function, arrays)

    assert names_in(differentiated, *shapes).isdisjoint({"matmul", "softmax", "sqrt"})
    assert_close(sc.jit(differentiated)(*on("reference", arrays)), differentiated(*on("reference", arrays)))


@pytest.mark.parametrize(
    "loss",
    [
        lambda q, k: sc.sum((weights := nn.softmax(q @ k.mT)) @ k) + sc.sum(weights**2),
        lambda q, k: sc.sum(nn.softmax(sc.stop_gradient(q) @ k.mT) @ k),
        lambda q, k: sc.sum(sc.grad(lambda q: sc.sum(plain(q, k, k) ** 2))(q) ** 2),
        lambda q, k: sc.sum(sc.vmap(lambda q: plain(q, k, k))(sc.stack([q, 2 * q])) ** 2),
        lambda q, k: sc.sum(sc.grad(lambda q: sc.sum(layer_norm(q, k[0]) ** 3))(q) ** 2),
    ],
)
def test_other_readers_and_other_transforms_inside_the_trace_keep_their_gradients(loss):
    gradients, arrays = sc.grad(loss, argnums=(0, 1)), on("reference", arrays_of((9, 4), (7, 4)))
    assert_close(sc.jit(gradients)(*arrays), gradients(*arrays))


@pytest.mark.parametrize("name", ["heads", "one query", "groups", "causal", "layer"])
def test_the_bits_do_not_depend_on_dynamic_dimensions(name):
    function, arrays = CASES[name][0], on("cpu", arrays_of(*CASES[name][1:]))
    dynamic = Jitted(function, dynamic_dims=lambda shapes: [["n"] * len(shape) for shape in shapes])
    assert np.asarray(dynamic(*arrays)).tobytes() == np.asarray(sc.jit(function)(*arrays)).tobytes()


@pytest.mark.parametrize("name", ["causal", "causal by a bias", "repeated heads"])
def test_neither_a_causal_mask_nor_repeated_heads_are_stored(name):
    function, *shapes = CASES[name]
    (node,) = (node for node in nodes_of(function, *shapes) if node.primitive.name == "attention")
    assert "mask" not in node.params["options"].given and "bias" not in node.params["options"].given
    assert node.inputs[1].size == np.prod(shapes[1])


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k: ((weights := nn.softmax(q @ k.mT)) @ k, weights),
        lambda q, k: nn.softmax(q @ k.mT, 0) @ k,
        lambda q, k: sc.where(q[:, :1] > 0, nn.softmax(q @ k.mT), 1) @ k,
        lambda q, k: sc.where(k[:, 0] > 0, nn.softmax(q @ k.mT), 0) @ k,
        lambda q, k: nn.softmax(q @ k.mT * k[:, 0]) @ k,
        lambda q, k: nn.softmax(sc.tanh(q @ k.mT + k[:, 0])) @ k,
        lambda q, k: nn.softmax(1 - q @ k.mT) @ k,
        lambda q, k: nn.softmax(sc.stop_gradient(q @ k.mT)) @ k,
        lambda q, k: q / sc.sqrt(sc.sum(q * q, axis=1, keepdims=True) / 3 + 1e-5),
        lambda q, k: q / sc.sqrt(sc.mean(q * q, axis=1, keepdims=True) - 1e-5),
    ],
)
def test_what_the_composites_cannot_say_is_left_alone(function):
    assert names_in(function, (9, 4), (7, 4)).isdisjoint({"attention", "standardize"})


def test_a_loop_body_is_lifted():
    def scanned(q, k):
        return sc.scan(lambda q, _: (plain(q, k, k), None), q, None, length=2)[0]

    assert "attention" in str(sc.trace(scanned, *on("cpu", arrays_of((9, 4), (7, 4)))))


def test_only_a_users_kernel_or_rule_for_an_op_of_the_pattern_keeps_it_apart():
    with sc.extend.kernel("tan", np.tan, device="cpu", replace=True):
        assert "attention" in names_in(*CASES["matrices"])
    with sc.extend.kernel("matmul", np.matmul, device="cpu", replace=True):
        assert "attention" not in names_in(*CASES["matrices"])


@pytest.mark.parametrize("queries", [5, 21])
@pytest.mark.parametrize("function", [clearing, lambda q, k, v, bias: nn.softmax(q @ k.mT + bias) @ v])
def test_a_row_that_is_all_masked_gives_what_it_gave(function, queries, device):
    arrays = arrays_of((2, queries, 6), (2, 30, 6), (2, 30, 7), (2, queries, 30))
    arrays[3][:, 0], arrays[3][:, 1], arrays[0][0, 2] = -np.inf, LOWEST, np.nan
    assert_close(sc.jit(function)(*on(device, arrays)), function(*on("reference", arrays)))
