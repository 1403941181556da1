import copy
import math
import numbers
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from secant.transforms.jit import Jitted
from secant.transforms.recording import want_numbers


def test_repeated_flat_calls_notice_all_that_changes():
    outside = sc.asarray([1.0, 2.0])
    f = sc.jit(lambda x, y: x * outside + y + (x is y) * 100 + (x is outside) * 1000)
    a, b = sc.ones(2), sc.zeros(2)
    assert [f(a, b).tolist() for _ in range(3)] == [[1, 2]] * 3
    assert f(a, a).tolist() == [102, 103]
    assert f(outside, b).tolist() == [1001, 1004]
    assert f(np.arange(4, dtype=np.float32)[::2], b).tolist() == [0, 4]
    assert f(np.ones(2), b).dtype == sc.float64
    outside[0] = 5
    assert f(a, b).tolist() == [5, 2]
    same, array = sc.jit(lambda x: x), np.ones(2)
    result = [same(array) for _ in range(3)][-1]
    array[0] = 7
    assert result.tolist() == [1, 1]


def test_new_values_compile_nothing_and_numbers_are_inputs():
    f = sc.jit(lambda x, scale, shift: x * scale + shift)
    for scale, shift in [(2.0, 1), (0.5, -7)]:
        assert f(sc.asarray([1.0, 2.0]), scale, shift=shift).tolist() == [scale + shift, 2 * scale + shift]
    assert f.trace_count == 1


def test_a_number_is_rounded_once_to_the_dtype_that_it_meets():
    f = sc.jit(lambda x, a, b: x + (a * 3 - b) / 7)
    assert f(np.zeros(1), 0.1, 2).item() == (0.1 * 3 - 2) / 7
    assert f(np.zeros(1, np.float16), 0.1, 2).dtype == sc.float16
    assert sc.jit(lambda a: a * 2)(0.5).dtype == sc.float32


def test_a_number_that_does_not_fit_raises_in_compiled_code():
    f = sc.jit(lambda x, n: x + n)
    assert f(np.int8([1]), 100).tolist() == [101]
    with pytest.raises(sc.IntegerOverflowError, match="300 does not fit int8"):
        f(np.int8([1]), 300)


def test_a_size_that_varies_becomes_free():
    f = sc.jit(lambda x: x.sum(axis=0) / x.shape[0])
    for n in range(2, 12):
        assert f(np.full((n, 3), 5.0)).tolist() == [5.0] * 3
    assert f.trace_count == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x),
        lambda x: x + 1 if x.shape[0] % 2 else x - 1,
        lambda x: sum(x[i] * i for i in range(x.shape[0])),
        lambda x: x / math.sqrt(x.shape[0]) + np.sqrt(x.shape[0]),
        lambda x: x * {4: 10, 6: 20}.get(x.shape[0], 1),
        lambda x: x + np.arange(x.shape[0]),
        lambda x: x[: x.shape[0] // 2] + x[-(x.shape[0] // 2) :][:1],
        lambda x: x[2:] * 2 + x[2:].sum(),
    ],
)
def test_python_that_reads_a_size_stays_right(function):
    jitted = sc.jit(function)
    for n in (3, 5, 4, 7, 6, 2, 3, 8):
        x = sc.asarray(np.arange(n, dtype=np.float64))
        np.testing.assert_allclose(jitted(x), function(x), rtol=1e-12)


def test_a_returned_size_is_a_plain_int():
    f = sc.jit(lambda x: (x.shape[0] * 2, "text", None))
    assert [f(np.zeros(n)) for n in (2, 3, 4)] == [(4, "text", None), (6, "text", None), (8, "text", None)]
    assert type(f(np.zeros(5))[0]) is int


def test_an_outside_tensor_is_read_afresh():
    weight = sc.asarray(np.eye(40, dtype=np.float32))
    f = sc.jit(lambda x: x @ (weight * 2))
    x = np.ones((20, 40), np.float32)
    assert f(x).max().item() == 2
    weight[...] = 1
    assert f(x).min().item() == 80
    assert f.trace_count == 1


def test_memory_shared_with_numpy_is_read_afresh():
    array = np.eye(40, dtype=np.float32)
    weight = sc.asarray(array, copy=False)
    f = sc.jit(lambda x: x @ (weight * 2))
    f(array)
    array[:] = 1
    assert f(array).min().item() == 80


