"""A Dataset, `fit` and a loaded model take data as `asarray` does: with the same numbers, or not at all."""

import datetime

import numpy as np
import pytest
import scipy.sparse

import secant as sc
from secant.data import Dataset
from tests.interop.building import build, node, save

X, Y = np.arange(8, dtype=np.float32).reshape(4, 2), np.arange(4)


class Unconvertible:
    """As a tensor of PyTorch that needs a gradient."""

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("detach it first")


class Table:
    """As a frame of pandas: `[]` goes by label, and columns of unlike dtypes give objects."""

    iloc = None

    def __init__(self, **columns):
        self.items = columns.items

    def __len__(self):
        return 4

    def __getitem__(self, label):
        raise KeyError(label)

    def __array__(self, dtype=None, copy=None):
        return np.column_stack([column.astype(object) for _, column in self.items()])


REFUSED = {
    "masked": (np.ma.masked_greater(X, 5), sc.DTypeError, "masked"),
    "masked rows": ([X[0], *np.ma.masked_greater(X[1:], 5)], sc.DTypeError, "masked"),
    "masked item": ([[1.0, np.ma.masked]] * 4, sc.DTypeError, "masked"),
    "dates": (X.astype(int).astype("M8[ns]"), sc.DTypeError, "datetime64"),
    "listed dates": ([np.datetime64(1, "ns")] * 4, sc.DTypeError, "datetime64"),
    "durations": ([[np.timedelta64(1, "s"), 2]] * 4, sc.DTypeError, "timedelta64"),
    "objects": (np.full((4, 2), datetime.date.min), sc.DTypeError, "date"),
    "None in rows": ([[1.0, None]] * 4, sc.DTypeError, "None"),
    "None as a row": ([None, 1.0, 2.0, 3.0], sc.DTypeError, "None"),
    "ragged": ([[1.0], [1.0, 2.0]] * 2, sc.ShapeError, "ragged|shapes"),
    "beyond int64": ([[2**63 + 1, -1]] * 4, sc.IntegerOverflowError, "int64"),
    "beyond uint64": ([2**70] * 4, sc.IntegerOverflowError, "int64"),
    "uint64 and int64": ([np.uint64(2**63 + 1), np.int64(1)] * 2, sc.DTypeError, "uint64"),
    "records": (np.zeros(4, [("age", "f4")]), sc.DTypeError, "age"),
    "unconvertible": ([Unconvertible()] * 4, sc.DTypeError, "detach it first"),
}
TAKEN = {
    "big-endian": X.astype(">f4"),
    "big-endian rows": list(X.astype(">f4")),
    "matrix": X.view(np.matrix),
    "objects": X.astype(object),
    "lists and arrays": [[0, 1], X[1], [4.0, np.float32(5)], X[3]],
    "table": Table(a=X[:, 0], b=X[:, 1].astype(np.int8)),
}


def fitted(data, **options):
    """The weights after one step on the sum of all outputs, which moves them by the sum of the inputs."""
    model = sc.nn.Linear(2, 1, bias=False)
    sc.nn.init.zeros_(model.weight)
    sc.fit(model, data, loss=lambda model, batch: -model(batch[0]).sum(), optimizer=sc.optim.SGD(model, 1), **options)
    return np.asarray(model.weight)[0]


@pytest.fixture
def identity(tmp_path):
    path = save(build([node("Identity", "x")], {"x": X}), tmp_path)
    return lambda x, dtype=sc.float32: sc.load(path, device="reference", inputs={"x": sc.Spec(None, dtype)})(x)["y"]


@pytest.mark.parametrize("kind", REFUSED)
def test_what_asarray_refuses_is_refused_everywhere(kind, identity):
    x, error, cause = REFUSED[kind]
    for use in (
        lambda: sc.asarray(x),
        lambda: identity(x),
        lambda: list(Dataset(x).batches(4)),
        lambda: list(Dataset((x, Y)).batches(4)),
        lambda: fitted((x, Y)),
        lambda: fitted((X, Y), validation=(x, Y)),
        lambda: fitted(lambda: [(x, Y)]),
        lambda: fitted(Dataset((x, Y)).batches(4).map(lambda batch: batch)),
    ):
        with pytest.raises(error, match=cause):
            use()


@pytest.mark.parametrize("kind", TAKEN)
def test_data_however_it_is_held_gives_the_numbers_of_a_plain_array(kind, identity):
    x = TAKEN[kind]
    for array in (sc.asarray(x), identity(x), *Dataset(x).batches(4), *Dataset(x).map(lambda row: row).batches(4)):
        np.testing.assert_array_equal(np.asarray(array), X, strict=True)
    for data in ((x, Y), lambda: [(x, Y)]):
        np.testing.assert_array_equal(fitted(data), X.sum(0))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.dok_array])
def test_a_sparse_matrix_trains_and_is_named_elsewhere(kind, identity):
    for data in ((kind(X), Y), lambda: [(kind(X), Y)]):
        np.testing.assert_array_equal(fitted(data), X.sum(0))
    with pytest.raises(sc.DTypeError, match=r"sparse.*toarray"):
        identity(kind(X))


def test_a_map_gets_what_is_no_number_unconverted():
    masked, days = np.ma.masked_greater(X, 5), Y.astype("M8[D]")
    data = Dataset((masked, days))

    def convert(pair):
        return pair[0].filled(-1), pair[1].astype(int)

    for ((x, y),) in (data.map(convert).batches(4), data.batches(4).map(convert)):
        assert x.tolist() == np.where(X > 5, -1, X).tolist() and y.tolist() == Y.tolist()


def test_the_column_of_a_table_that_is_no_number_is_named():
    with pytest.raises(sc.DTypeError, match=r"obj\['city'\].*text"):
        sc.asarray(Table(age=Y, city=np.array(list("abcd"), object)))


@pytest.mark.parametrize("rows", [[X[0], np.ma.masked_greater(X[0], 0)], [np.ma.masked_greater(X[0], 0)]])
def test_a_dtype_does_not_let_a_mask_through(rows):
    with pytest.raises(sc.DTypeError, match="masked"):
        sc.asarray(rows, dtype=sc.float32)


def test_numbers_are_rounded_once(identity):
    assert sc.asarray([np.uint64(2**60 + 1), np.int64(1)], dtype=sc.int64).tolist() == [2**60 + 1, 1]
    assert identity(np.array([0.1], object), sc.float64).tolist() == [0.1]
    assert next(iter(Dataset([[0.1], np.ones(1)] * 2).batches(4)))[0, 0] == 0.1


def test_a_generator_may_refill_another_librarys_array():
    class Buffer:
        row = np.zeros(2, np.float32)

        def __array__(self, dtype=None, copy=None):
            return self.row

    def examples():
        for row in X:
            Buffer.row[:] = row
            yield Buffer(), 0

    np.testing.assert_array_equal(fitted(examples, batch_size=4), X.sum(0))
