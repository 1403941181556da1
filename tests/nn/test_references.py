"""A Module that only a function refers to is a member of the Module that holds the function."""

import copy
import functools

import numpy as np
import pytest

import secant as sc
from secant import nn

X = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)


class Wrapper:
    def __init__(self, body):
        self.body, self.unused = body, nn.Linear(1, 1)

    def __call__(self, x):
        return self.run(x)

    def run(self, x):
        return self.body(x)


def through_two_functions(body):
    def inner(x):
        return body(x)

    return lambda x: inner(x)


def through_a_path(body):
    parts = {"used": [body, nn.Linear(1, 1)]}
    return lambda x: parts["used"][0](x)


def through_a_global(body):
    return eval("lambda x: body(x)", {"body": body})


def through_a_container(kind):
    def holder(body):
        steps = kind([lambda x: body(x)])
        return lambda x: steps[0](x)

    return holder


HOLDERS = [
    lambda body: lambda x: body(x),
    lambda body: lambda x, layer=body: layer(x),
    lambda body: lambda x: body.forward(x),
    lambda body: body.forward,
    lambda body: functools.partial(body),
    lambda body: Wrapper(body).run,
    Wrapper,
    through_two_functions,
    through_a_path,
    through_a_global,
    through_a_container(list),
    through_a_container(tuple),
    lambda body: functools.partial(lambda x: body(x)),
    lambda body: functools.partial(lambda x, f: f(x), f=lambda x: body(x)),
    lambda body: Wrapper(lambda x: body(x)),
]


def built(holder):
    body = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
    return body, nn.Sequential(holder(body), nn.Linear(4, 1))


@pytest.mark.parametrize("holder", [*HOLDERS, sc.jit, sc.checkpoint])
def test_it_trains_and_follows_eval(holder):
    body, model = built(holder)
    before = np.array(body[0].weight)
    assert len(model.parameters()) == 4
    sc.fit(model, X, loss=lambda m, x: (m(x) ** 2).mean(), optimizer=sc.optim.Adam(model), progress=False)
    assert not np.array_equal(before, body[0].weight)
    model.eval()
    assert np.array_equal(model(X), model(X))


@pytest.mark.parametrize("holder", [*HOLDERS, sc.jit, sc.checkpoint])
def test_a_copy_has_weights_of_its_own(holder):
    _, model = built(holder)
    expected, duplicate = np.array(model.eval()(X)), copy.deepcopy(model)
    assert list(duplicate.state_dict()) == list(model.state_dict())
    for weight in model.parameters().values():
        weight[...] = 0
    assert np.array_equal(duplicate(X), expected)


class Net(nn.Module):
    def __init__(self):
        self.block = nn.Sequential(lambda x: self.shared(x), lambda x: self.halved(x))
        self.shared, self.head = nn.Linear(4, 4), nn.Linear(4, 1)

    def halved(self, x):
        return x / 2

    def forward(self, x):
        return self.head(self.block(x))


def test_a_member_that_is_also_an_attribute_keeps_that_name():
    net = Net()
    assert list(net.parameters()) == ["shared.weight", "shared.bias", "head.weight", "head.bias"]
    assert list(copy.deepcopy(net).parameters()) == list(net.parameters())
    assert list(net.block.parameters()) == ["0.self.shared.weight", "0.self.shared.bias"]


def test_moving_leaves_the_original_where_it_is():
    body, model = built(HOLDERS[0])
    moved = model.eval().to_device("reference")
    assert body[0].weight.device == "cpu"
    assert {weight.device for weight in moved.parameters().values()} == {"reference"}
    np.testing.assert_allclose(moved(X), model(X), atol=1e-6)


def test_a_state_that_was_saved_without_such_members_loads():
    _, model = built(HOLDERS[0])
    model.load_state_dict({"1.weight": np.ones((1, 4), np.float32), "1.bias": np.ones(1, np.float32)})
    assert model[1].bias.tolist() == [1]
    with pytest.raises(sc.ArgumentError, match=r"lacks .*0\.body\.0\.bias"):
        model.load_state_dict({name: x for name, x in model.state_dict().items() if name != "0.body.0.bias"})


def test_a_list_that_a_function_only_measures_is_not_searched():
    others = [nn.Linear(2, 2)]
    model = nn.Sequential(lambda x: x / len(others), nn.Linear(2, 1))
    assert list(model.parameters()) == ["1.weight", "1.bias"]
