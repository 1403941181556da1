"""A compiled function gives what the plain one gives, whatever Python state it reads and writes."""

import argparse
import array
import collections
import contextvars
import dataclasses
import functools
import itertools
import os
import random
import threading
import types
import weakref

import numpy as np
import pytest

import secant as sc
from secant import nn

SCALE = 2.0
X = np.array([1.0, 2.0], np.float32)


def agree(make, steps=5):
    """`make` gives a function and one that changes its state. Returns the jitted function."""
    (plain, change_plain), (function, change) = make(), make()
    jitted = sc.jit(function)
    for step in range(steps):
        for _ in range(2):
            np.testing.assert_allclose(jitted(sc.asarray(X)), plain(sc.asarray(X)), rtol=1e-6)
        change_plain(step)
        change(step)
    return jitted


@dataclasses.dataclass
class Config:
    scale: float = 2.0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 2.0


class WithProperty:
    def __init__(self, scale):
        self._scale = scale

    @property
    def scale(self):
        return self._scale

    @scale.setter
    def scale(self, value):
        self._scale = value


HOLDERS = [Config, Slotted, WithProperty, types.SimpleNamespace, argparse.Namespace]
NEW_VALUES = [lambda n: n + 3, lambda n: n / 7, lambda n: np.float32(n), lambda n: X + n, lambda n: sc.asarray(X * n)]


@pytest.mark.parametrize("new", NEW_VALUES)
@pytest.mark.parametrize("holder", HOLDERS)
def test_an_attribute_of_a_modules_config_is_read_afresh(holder, new):
    class Scaled(nn.Module):
        def forward(self, x):
            return x * self.config.scale

    def make():
        model = Scaled()
        model.config = holder(scale=new(9))
        return model, lambda n: setattr(model.config, "scale", new(n))

    agree(make)


class Scaler:
    factor = 1.0

    def __init__(self):
        self.steps = 0

    def scaled(self, x):
        return self.inner(x) + 1

    def inner(self, x):
        return x * self.factor

    __call__ = scaled


@pytest.mark.parametrize("entry", [lambda s: s.scaled, lambda s: s, lambda s: functools.partial(Scaler.scaled, s)])
def test_self_of_a_method_is_read_afresh(entry):
    def make():
        scaler = Scaler()
        return entry(scaler), lambda n: setattr(scaler, "factor", n + 2)

    agree(make)


def test_an_attribute_that_the_function_never_names_costs_no_trace():
    scaler = Scaler()
    jitted = sc.jit(lambda x: getattr(sc.nn, "re" + str.lower("LU"))(scaler.scaled(x)))
    for scaler.steps in range(4):
        jitted(X)
    assert jitted.trace_count == 1


def test_an_attribute_with_a_computed_name_is_read_afresh():
    def make():
        config, name = Config(), "".join(["sc", "ale"])
        return lambda x: x * getattr(config, name), lambda n: vars(config).update({name: n})

    agree(make)


def test_a_global_of_a_function_that_is_called_is_read_afresh(monkeypatch):
    def inner(x):
        return x * SCALE

    jitted = sc.jit(lambda x: inner(x))
    for scale in (2.0, 3.0, 4.0, 5.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert jitted(X).tolist() == (X * scale).tolist()
    assert jitted.trace_reasons == ["It was the first call.", "SCALE has changed."]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, rate: x * rate,
        lambda x, rate: x * (1 - rate) ** 2,
        lambda x, rate: x * 2 if rate > 0.25 else x,
        lambda x, rate: x * np.exp(rate),
        lambda x, rate: x * round(rate * 10),
        lambda x, rate: x * (X * rate),
        lambda x, rate: x * len(str(rate)),
        lambda x, rate: sc.scan(lambda total, item: (total + item * rate, None), 0.0, x)[0],
    ],
)
def test_a_float_that_keeps_changing_is_right_however_it_is_used(use):
    def make():
        state = {"rate": 0.0}
        return lambda x: use(x, state["rate"]), lambda n: state.update(rate=(n + 1) / 8)

    agree(make)


def test_a_float_that_keeps_changing_becomes_an_input():
    rate = 0.0
    jitted = sc.jit(lambda x: x * rate)
    for step in range(20):
        rate = step / 4
        assert jitted(X).tolist() == (X * rate).tolist()
    assert jitted.trace_count == 2
    assert type(rate) is float