def test_writes_reach_outside_tensors_and_arguments():
    total, x = sc.zeros(2), sc.ones(2)

    @sc.jit
    def step(x):
        total[...] = total + x
        x *= 2
        return total

    first = step(x)
    step(x)
    assert (first.tolist(), total.tolist(), x.tolist()) == ([1, 1], [3, 3], [4, 4])


def test_a_tensor_that_is_reached_by_two_names_is_one():
    outside = sc.ones(2)

    def function(a, b):
        a += 1
        return b + outside

    jitted, other = sc.jit(function), sc.ones(2)
    assert jitted(sc.ones(2), sc.ones(2)).tolist() == [2, 2]
    assert jitted(other, other).tolist() == [3, 3]
    assert jitted(outside, sc.ones(2)).tolist() == [3, 3]
    assert outside.tolist() == [2, 2]


def test_nothing_is_written_if_a_check_fails():
    count, table = sc.zeros(()), sc.arange(3.0)

    @sc.jit
    def step(index):
        count[...] = count + 1
        table[index]  # its result is unused, and its check still runs

    step(2)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        step(3)
    assert count.item() == 1


def test_a_result_does_not_alias_a_numpy_argument():
    array, kept = np.ones(3), sc.zeros(3, dtype=sc.float64)

    def function(x):
        kept[...] = x
        return x, x.reshape(3, 1)

    results = sc.jit(function)(array)
    array[:] = 5
    assert [result.sum().item() for result in (*results, kept)] == [3, 3, 3]


def test_static_arguments_select_a_program():
    f = sc.jit(lambda x, n, flag=False: sc.tile(x, (n,)) * (2 if flag else 1), static_argnums=1)
    assert f(np.ones(1), 2).tolist() == f(np.ones(1), n=2).tolist() == [1, 1]
    assert f(np.ones(1), 3, flag=True).tolist() == [2, 2, 2]


def test_a_function_inside_another_is_compiled_with_it():
    inner = sc.jit(sc.exp)
    assert sc.jit(lambda x: inner(x) + 1)(0.0).item() == 2
    assert inner.trace_count == 0


def test_a_jitted_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(sc.jit(sc.sqrt)))(4.0).item() == 2


def test_a_chain_of_20000_ops_runs():
    def function(x):
        for i in range(10_000):
            x = x.T + 1 if i % 100 == 0 else x * 1.0 + 1
        return x

    assert sc.jit(function)(np.zeros((2, 3))).tolist() == [[10_000] * 3] * 2


@pytest.mark.parametrize(
    ("function", "advice"), [(lambda x: x if x.sum() > 0 else -x, "sc.where"), (np.asarray, "return the value")]
)
def test_reading_a_traced_value_says_what_to_write(function, advice):
    with pytest.raises(sc.TraceError, match=advice):
        sc.jit(function)(np.ones(2))
    assert (sc.ones(2) + 1).tolist() == [2, 2]  # the failed trace has left nothing behind


@pytest.mark.parametrize("transform", [sc.jit, sc.grad])
@pytest.mark.parametrize("use", [lambda x: x + x, sc.tan, float, sc.jit(sc.tan), lambda x: sc.jit(lambda: x + 1)()])
def test_a_traced_value_that_is_kept_is_an_error(transform, use):
    kept = []
    transform(lambda x: kept.append(x * 2) or x + x)(sc.asarray(1.0))
    with pytest.raises(sc.TraceError, match="after its transform"):
        use(kept[0])


def test_an_unhashable_argument_is_named():
    with pytest.raises(sc.DTypeError, match="set is neither a tensor nor hashable"):
        sc.jit(lambda options: 1)({1, 2})


@pytest.mark.parametrize(
    "transform", [sc.jit, sc.vmap, sc.grad, lambda f: lambda x: sc.scan(lambda _, r: (0, f(r)), 0, x)]
)
def test_writing_to_a_view_raises_inside_a_transform_too(transform):
    def write(rows):
        rows[0] = 5
        return rows.sum()

    x, function = sc.zeros((2, 2, 2)), transform(write)
    if transform is sc.jit:
        function(x[0].copy())
    with pytest.raises(sc.ArgumentError, match="cut from another"):
        function(x[0])


def test_an_inner_jit_converts_its_arguments_and_gives_new_tensors():
    def outer(x):
        y = sc.jit(lambda x: x)(x)
        y += sc.jit(lambda z: z.exp())(np.float32([0]))
        return x, y

    assert [result.item() for result in sc.jit(outer)(sc.ones(1))] == [1, 2]


