"""The attention composite keeps its contract on every device and under every transform."""

import numpy as np
import pytest

import secant as sc
from secant.nn.attention import attend, attention_weights, weighted_values
from tests.composites.attention_cases import (
    CASES,
    SMALL,
    Case,
    assert_close,
    cotangents_of,
    function_of,
    oracle,
    results_of,
    tensors_of,
    with_gradients,
)


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_match_the_oracle(name, device):
    assert_close(results_of(CASES[name], device, sc.jit), oracle(*CASES[name].arguments()))


def test_eager_results_and_gradients_match_the_oracle(device):
    assert_close(results_of(SMALL, device), oracle(*SMALL.arguments()))


def test_the_weights_give_the_same_output():
    arrays, settings = SMALL.arguments()
    scoring = {
        name: sc.asarray(x) if isinstance(x, list | np.ndarray) else x for name, x in (settings | arrays).items()
    }
    value = sc.nan_to_num(scoring.pop("value"))
    assert_close(weighted_values(attention_weights(**scoring), value), oracle(arrays, settings)[0])


def directions_of(arrays):
    return {name: np.random.default_rng(2).standard_normal(x.shape) for name, x in arrays.items()}


def oracle_moved(arrays, settings, step):
    return oracle({name: arrays[name] + step * x for name, x in directions_of(arrays).items()}, settings)


def test_forward_mode_and_second_derivatives_match_finite_differences():
    arrays, settings = SMALL.arguments(np.float64)
    (high, _, high_grads), (low, _, low_grads) = (oracle_moved(arrays, settings, step) for step in (1e-6, -1e-6))
    curvature = {name: (high_grads[name] - low_grads[name]) / 2e-6 for name in arrays}
    cotangents, directions = [x.astype(float) for x in cotangents_of(arrays)], tensors_of(directions_of(arrays))

    def results(arrays):
        return with_gradients(function_of(settings))(arrays, cotangents)

    def slope(arrays):
        return sum(sc.sum(x * directions[name]) for name, x in results(arrays)[2].items())

    d_output, _, d_grads = sc.jit(lambda arrays: sc.jvp(results, (arrays,), (directions,))[1])(tensors_of(arrays))
    assert_close((d_output, d_grads), ((high - low) / 2e-6, curvature), 1e-7)
    assert_close(sc.jit(sc.grad(slope))(tensors_of(arrays)), curvature, 1e-7)


@pytest.mark.parametrize("mapped", [("query",), ("key", "value"), ("bias", "sinks")])
def test_vmap_gives_each_lane_its_own_results_and_gradients(mapped, device):
    arrays, settings = SMALL.arguments()
    lanes = {name: np.stack([arrays[name], 2 * arrays[name], -arrays[name]]) for name in mapped}
    run, shared = with_gradients(function_of(settings, device)), tensors_of(arrays, device)
    cotangents = [sc.asarray(x, device=device) for x in cotangents_of(arrays)]
    output, lse, grads = sc.jit(sc.vmap(lambda own: run(shared | own, cotangents)))(tensors_of(lanes, device))
    for i in range(3):
        want = oracle(arrays | {name: x[i] for name, x in lanes.items()}, settings)
        assert_close((output[i], lse[i], {name: x[i] for name, x in grads.items()}), want)


def test_gradients_pass_through_scan(device):
    arrays, settings = SMALL.arguments()
    function = function_of(settings, device)

    def scanned(arrays):
        _, results = sc.scan(
            lambda rest, query: (rest, function(rest | {"query": query})), arrays, arrays["query"][None]
        )
        return tuple(x[0] for x in results)

    assert_close(results_of(SMALL, device, lambda _: with_gradients(scanned)), oracle(arrays, settings))


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16])
@pytest.mark.parametrize("name", ["cache", "decoding"])
def test_keys_and_values_of_16_bits_are_widened_exactly(name, dtype, device):
    arrays, settings = CASES[name].arguments()
    arrays |= {name: arrays[name].astype(dtype) for name in ("key", "value")}
    output, lse, grads = oracle(arrays, settings)
    got = sc.jit(with_gradients(function_of(settings, device)))(tensors_of(arrays, device), cotangents_of(arrays))
    assert got[0].dtype == sc.float32 and got[2]["key"].dtype == dtype
    assert_close(got, (output, lse, {"query": grads["query"]}))
    assert_close(got[2]["value"].astype(sc.float32), grads["value"], 2**-8)


def test_a_huge_bias_on_a_whole_row_does_not_spoil_its_gradient(device):
    query, key, value = (sc.ones((1, 1, size, 2), device=device) for size in (9, 4, 4))
    bias = sc.full((4,), np.finfo(np.float32).min, device=device)
    assert_close(
        sc.grad(lambda value: attend(query, key, value, bias=bias).output.sum())(value), np.full((1, 1, 4, 2), 9 / 4)
    )


@pytest.mark.parametrize("axis", [0, 3, 4, 5, 6])
def test_any_size_may_be_zero(axis, device):
    case = Case(tuple(0 if i == axis else 2 for i in range(7)), {"causal": True, "scale": 1.0})
    assert_close(results_of(case, device, sc.jit), oracle(*case.arguments()))


def test_operands_that_do_not_fit_are_refused():
    query, key = sc.ones((2, 4, 5, 3)), sc.ones((2, 3, 7, 3))
    with pytest.raises(sc.ShapeError, match="kv_heads divides heads"):
        attend(query, key, key)
    with pytest.raises(sc.ShapeError, match=r"the kv_lengths \(3, 1, 1, 1\) must broadcast"):
        attend(query, query, query, kv_lengths=sc.asarray([1, 2, 3]))