@pytest.mark.parametrize(
    "use",
    [
        lambda x, a: x * a,
        lambda x, a: a * x,
        lambda x, a: x * (a + 1),
        lambda x, a: x * a[1],
        lambda x, a: x * a[::-1],
        lambda x, a: x * np.tanh(a).mean(),
        lambda x, a: x * sc.asarray(a),
        lambda x, a: x[a > 1].sum(),
        lambda x, a: x * sc.stack([a, a]),
        lambda x, a: x * 2 if isinstance(a, np.ndarray) and a.max() > 2 else x,
    ],
)
def test_an_array_that_is_changed_in_place_is_read_afresh(use):
    def make():
        array = np.array([0.0, 1.0], np.float32)
        return lambda x: use(x, array), lambda n: np.add(array, 0.75, out=array)

    agree(make)


def test_an_array_that_only_reaches_ops_costs_no_trace():
    array = X.copy()
    jitted = sc.jit(lambda x: x * array)
    for _ in range(3):
        array += 1
        assert jitted(X).tolist() == (X * array).tolist()
    assert jitted.trace_count == 1
    assert type(array) is np.ndarray


def test_an_outside_mask_of_bools_may_select():
    def make():
        mask = np.array([True, False])
        return lambda x: x[mask], lambda n: mask.put(n % 2, not mask[n % 2])

    agree(make)


def test_a_loop_over_an_outside_iterator_advances_it_on_every_call():
    def make():
        factors = iter(range(100))
        return lambda x: sum(item * factor for item, factor in zip(x, factors)), lambda n: None

    agree(make, steps=2)


def test_a_list_that_grows_is_read_afresh():
    def make():
        factors = [1.0]
        return lambda x: sum(x * factor for factor in factors), factors.append

    agree(make)


class Counting(nn.Module):
    def __init__(self):
        self.total, self.layer = sc.asarray(0.0), nn.Linear(2, 1)

    def forward(self, x):
        self.total = self.total + 1
        return self.layer(x)


def test_a_tensor_that_is_rebound_is_so_on_every_call():
    model, totals = Counting(), []
    jitted = sc.jit(model)
    for _ in range(5):
        jitted(X)
        totals.append(model.total)
    assert [float(total) for total in totals] == [1, 2, 3, 4, 5]
    assert jitted.trace_count == 1


def test_fit_rebinds_a_tensor_in_every_step():
    model = Counting()
    data = sc.data.Dataset(np.ones((6, 2), np.float32))
    sc.fit(model, data, loss=lambda m, x: m(x).sum(), optimizer=sc.optim.SGD(model, 0.1), batch_size=2, progress=False)
    assert float(model.total) == 3


def test_python_state_that_the_function_reads_and_sets_advances_on_every_call():
    def make():
        state = {"calls": 0}

        def function(x):
            state["calls"] = state["calls"] + 1
            return x * state["calls"]

        return function, lambda n: None

    agree(make, steps=3)


def test_a_side_effect_that_the_function_does_not_read_happens_once():
    log = []
    jitted = sc.jit(lambda x: log.append("traced") or x + 1)
    for _ in range(3):
        jitted(X)
    assert log == ["traced"]


def test_fit_sees_what_after_epoch_changes():
    def losses(**options):
        weight = 1.0

        def double(*_):
            nonlocal weight
            weight *= 2

        model = nn.Linear(2, 1, bias=False)
        model.weight[...] = 1
        optimizer, data = sc.optim.SGD(model, 0.0), np.ones((2, 2), np.float32)
        settings = {"optimizer": optimizer, "epochs": 4, "after_epoch": double, "progress": False, **options}
        return sc.fit(model, data, loss=lambda m, x: m(x).mean() * weight, **settings)["loss"]

    assert list(losses()) == list(losses(jit=False)) == [2, 4, 8, 16]


