"""secant as other libraries see it: its namespace, DLPack, and how it prints."""

import os
import subprocess
import sys

import numpy as np
import pytest

import secant as sc
from secant.base import dtypes
from tests.ops.checks import assert_exact

# The namespace


def test_a_tensor_names_its_namespace():
    x = sc.ones(2)
    assert x.__array_namespace__() is x.__array_namespace__(api_version=sc.__array_api_version__) is sc
    with pytest.raises(sc.ArgumentError, match="api_version"):
        x.__array_namespace__(api_version="1999.12")


def test_inspection():
    info = sc.__array_namespace_info__()
    assert info.default_device() in info.devices()
    assert info.default_dtypes()["real floating"] == sc.asarray(1.0).dtype
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]


def test_floor_division_beside_an_infinity_is_plain_division(tensor, run):
    x, y = tensor([np.inf, np.inf, 1, -1, np.inf]), tensor([2, -2, -np.inf, np.inf, np.inf])
    assert_exact(run(sc.floor_divide, x, y), [np.inf, -np.inf, -0.0, -0.0, np.nan])


def test_rounding_to_decimals_keeps_large_numbers_exact(tensor, run):
    assert run(lambda x: round(x, -1), tensor([15, 25, -15, 2**60 + 1])).tolist() == [20, 20, -20, round(2**60 + 1, -1)]
    assert run(lambda x: x.round(3), tensor(np.array([1e308, 0.12345]))).tolist() == [1e308, 0.123]


def test_an_array_is_written_through_a_mask(tensor):
    x = tensor([[1, -2], [-3, 4]])
    x[x < 0] = [20, 30]
    x[x > 10] += 1
    assert x.tolist() == [[1, 21], [31, 4]]


def test_an_empty_mask_fits_any_axis(tensor, run):
    def read_and_write(x, mask):
        x[mask] = 0
        return x[mask]

    x = tensor([[1, 2, 3]])
    assert run(read_and_write, x, tensor([], dtype=sc.bool)).shape == (0, 3)
    assert x.tolist() == [[1, 2, 3]]


def test_a_diagonal_may_lie_past_any_integer():
    assert sc.eye(1, k=2**70).tolist() == [[0]]


OTHER_LIBRARIES = """
import numpy as np, scipy.special, sklearn, sklearn.decomposition
import secant as sc

data = np.random.default_rng(0).standard_normal((40, 5)) * [5, 4, 3, 2, 1]

def check(actual, expected):
    assert isinstance(actual, sc.Tensor), type(actual)
    np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-10, strict=True)

check(scipy.special.softmax(sc.asarray(data), axis=1), scipy.special.softmax(data, axis=1))
check(scipy.special.logsumexp(sc.asarray(data), axis=1), scipy.special.logsumexp(data, axis=1))

for solver in ("full", "covariance_eigh"):
    expected = sklearn.decomposition.PCA(3, svd_solver=solver).fit(data)
    with sklearn.config_context(array_api_dispatch=True):
        pca = sklearn.decomposition.PCA(3, svd_solver=solver)
        scores = pca.fit_transform(sc.asarray(data))
        again = pca.transform(sc.asarray(data))
    check(pca.components_, expected.components_)
    check(pca.explained_variance_, expected.explained_variance_)
    check(scores, expected.transform(data))
    check(again, expected.transform(data))
"""


def test_scipy_and_scikit_learn_compute_with_tensors():
    """SciPy reads its switch once, at import, so this takes a process of its own."""
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    done = subprocess.run([sys.executable, "-c", OTHER_LIBRARIES], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


# DLPack


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Old(Foreign):
    """One from before DLPack had versions."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("producer", [Foreign, Old])
@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_every_dtype_goes_there_and_back(tensor, dtype, producer):
    for numbers in ([[0, 1, 3]], 1, []):
        x = tensor(np.array(numbers).astype(dtype))
        assert_exact(sc.from_dlpack(producer(x)), x, dtype)


def test_an_export_is_a_copy():
    x = sc.zeros(2)
    np.from_dlpack(x)[0] = 1
    assert x.tolist() == [0, 0]


def test_a_shared_export_is_read_only_and_never_changes():
    x = sc.zeros(2) + 1
    shared = np.from_dlpack(x, copy=False)
    assert np.shares_memory(shared, np.asarray(x)) and not shared.flags.writeable
    x[0] = 5
    x += 1
    assert shared.tolist() == [1, 1]


def test_an_import_is_a_copy_unless_it_is_asked_to_share():
    array = np.zeros(2)
    copied, shared = sc.from_dlpack(array), sc.from_dlpack(array, copy=False)
    array[0] = 1
    assert (copied.tolist(), shared.tolist()) == ([0, 0], [1, 0])
    shared[1] = 7
    assert array.tolist() == [1, 0]


def test_a_strided_import_needs_a_copy():
    array = np.arange(6).reshape(2, 3).T
    assert_exact(sc.from_dlpack(array, device="reference"), array)
    with pytest.raises(ValueError, match="copy=False"):
        sc.from_dlpack(array, copy=False)


@pytest.mark.parametrize("options", [{"stream": 1}, {"dl_device": (2, 0)}, {"copy": False}], ids=str)
def test_an_export_that_cannot_be_made(options):
    with pytest.raises(BufferError, match=next(iter(options))):
        sc.ones(2).__dlpack__(**options)


def test_an_import_that_cannot_be_made():
    with pytest.raises(AttributeError, match="asarray"):
        sc.from_dlpack([1])
    with pytest.raises(sc.ExchangeError):
        sc.from_dlpack(np.array(["text"]))


# Printing


@pytest.mark.parametrize("numbers", [1.5, [[1, 2], [3, 4]], [], np.arange(5000.0)], ids=np.shape)
def test_str_is_numpys(tensor, numbers):
    x = tensor(np.array(numbers))
    assert str(x) == f"{x}" == str(np.array(numbers))


def test_a_large_tensor_is_summarised_with_its_shape():
    assert repr(sc.arange(2000)) == "Tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,), dtype=int64)"


def test_printing_inside_a_transform(capsys):
    def noisy(x):
        print(x)
        return x.sum()

    sc.grad(noisy)(sc.ones(2))
    sc.jit(noisy)(sc.ones(2))
    assert capsys.readouterr().out == "[1. 1.]\nTensor(traced float32[2])\n"
