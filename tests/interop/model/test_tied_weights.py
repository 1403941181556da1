"""A tied weight that PyTorch's exporter stored twice trains as the one weight of a Module that ties it itself."""

import copy
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper

import secant as sc
from tests.interop.building import assert_close, build, floats, ints, node, save

IDS, TABLE = ints(0, 2, 2), floats(3, 4)


class Tied(sc.nn.Module):
    def __init__(self):
        self.table = sc.nn.Parameter(TABLE)

    def forward(self, ids):
        return {"y": sc.tanh(self.table[ids]) @ self.table.T}


def exported(folder, head=TABLE.T):
    nodes = [node("Gather", "table,ids", "rows"), node("Tanh", "rows", "hidden"), node("MatMul", "hidden,val_1")]
    proto = build(nodes, {"ids": IDS}, {"table": TABLE, "val_1": head})
    proto.producer_name = "pytorch"
    signature = "p_table: PARAMETER target='table'"
    proto.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    proto.graph.value_info.append(helper.make_tensor_value_info("val_1", TensorProto.FLOAT, head.shape))
    proto.graph.value_info[-1].metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value="['table']")
    return save(proto, folder)


def loss(model):
    return sc.sum(sc.sin(*model(IDS).values()))


def trained(model, make_optimizer=lambda model: sc.optim.SGD(model, lr=0.1), transform=lambda f: f):
    optimizer = make_optimizer(model)
    step = transform(lambda: optimizer.step(sc.grad(loss)(model)))
    for _ in range(3):
        step()
    return {name: np.asarray(x) for name, x in model.state_dict().items()}


@pytest.mark.parametrize("transform", [lambda f: f, sc.jit])
@pytest.mark.parametrize(
    "make_optimizer",
    [lambda model: sc.optim.SGD(model, lr=0.1, clip_norm=0.5), lambda model: sc.optim.AdamW(model, lr=0.1)],
)
def test_the_copies_move_as_one_weight(tmp_path, device, make_optimizer, transform):
    state = trained(sc.load(exported(tmp_path), device=device), make_optimizer, transform)
    assert list(state) == ["table", "val_1"]
    assert_close(state["table"], trained(Tied(), make_optimizer)["table"])
    assert_close(state["val_1"], state["table"].T)


def saved_again(model, folder):
    sc.save(sc.nn.Sequential(model), folder / "again.onnx")
    return sc.load(folder / "again.onnx")


@pytest.mark.parametrize(
    "copied", [saved_again, lambda x, _: copy.deepcopy(x), lambda x, _: pickle.loads(pickle.dumps(x))]
)
def test_the_tie_lasts_through_saving_and_copying(tmp_path, copied):
    model = sc.load(exported(tmp_path))
    trained(model)
    oracle = Tied()
    trained(oracle)
    table, head = sorted(trained(copied(model, tmp_path)).items())
    assert_close(table[1], trained(oracle)["table"])
    assert_close(head[1], table[1].T)


def lookup_gradient(head):
    return np.asarray(sc.grad(lambda table: sc.sum(sc.sin(sc.tanh(table[IDS]) @ head)))(sc.asarray(TABLE)))


def test_freezing_one_copy_lets_the_other_train_by_itself(tmp_path):
    model, gradients = sc.load(exported(tmp_path)), sc.jit(sc.grad(loss))
    gradients(model)
    assert_close(gradients(model.freeze("val_1"))["table"], lookup_gradient(TABLE.T))


def test_what_is_folded_by_more_than_a_transpose_trains_by_itself(tmp_path):
    assert_close(sc.grad(loss)(sc.load(exported(tmp_path, 2 * TABLE.T)))["table"], lookup_gradient(2 * TABLE.T))


def test_a_state_whose_copies_have_trained_apart_gives_its_own_results(tmp_path):
    model, head = sc.load(exported(tmp_path)), floats(4, 3)
    model.load_state_dict({"table": TABLE, "val_1": head})
    assert_close(sc.value_and_grad(loss)(model)[0], np.sin(np.tanh(TABLE[IDS]) @ head).sum())