DRAWS = {
    "random": lambda: random.random,
    "numpy": lambda: lambda: np.random.rand(),
    "generator": lambda: np.random.default_rng(0).normal,
    "own": lambda: random.Random(0).random,
}
TRACES = {
    "jit": lambda draw: sc.jit(lambda x: x * draw())(X),
    "scan": lambda draw: sc.scan(lambda total, x: (total + draw(), None), 0.0, X),
    "while_loop": lambda draw: sc.while_loop(lambda x: x < 3, lambda x: x + 1 + draw(), 0.0),
}


@pytest.mark.parametrize("source", DRAWS)
@pytest.mark.parametrize("transform", TRACES)
def test_a_trace_that_draws_from_python_or_numpy_is_an_error(transform, source):
    with pytest.raises(sc.TraceError, match=rf"{transform}: the function draws from .*sc\.random"):
        TRACES[transform](DRAWS[source]())


def test_a_generator_that_the_function_seeds_itself_is_a_constant():
    def function(x):
        return x * np.random.default_rng(0).normal()

    assert sc.jit(function)(X).tolist() == function(sc.asarray(X)).tolist()


def test_another_thread_sees_the_arrays_numbers_during_a_trace():
    array, seen = X.copy(), []

    def look():
        seen.append((np.asarray(array).tolist(), (sc.ones(2) * array).tolist()))

    def function(x):
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return x * array

    sc.jit(function)(X)
    assert seen == [([1, 2], [1, 2])]


def test_an_error_leaves_the_state_as_it_was():
    model = Counting()
    with pytest.raises(sc.ShapeError):
        sc.jit(model)(np.ones(5, np.float32))
    assert float(model.total) == 0


def test_an_inherited_attribute_may_be_shadowed_later():
    def make():
        class Base:
            scale = 1

            def shift(self):
                return 0

        class Derived(Base):
            pass

        subject = Derived()

        def change(step):
            setattr(subject, "shift", lambda: step) if step % 2 else setattr(Derived, "scale", step + 2)

        return lambda x: x * subject.scale + subject.shift(), change

    agree(make)


@pytest.mark.parametrize("start", [itertools.count, lambda: iter(range(99)), lambda: (i * i for i in range(99))])
def test_each_call_takes_the_next_item_of_an_iterator(start):
    def make():
        items = start()
        return lambda x: x * next(items), lambda step: None

    assert "items" in agree(make, steps=2).trace_reasons[-1]


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda config: types.MappingProxyType(vars(config)), lambda held: held["scale"]),
        (lambda config: vars(config).values(), sum),
        (lambda config: collections.UserList([config]), lambda held: held[0].scale),
        (lambda config: np.array([config]), lambda held: held[0].scale),
        (lambda config: {config: 0}, lambda held: sum(key.scale for key in held)),
        (weakref.ref, lambda held: held().scale),
    ],
)
def test_state_is_found_behind_built_in_holders(hold, read):
    class Settings:
        def __init__(self):
            self.scale = 7

    def make():
        config = Settings()
        held = hold(config)
        return lambda x: x * read(held), lambda step: setattr(config, "scale", step)

    agree(make, steps=2)


def test_state_outside_ordinary_namespaces_is_guarded(monkeypatch):
    variable, local, numbers = contextvars.ContextVar("scale", default=1), threading.local(), array.array("i", [1])
    local.scale = 1.0

    def plain(x):
        return x * variable.get() * local.scale * numbers[0] * int(os.getenv("TEST_SCALE", "1")) * globals()["SCALE"]

    jitted = sc.jit(plain)
    for change in (
        lambda: None,
        lambda: variable.set(2),
        lambda: setattr(local, "scale", 3.0),
        lambda: setattr(local, "scale", 4.0),
        lambda: numbers.__setitem__(0, 5),
        lambda: monkeypatch.setenv("TEST_SCALE", "7"),
        lambda: monkeypatch.setitem(globals(), "SCALE", 11.0),
    ):
        change()
        np.testing.assert_array_equal(jitted(X), plain(X))


def test_only_the_picked_elements_of_an_array_are_guarded():
    table = np.ones((4, 4), np.float32)
    jitted = sc.jit(lambda x: x * table[0, 0] + table[[1, 2], 0])
    jitted(X)
    table[3] = 9
    jitted(X)
    assert jitted.trace_count == 1
    for row in (0, 2):
        table[row] = 5
        np.testing.assert_array_equal(jitted(X), X * table[0, 0] + table[[1, 2], 0])
