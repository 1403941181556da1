"""Custom derivatives. The rules here are wrong on purpose, by a factor of ten, so that it shows when one is skipped."""

import functools

import numpy as np
import pytest

import secant as sc


@sc.custom_jvp
def by_jvp(x, y):
    return sc.sin(x) * y


@by_jvp.defjvp
def _(primals, tangents):
    (x, y), (dx, dy) = primals, tangents
    return by_jvp(x, y), 10 * sc.cos(x) * dx * y + sc.sin(x) * dy / 1


@sc.custom_vjp
def by_vjp(x, y):
    return sc.sin(x) * y


by_vjp.defvjp(
    lambda x, y: (by_vjp(x, y), (x, y)), lambda kept, g: (10 * sc.cos(kept[0]) * g * kept[1], sc.sin(kept[0]) * g)
)

X, Y = np.array([0.3, -1.2, 2.0]), np.array([2.0, 0.5, -1.0])

WRAPPERS = {
    "plain": lambda f: f,
    "jit": sc.jit,
    "vmap": sc.vmap,
    "jit of vmap": lambda f: sc.jit(sc.vmap(f)),
    "vmap of jit": lambda f: sc.vmap(sc.jit(f)),
    "scan": lambda f: lambda x, y: sc.scan(lambda _, pair: (None, f(*pair)), None, (x, y))[1],
    "checkpoint": sc.checkpoint,
}


@pytest.mark.parametrize("outer", [lambda f: f, sc.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("inner", WRAPPERS)
@pytest.mark.parametrize("custom", [by_jvp, by_vjp])
def test_the_rule_is_used_under_every_transform(custom, inner, outer):
    function = WRAPPERS[inner](custom)

    def total(x, y):
        return sc.sum(function(x, y))

    np.testing.assert_allclose(outer(function)(X, Y), np.sin(X) * Y)
    by_x, by_y = outer(sc.grad(total, (0, 1)))(X, Y)
    np.testing.assert_allclose(by_x, 10 * np.cos(X) * Y)
    np.testing.assert_allclose(by_y, np.sin(X))
    np.testing.assert_allclose(outer(sc.jacfwd(total))(X, Y), 10 * np.cos(X) * Y)
    np.testing.assert_allclose(outer(sc.hessian(total))(X, Y), np.diag(-10 * np.sin(X) * Y))


@pytest.mark.parametrize("inner", WRAPPERS)
def test_bwd_need_not_be_linear(inner):
    @sc.custom_vjp
    def clipped(x, limit):
        return x

    clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (sc.clip(g, -abs(limit), abs(limit)), None))
    assert sc.grad(lambda x: sc.sum(WRAPPERS[inner](clipped)(x, Y) * 1.5))(X).tolist() == [1.5, 0.5, 1]


@pytest.mark.parametrize("custom", [by_jvp, by_vjp])
def test_an_argument_that_the_lanes_share(custom):
    by_x, by_y = sc.grad(lambda x, y: sc.sum(sc.vmap(custom, (0, None))(x, y)), (0, 1))(X, np.float64(2))
    np.testing.assert_allclose(by_x, 20 * np.cos(X))
    np.testing.assert_allclose(by_y, np.sin(X).sum())


@pytest.mark.parametrize("wrap", [lambda f: f, sc.jit])
def test_settings_trees_and_outside_tensors(wrap):
    gain = sc.asarray(3.0)

    @functools.partial(sc.custom_vjp, nondiff_argnums=(0,))
    def apply(function, tree, scale=2):
        return {"y": function(tree["x"]) * scale, "n": tree["n"] + 1}

    apply.defvjp(
        lambda function, tree, scale: (apply(function, tree, scale), None),
        lambda function, _, g: ({"x": function(g["y"]) * gain, "n": None}, None),
    )
    slope = sc.grad(wrap(lambda x: apply(sc.negative, {"x": x, "n": sc.asarray(1)})["y"]))
    assert slope(1.0).item() == -3
    gain += 1
    assert slope(1.0).item() == -4


def test_rules_may_use_python_control_flow_outside_jit():
    @sc.custom_vjp
    def function(x):
        return x

    function.defvjp(lambda x: (x, float(x)), lambda seen, g: (g if seen > 0 and g > 0 else -g,))
    assert [sc.grad(function)(x).item() for x in (2.0, -2.0)] == [1, -1]
    assert sc.jit(function)(2.0).item() == 2  # the rule cannot be traced, but nobody asks for it


def with_rule(rule):
    function = sc.custom_jvp(sc.sin)
    function.defjvp(rule)
    return function


def closing_over(y):
    function = sc.custom_jvp(lambda x: x * y)
    function.defjvp(lambda x, dx: (x[0] * y, dx[0]))
    return function(y)


@pytest.mark.parametrize("wrap", [lambda f: f, sc.jit])
@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (sc.custom_jvp(sc.sin), "defjvp"),
        (sc.custom_vjp(sc.sin), "defvjp"),
        (with_rule(lambda x, dx: dx[0]), "pair"),
        (with_rule(lambda x, dx: (sc.sin(*x), sc.ones(2) * dx[0])), r"\(2,\) is not \(\)"),
        (with_rule(lambda x, dx: (sc.sin(*x), sc.sin(*dx))), "must be linear"),
        (with_rule(lambda x, dx: (sc.sin(*x), dx[0] * dx[0])), "must be linear"),
        (closing_over, "as an argument"),
    ],
)
def test_misuse_says_what_to_do(function, advice, wrap):
    with pytest.raises(sc.SecantError, match=advice):
        sc.grad(wrap(function))(sc.asarray(1.0))