def test_arithmetic_on_int_arguments_is_pythons_or_raises():
    assert sc.jit(lambda x, n: x * ((n > 0) - (n < 0)) * 10**n)(sc.asarray(1.0), 2).item() == 100
    assert [x.item() for x in sc.jit(lambda n: (1 << n, -n << 3, 0 << 100 * n))(62)] == [2**62, -496, 0]
    shifts = [(lambda n: 1 << n, 63), (lambda n: n << 40, 2**30)]
    for function, n in [(lambda n: 2**-n, 2), (lambda n: 10**n, 20), (lambda n: n * n, 2**40), *shifts]:
        with pytest.raises(sc.IntegerOverflowError, match=r"2\.0 \*\* -n"):
            sc.jit(function)(n)


@pytest.mark.parametrize("divided", [lambda n: 7 // n, lambda n: -7 % n, lambda n: (n - 9) // n])
def test_int_arguments_divide_as_pythons_do(divided):
    assert [sc.jit(divided)(n).item() for n in (2, -3)] == [divided(2), divided(-3)]
    with pytest.raises(sc.ArgumentError, match="divided by zero"):
        sc.jit(divided)(0)
    assert sc.jit(lambda n: sc.cond(n == 0, lambda: -1, lambda: divided(n)))(0).item() == -1


def test_a_constant_zero_may_divide_in_code_that_never_runs():
    guarded = sc.jit(lambda n, k: sc.cond(k != 0, lambda: n % k, lambda: -1), static_argnums=1)
    assert guarded(5, 0).item() == -1
    assert sc.scan(lambda i, y: ((i + 1) % 0, y), 0, sc.ones(0))[0].item() == 0
    with pytest.raises(sc.ArgumentError, match="divided by zero"):
        sc.jit(lambda n: n // 0)(0)


def test_a_copy_under_a_transform_is_traced_and_apart():
    def f(x):
        y = copy.copy(x)
        y[0] = 0
        return (x * y).sum()

    assert sc.grad(f)(sc.ones(2)).tolist() == sc.jit(sc.grad(f))(sc.ones(2)).tolist() == [0, 2]


class Settings:
    pass


def test_a_plain_objects_attributes_are_not_baked_in():
    settings, f = Settings(), sc.jit(lambda settings: settings.weight * settings.scale)
    for weight, scale in [(1.0, 2), (5.0, 2), (5.0, 3)]:
        settings.weight, settings.scale = sc.asarray(weight), scale
        assert f(settings).item() == weight * scale


def test_a_result_that_hides_tensors_is_an_error():
    with pytest.raises(sc.DTypeError, match="NamedTuple"):
        sc.jit(lambda x: types.SimpleNamespace(y=x * 2))(1.0)


def test_text_and_division_by_zero_with_a_dynamic_dim():
    f = sc.jit(lambda x: (f"{x.shape[0]:02d}", str(x.shape[0])))
    assert [f(np.zeros(n)) for n in (2, 3, 4)] == [("02", "2"), ("03", "3"), ("04", "4")]
    g = sc.jit(lambda x: sc.asarray(x.shape[0]) // 0)
    assert [g(np.zeros(n)).item() for n in (2, 3)] == [0, 0]


def test_constants_have_the_same_bits_whether_or_not_their_size_is_free():
    fixed, free = (sc.jit(lambda x: x * sc.sin(sc.arange(x.shape[0]) * 0.37)) for _ in range(2))
    free(sc.ones(5)), free(sc.ones(6))
    assert fixed(sc.ones(200)).tolist() == free(sc.ones(200)).tolist()


def test_a_traced_function_may_wait_for_a_thread_that_compiles():
    with ThreadPoolExecutor(1) as pool:
        f = sc.jit(lambda x: x + pool.submit(lambda: sc.ones(3737).sum().item()).result(timeout=60))
        assert f(1.0).item() == 3738


def test_a_change_to_an_arguments_dict_is_refused():
    with pytest.raises(sc.TraceError, match="change a copy"):
        sc.jit(lambda state: state.update(w=state["w"] + 1))({"w": sc.ones(1)})


def test_an_argument_that_is_also_a_modules_weight():
    module = sc.nn.Module()
    module.w = sc.nn.Parameter(2.0)
    assert sc.jit(lambda p: sc.grad(lambda module: module.w * p)(module))(module.w)["w"].item() == 4


def test_an_inverted_or_rounded_number_stays_a_number():
    result = sc.jit(lambda n, x: x * ~n + round(n / 3))(2, np.int8([1]))
    assert (result.dtype, result.item()) == (sc.int8, -2)


def test_a_jitted_convolution_can_be_transformed_after_its_channels_have_varied():
    plain = sc.jit(sc.nn.conv1d)
    depthwise = sc.jit(lambda x, w: sc.square(sc.nn.conv1d(x, w, groups=x.shape[1])).sum())
    for c in (3, 4, 5):
        assert (sc.vmap(plain)(sc.ones((2, 1, c, 6)), sc.ones((2, 5, c, 3))) == 3 * c).all()
        second = sc.grad(lambda w, x: sc.grad(depthwise, 1)(x, w).sum())(sc.ones((c, 1, 3)), sc.ones((1, c, 6)))
        assert (second == 24).all()


def test_a_whole_sum_has_the_same_bits_whether_or_not_its_size_is_free():
    fixed, free = (sc.jit(lambda x: x.T.sum()) for _ in range(2))
    free(np.ones((3, 4))), free(np.ones((5, 6)))
    for x in np.random.default_rng(0).standard_normal((8, 100, 150)):
        assert fixed(x).item() == free(x).item()


def test_a_dynamic_dim_that_comes_out_as_one_still_broadcasts():
    def function(x):
        pooled = sc.nn.avg_pool1d(sc.nn.conv1d(x, sc.ones((2, 2, 3)), stride=4), 2)
        return pooled.mean(axis=2, keepdims=True) * x + pooled

    free = Jitted(function, dynamic_dims=lambda _: [[None, None, "n"]])
    for n in (7, 9, 14):
        x = sc.arange(2.0 * n).reshape(1, 2, n)
        np.testing.assert_allclose(free(x), function(x), rtol=1e-6)
    assert free.trace_count == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sc.jit(lambda x: x, static_argnames=3), "jit: static_argnames must be a name"),
        (lambda: sc.jit(lambda x, mode: x, static_argnames="mod"), r"has 'mod', but the function takes \(x, mode\)"),
        (lambda: sc.trace(3, 1.0), "trace: fun must be a function"),
        (lambda: sc.custom_jvp(3), "custom_jvp: fun must be a function"),
        (lambda: sc.custom_jvp(sc.add, nondiff_argnums=(-1,)), "custom_jvp of add: nondiff_argnums"),
        (lambda: sc.custom_jvp(sc.sin).defjvp(None), "custom_jvp of sin: jvp must be a function"),
        (lambda: sc.custom_vjp(sc.sin).defvjp(sc.sin, None), "custom_vjp of sin: bwd must be a function"),
    ],
)
def test_a_bad_setting_of_a_transform_is_named(make, message):
    with pytest.raises(sc.SecantError, match=message):
        make()


def test_static_arguments_of_functions_that_do_not_list_them():
    assert sc.jit(max, static_argnums=(0, 1))(1, 2) == 2
    assert sc.jit(lambda **options: sc.ones(options["n"]), static_argnames="n")(n=2).shape == (2,)


def test_a_write_reaches_an_argument_whose_value_selects_the_program(device):
    def ones(n):
        want_numbers(n.value)  # as a model does with an input that decides a shape
        return sc.ones(n, device=device)

    def step(n, again):
        result = ones(n)
        again += 1
        return result, ones(n)

    n, jitted = sc.asarray([2], device=device), sc.jit(step)
    assert [[x.size for x in jitted(n, n)] for _ in range(3)] == [[2, 3], [3, 4], [4, 5]]
    assert n.tolist() == [5]
    jitted = sc.jit(ones)
    assert [jitted(sc.asarray([size], device=device)).size for size in (2, 3, 2)] == [2, 3, 2]


@pytest.mark.parametrize("kind", [int, numbers.Integral, numbers.Real, float, bool, (float, int), np.integer])
def test_a_dynamic_size_and_a_number_argument_are_instances_of_what_they_stand_for(kind):
    def function(x, count, rate):
        return [isinstance(number, kind) for number in (x.shape[0], x.shape[0] // 2, count, count + 1, rate, rate > 0)]

    jitted = sc.jit(function)
    for n in (3, 4, 5):
        assert jitted(sc.ones(n), n, 0.5) == function(sc.ones(n), n, 0.5)
    assert jitted.trace_count == 2
