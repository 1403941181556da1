"""Tensors never alias, no assignment is lost, and borrowed memory is never written to."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import secant as sc
from tests.ops import samples
from tests.ops.checks import assert_exact

VIEWS = {
    "row": lambda x: x[0],
    "slice": lambda x: x[1:],
    "slice of a slice": lambda x: x[1:][0],
    "T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "real": lambda x: x.real,
    "reshape": lambda x: x.reshape(2, 2),
    "ravel": sc.ravel,
    "squeeze": sc.squeeze,
    "expand_dims": sc.expand_dims,
    "flip": sc.flip,
    "moveaxis": lambda x: x.moveaxis(0, 1),
    "swapaxes": lambda x: x.swapaxes(0, 1),
    "broadcast_to": lambda x: x.broadcast_to((2, 2)),
    "split": lambda x: x.split(2)[0],
    "unstack": lambda x: x.unstack()[0],
}
COPIES = {
    "copy": sc.copy,
    "copy of a view": lambda x: x[0].copy(),
    "indices": lambda x: x[[0, 1]],
    "flatten": sc.flatten,
    "reshape": lambda x: x.reshape(4, copy=True),
    "astype": lambda x: x.astype(x.dtype),
    "positive": sc.positive,
    "concat": lambda x: sc.concat([x]),
    "pad": lambda x: sc.pad(x, 0),
    "sum": lambda x: sc.sum(x, ()),
}


@pytest.mark.parametrize("name", VIEWS)
def test_writing_to_a_view_raises_while_its_source_lives(tensor, name):
    x = tensor([[1.0, 2.0], [3.0, 4.0]])
    view = VIEWS[name](x)
    with pytest.raises(sc.ArgumentError, match=r"\.copy\(\)"):
        view[...] = 0
    with pytest.raises(sc.ArgumentError, match=r"\.copy\(\)"):
        sc.negative(view, out=view)
    view += 1
    assert x.tolist() == [[1, 2], [3, 4]]
    del x
    view[...] = 0
    assert not view.any()


@pytest.mark.parametrize("name", COPIES)
def test_writing_to_a_copy_changes_it_alone(tensor, name):
    x = tensor([[1.0, 2.0], [3.0, 4.0]])
    result = COPIES[name](x)
    result[0] = 0
    assert x.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("name", [*VIEWS, *COPIES])
def test_a_later_write_changes_no_result(tensor, name):
    x = tensor([[1.0, 2.0], [3.0, 4.0]])
    result = (VIEWS | COPIES)[name](x)
    before = result.tolist()
    x[1, 1] = 9
    x *= 2
    assert result.tolist() == before


def test_augmented_item_assignment_reaches_the_tensor(tensor, run):
    def bump(x):
        x[0] += 1
        x[x > 2] = 0
        x[[1], 1:] -= 5

    x = tensor([[1, 2], [3, 1]])
    run(bump, x)
    assert x.tolist() == [[2, 0], [0, -4]]


def test_overlapping_assignment_reads_before_it_writes(tensor, run):
    def shift(x):
        x[1:] = x[:-1]

    x = tensor(np.arange(40))
    run(shift, x)
    assert x.tolist() == [0, *range(39)]


def test_every_elementwise_op_takes_out():
    for sample in [*samples.ELEMENTWISE, *samples.LOGIC]:
        if not sample.op.endswith("close") and len(sample.arguments) == _operand_count(op := getattr(sc, sample.op)):
            operands = [sc.asarray(array, device="reference") for array in sample.draw(sample.dtypes[0])]
            expected = op(*operands)
            out = sc.ones_like(expected)
            assert op(*operands, out=out) is out
            assert_exact(out, expected)


def _operand_count(op):
    return sum(parameter.kind is parameter.POSITIONAL_ONLY for parameter in inspect.signature(op).parameters.values())


def test_out_may_be_an_operand(tensor, run):
    x = tensor([1.0, 2.0])
    run(lambda x: sc.multiply(x, x[::-1], out=x), x)
    assert x.tolist() == [2, 2]


def test_a_failed_write_changes_nothing(tensor, run):
    def write(x, i):
        x[i] = 7

    x = tensor([1, 2])
    with pytest.raises(IndexError):
        run(write, x, tensor([0, 2]))
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("op", [sc.asarray, sc.copy, sc.positive, sc.ravel, sc.real, sc.flip, lambda x: sc.stack([x])])
def test_no_result_holds_on_to_a_numpy_array(run, op):
    array = np.ones(3, np.float32)
    result = run(op, array)
    array[:] = 0
    assert result.all()


def test_borrowed_memory_is_never_written_to():
    array = np.ones(3, np.float32)
    x = sc.asarray(array, copy=False)
    kept = x.copy()
    array[0] = 5
    assert (x.tolist(), kept.tolist()) == ([5, 1, 1], [1, 1, 1])
    x[1] = 0
    x += 1
    assert array.tolist() == [5, 1, 1]


def test_a_numpy_view_is_read_only_and_keeps_its_numbers(tensor):
    x = tensor([1.0, 2.0])
    view = np.asarray(x)
    x[0] = 9
    assert not view.flags.writeable
    assert view.tolist() == [1, 2]


def test_a_tensor_is_returned_as_it_is_only_when_asked():
    x = sc.ones(2)
    assert sc.asarray(x) is x
    assert x.astype(sc.float32, copy=False) is x
    assert sc.asarray(x, copy=True) is not x
    assert x.to_device("cpu") is not x


def test_an_array_with_a_tensor_gives_a_tensor(tensor, device):
    for result in (np.ones(2) * tensor([1.0, 2.0]), np.float32(2) + tensor(1.0), np.ones(2) < tensor([1.0, 2.0])):
        assert isinstance(result, sc.Tensor)
        assert result.device == device


def test_tensors_can_be_pickled_and_copied(tensor, device):
    x = tensor([[1, 2], [3, 4]], dtype=sc.bfloat16)
    for clone in (pickle.loads(pickle.dumps(x[0])), copy.copy(x[0]), copy.deepcopy(x[0])):
        clone[0] = 5
        assert (clone.tolist(), clone.dtype, clone.device) == ([5, 2], sc.bfloat16, device)
    assert x[0].tolist() == [1, 2]


def test_gradients_cross_devices():
    x = sc.asarray([3.0])
    gradient = sc.grad(lambda x: x.to_device("reference").square().sum())(x)
    assert (gradient.tolist(), gradient.device) == ([6], "cpu")