def test_a_rule_may_be_jitted():
    function = with_rule(sc.jit(lambda x, dx: (sc.sin(*x), 10 * sc.cos(*x) * dx[0])))
    assert [result.item() for result in sc.value_and_grad(lambda x: function(x) + x)(0.0)] == [0, 11]


def test_a_module_is_refused_rather_than_its_rule_skipped():
    module = sc.nn.Module()
    module.weight = sc.nn.Parameter(2.0)
    with pytest.raises(sc.ArgumentError, match="weights as tensors"):
        sc.grad(sc.custom_vjp(lambda module: module.weight * 3))(module)


def test_bwd_adds_nothing_from_lanes_that_took_another_branch():
    normalised = sc.custom_vjp(lambda x: x)
    normalised.defvjp(lambda x: (x, None), lambda _, g: (g / abs(g),))
    mapped = sc.vmap(lambda x: sc.cond(x > 0, normalised, lambda x: 2 * x, x))
    assert sc.grad(lambda x: mapped(x).sum())(sc.asarray([1.0, -1.0])).tolist() == [1, 2]


@pytest.mark.parametrize(
    "linear",
    [lambda x: sc.nn.avg_pool(x, 2), lambda x: sc.nn.interpolate(x, scale_factor=2, mode="linear")],
    ids=["pool", "resize"],
)
def test_a_rule_may_apply_a_linear_composite_to_its_tangent(linear):
    function = sc.custom_jvp(linear)
    function.defjvp(lambda primals, tangents: (linear(*primals), 10 * linear(*tangents)))
    x = sc.arange(8.0).reshape((1, 2, 4))
    expected = 10 * np.asarray(sc.grad(lambda x: (linear(x) ** 2).sum())(x))
    gradient = sc.grad(lambda x: (function(x) ** 2).sum())
    for way in (gradient, sc.jit(gradient), sc.grad(sc.jit(lambda x: (function(x) ** 2).sum()))):
        np.testing.assert_allclose(way(x), expected, rtol=1e-6)


def test_a_rule_that_applies_an_activation_to_its_tangent_is_refused():
    function = sc.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (primals[0], sc.nn.leaky_relu(*tangents)))
    with pytest.raises(sc.UnsupportedError, match="must be linear"):
        sc.grad(function)(1.0)
