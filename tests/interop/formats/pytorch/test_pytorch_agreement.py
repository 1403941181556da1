"""A part of the two comparisons with PyTorch in benchmarks/: op by op, and on whole architectures."""

import pytest
import torch

from benchmarks import aten_ops, pytorch_models


@pytest.mark.filterwarnings("ignore")
def test_the_ops_agree_on_pytorchs_own_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    found = list(aten_ops.sweep(op_db, torch.float32, 3, aten_ops.Recorder(6), "reference"))
    assert not [(op, text) for verdict, op, text in found if verdict == "differs"]
    assert len({op for verdict, op, _ in found if verdict == "agrees"}) > 450


def test_the_comparison_finds_a_wrong_result():
    call = aten_ops.Recorded("aten.sin", {"x": torch.ones(2)}, [torch.ones(2).sin() * 1.001])
    assert "result 0 is" in aten_ops.difference(call)


@pytest.mark.parametrize(("name", "door"), [("llama", "compile"), ("swin", "pt2"), ("t5", "module")])
def test_an_architecture_agrees_with_its_gradients(name, door):
    assert pytorch_models.errors(pytorch_models.CASES[name], [door])[door] < pytorch_models.TOLERANCE
