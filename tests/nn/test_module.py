import copy
import pickle

import numpy as np
import pytest

import secant as sc


class Layer(sc.nn.Module):
    def __init__(self, weight):
        self.weight, self.calls, self.gain = weight, sc.nn.Buffer(0), 1.0

    def forward(self, x):
        self.calls += 1
        return x * self.weight * (self.gain if self.training else 0.0)


class Network(sc.nn.Module):
    def __init__(self):
        tied = sc.nn.Parameter([2.0])
        self.layers = [Layer(tied), Layer(sc.nn.Parameter([3.0])), Layer(tied)]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.sum()


def loss(model):
    return model(1.0)


def numbers(tensors):
    return {name: tensor.item() for name, tensor in tensors.items()}


def test_two_weights_of_one_name_are_refused():
    model = sc.nn.Module()
    model.table = {1: sc.nn.Parameter([1.0]), "1": sc.nn.Parameter([2.0])}
    with pytest.raises(ValueError, match=r"both named 'table\.1'"):
        model.state_dict()


GRADIENTS = [sc.grad(loss), sc.jit(sc.grad(loss)), sc.grad(sc.jit(loss))]


@pytest.mark.parametrize("gradient", GRADIENTS)
def test_a_tied_weight_has_one_name_and_one_summed_gradient(gradient):
    model = Network()
    for _ in range(2):
        assert numbers(gradient(model)) == {"layers.0.weight": 12, "layers.1.weight": 4}
    assert model.layers[0].calls.item() == 2


@pytest.mark.parametrize("gradient", GRADIENTS)
def test_freezing_is_seen_by_programs_that_exist(gradient):
    model = Network()
    gradient(model)
    assert numbers(gradient(model.freeze("layers.0.*"))) == {"layers.1.weight": 4}
    assert len(gradient(model.unfreeze("*"))) == 2


def test_jit_sees_changed_attributes_and_modes_of_a_module_that_it_closes_over():
    model = Network()
    run = sc.jit(lambda: model(1.0))
    assert [run().item(), run().item(), run.trace_count] == [12, 12, 1]
    model.layers[1].gain = 10.0
    assert run().item() == 120
    model.layers[1].weight = sc.nn.Parameter([1.0])
    assert run().item() == 40
    model.layers.pop()
    assert run().item() == 20
    model.eval()
    assert run().item() == 0


def test_a_state_dict_is_a_snapshot_and_loads_whole_or_not_at_all():
    model = Network()
    state = model.state_dict()
    model.layers[0].weight *= 2
    with pytest.raises(sc.ShapeError, match=r"layers\.1\.weight"):
        model.load_state_dict(state | {"layers.1.weight": np.ones(2)})
    with pytest.raises(sc.ArgumentError, match="'extra'"):
        model.load_state_dict(state | {"extra": 1.0})
    assert loss(model).item() == 48
    model.load_state_dict(state)
    assert loss(model).item() == 12


def test_going_back_to_a_mode_traces_nothing():
    model = Network().eval()
    run = sc.jit(model)
    for mode in (True, False) * 3:
        model.train(mode)
        assert run(1.0).item() == (12 if mode else 0)
    assert run.trace_count == 2


def test_a_module_may_have_any_attribute():
    model = Network()
    model.version, model.name = "v1", "network"
    assert (model.version, sc.jit(loss)(model).item()) == ("v1", 12)


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(sc.ArgumentError, match=r"'head\.\*' matches no parameter"):
        Network().freeze("head.*")


def test_a_copy_keeps_ties_and_frozen_weights_and_shares_nothing():
    model = Network().freeze("layers.1.*")
    duplicate = copy.deepcopy(model)
    duplicate.layers[0].weight *= 2
    assert (loss(model).item(), loss(duplicate).item()) == (12, 48)
    assert list(duplicate.parameters()) == ["layers.0.weight"]
    assert pickle.loads(pickle.dumps(model.layers[1].weight)).frozen


def test_numbers_that_are_set_in_a_weights_place_are_written_into_it():
    layer = sc.nn.Linear(1, 2)
    layer.bias = [1.0, 2.0]
    assert layer.parameters()["bias"].tolist() == [1.0, 2.0]


def test_a_weight_with_an_adapter_can_be_tied():
    model = sc.nn.lora(sc.nn.Sequential(*(sc.nn.Linear(2, 2, bias=False) for _ in range(2))), "0.weight")
    model[1].weight = model[0].weight
    assert list(model.state_dict()) == ["0.weight", "0.weight.lora_A", "0.weight.lora_B"]
