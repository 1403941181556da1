"""Datasets and their batches."""

import collections

import numpy as np
import pytest
import scipy.sparse

import secant as sc
from secant.data import Dataset

X, Y = np.arange(20, dtype=np.float32).reshape(10, 2), np.arange(10)


class Squares:
    def __len__(self):
        return 5

    def __getitem__(self, i):
        return {"root": i, "pair": (float(i * i), [i, -i]), "name": f"n{i}"}


def test_shuffling_keeps_rows_together_and_gives_each_once():
    batches = Dataset(({"x": X}, sc.asarray(Y))).batches(4, shuffle=True)
    orders = []
    for _ in range(2):
        epoch = list(batches)
        assert [len(y) for _, y in epoch] == [4, 4, 2] and len(batches) == 3
        for inputs, y in epoch:
            np.testing.assert_array_equal(inputs["x"], X[y])
        orders.append(np.concatenate([y for _, y in epoch]).tolist())
    assert sorted(orders[0]) == sorted(orders[1]) == list(Y) and list(Y) != orders[0] != orders[1]


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def order(seed, epoch, start=0):
        return [share.batch.tolist() for share in Dataset(Y).batches(3, shuffle=True, seed=seed).shares(epoch, start)]

    assert order(1, 4)[2:] == order(1, 4, start=2)
    assert order(1, 4) != order(2, 4)


def test_examples_of_anything_indexable_are_collated():
    first, _ = Dataset(Squares()).batches(3)
    assert first["name"] == ["n0", "n1", "n2"]
    assert first["root"].dtype == np.int64 and first["pair"][0].dtype == np.float32
    assert first["pair"][0].tolist() == [0, 1, 4] and first["pair"][1].tolist() == [[0, 0], [1, -1], [2, -2]]


@pytest.mark.parametrize("column", [np.ones(3), list(np.ones(3)), [np.ones(2)] * 4, [list(np.ones(2))] * 4])
def test_float64_is_never_narrowed(column):
    assert next(iter(Dataset(column).batches(2))).dtype == np.float64
    assert next(iter(Dataset(column).map(lambda x: x).batches(2))).dtype == np.float64


def test_a_named_tuple_stays_one_and_a_short_list_of_arrays_is_columns():
    pair = collections.namedtuple("pair", "x y")
    assert next(iter(Dataset(pair(X, Y)).batches(2))).y.tolist() == [0, 1]
    assert next(iter(Dataset([pair(1, 2)] * 4).batches(2))).y.tolist() == [2, 2]
    assert len(Dataset([X, Y])) == 10


@pytest.mark.parametrize("example", [[np.ones(2), 3], ["text", 3], [[1, 2], 3], [np.ones(2), np.ones(3)]])
def test_an_example_may_be_a_list_of_unlike_parts(example):
    first, second = next(iter(Dataset([example] * 4).batches(4)))
    assert len(first) == len(second) == 4 and np.array_equal(second[0], example[1])


def test_maps_are_lazy_and_leave_the_original():
    seen, data = [], Dataset(Y)
    batches = data.map(lambda y: seen.append(y) or y + 1).batches(4, drop_last=True).map(lambda y: y * 10)
    assert not seen
    assert [batch.tolist() for batch in batches] == [[10, 20, 30, 40], [50, 60, 70, 80]]
    assert len(seen) == 8 and list(data) == list(Y)


def test_padding_goes_to_the_longest_of_each_batch():
    data = Dataset(([[1], [2, 3], [], [4, 5, 6]], [0, 1, 2, 3]))
    assert [x.tolist() for x, _ in data.batches(2, pad=-1)] == [[[1, -1], [2, 3]], [[-1, -1, -1], [4, 5, 6]]]
    with pytest.raises(sc.ShapeError, match=r"\(1,\) and \(2,\).*pad=0"):
        list(data.batches(2))


def test_a_split_is_disjoint_and_takes_from_every_class():
    rest, held = Dataset(np.arange(100)).split(0.2)
    assert sorted([*rest, *held]) == list(range(100)) and len(held) == 20
    assert min(held) < 50 < max(held)
    assert list(held[1:3]) == list(held)[1:3] and held[-1] == max(held)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dataset(({"x": X}, Y[:9])), sc.ShapeError, r"data\[0\]\['x'\] has 10, data\[1\] has 9"),
        (lambda: Dataset([X, Y[:9]]), sc.ShapeError, "has 9"),
        (lambda: Dataset((X, 3)), sc.DTypeError, r"data\[1\]"),
        (lambda: Dataset(X[:0]), sc.ArgumentError, "no examples"),
        (lambda: Dataset(X)[10], sc.OutOfRangeError, "10 examples"),
        (lambda: Dataset(X).batches(0), sc.ArgumentError, "batch size"),
        (lambda: Dataset(X).split(1.0), sc.ArgumentError, "between 0 and 1"),
        (lambda: Dataset(X).split(0.99), sc.ArgumentError, "none to train on"),
        (lambda: list(Dataset([{"a": 1}, {"b": 1}]).batches(2)), sc.ArgumentError, "same parts"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_matrix, scipy.sparse.csc_array])
def test_sparse_matrices_give_dense_examples_and_batches(kind):
    dense = np.diag(np.float32([1, 2, 3]))
    data = sc.data.Dataset(kind(dense))
    np.testing.assert_array_equal(list(data), dense)
    np.testing.assert_array_equal(np.concatenate(list(data.batches(2))), dense)


@pytest.mark.parametrize(("dtype", "pad"), [(np.uint8, -100), (bool, -100), (int, 0.5), (int, np.nan)])
def test_a_pad_that_the_examples_cannot_hold_is_refused(dtype, pad):
    with pytest.raises(sc.DTypeError, match="cannot hold"):
        list(Dataset([np.ones(length, dtype) for length in range(1, 5)]).batches(4, pad=pad))


@pytest.mark.parametrize("item", [True, np.int8(1), np.uint64(2**63 + 1), np.float16(1)])
def test_an_empty_example_does_not_change_the_dtype(item):
    (batch,) = Dataset([[], [item]]).batches(2, pad=0)
    assert (batch.dtype, batch.tolist()) == (np.asarray(item).dtype, [[0], [item]])


def test_no_indices_select_no_examples():
    assert len(Dataset(X)[[]]) == 0
