"""einsum's syntax against NumPy's, and the programs that it becomes."""

import numpy as np
import pytest

import secant as sc
from tests.ops.checks import assert_exact


def random_equation(rng):
    """Subscripts and shapes, with repeated letters, ellipses, and sizes of 0 and 1."""
    sizes = dict(zip("abcDE", rng.choice([0, 1, 2, 3, 4], 5, p=[0.02, 0.08, 0.3, 0.3, 0.3])))
    terms, shapes = [], []
    for _ in range(rng.integers(1, 6)):
        own = {letter: 1 if rng.random() < 0.1 else size for letter, size in sizes.items()}
        term = list(rng.choice(list(sizes), rng.integers(0, 4)))
        shape = [own[letter] for letter in term]
        if rng.random() < 0.3:
            place = rng.integers(len(term) + 1)
            term.insert(place, "...")
            shape[place:place] = [size if rng.random() < 0.8 else 1 for size in (2, 3)[rng.integers(3) :]]
        terms.append("".join(term))
        shapes.append(shape)
    kept = [letter for letter in sizes if letter in "".join(terms) and rng.random() < 0.5]
    output = "->" + "".join(rng.permutation([*kept, "..."])) if rng.random() < 0.7 else ""
    return ",".join(terms) + output, shapes


@pytest.mark.parametrize(("device", "count"), [("reference", 500), ("cpu", 20), ("webgpu", 20), ("cuda", 20)])
def test_random_equations(device, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        subscripts, shapes = random_equation(rng)
        arrays = [rng.integers(-3, 4, shape) for shape in shapes]
        tensors = [sc.asarray(array, device=device) for array in arrays]
        actual = sc.einsum(subscripts, *tensors, optimize=rng.random() < 0.8)
        assert_exact(actual, np.einsum(subscripts, *arrays), sc.int64)


def test_labels_can_be_lists_of_numbers():
    a, b = np.arange(24).reshape(2, 3, 4), np.arange(8).reshape(4, 2)
    for arguments in [(a, [..., 30, 1], b, [1, 2]), (a, [0, 1, 2], b, [2, 0], [1])]:
        assert_exact(sc.einsum(*arguments), np.einsum(*arguments))


def test_a_dtype_can_be_given():
    x = np.array([100, 100], np.int8)
    assert_exact(sc.einsum("i,i", x, x, dtype=sc.int32), 20000, sc.int32)


def matmuls_in(subscripts, *shapes):
    graph = sc.trace(lambda *operands: sc.einsum(subscripts, *operands), *map(sc.ones, shapes)).graph
    return [node.outputs[0].type.shape for node in graph.nodes if node.primitive.name == "matmul"]


def test_a_contraction_is_one_matmul():
    assert matmuls_in("bqhd,bkhd->bhqk", (2, 5, 3, 4), (2, 6, 3, 4)) == [(2, 3, 5, 6)]
    assert matmuls_in("ij,jk->ki", (2, 3), (3, 4)) == [(4, 2)]


def test_a_chain_is_contracted_from_its_narrow_end():
    assert matmuls_in("ij,jk,kl->il", (50, 50), (50, 50), (50, 2)) == [(50, 2), (50, 2)]


@pytest.mark.parametrize(
    ("subscripts", "shapes", "error", "message"),
    [
        ("i,i", [(2,)], sc.ArgumentError, "2 operands, but 1"),
        ("i", [], sc.ArgumentError, "but 0"),
        ("ij", [(2,)], sc.ShapeError, "names 2 axes"),
        ("i", [(2, 2)], sc.ShapeError, "names 1 axes"),
        ("i,i", [(2,), (3,)], sc.ShapeError, "'i' has the size 2, but then 3 in operand 1"),
        ("ii", [(1, 3)], sc.ShapeError, "must match"),
        ("ii", [(3, 1)], sc.ShapeError, "must match"),
        ("...,...", [(2,), (3,)], sc.ShapeError, "must match"),
        ("i->j", [(2,)], sc.ArgumentError, "'j' in the output"),
        ("i->ii", [(2,)], sc.ArgumentError, "'i' in the output"),
        ("...i->i", [(2, 2)], sc.ArgumentError, "needs '...'"),
        ("i..", [(2,)], sc.ArgumentError, "letters"),
        ("i->i->i", [(2,)], sc.ArgumentError, "letters"),
    ],
)
def test_bad_subscripts(subscripts, shapes, error, message):
    with pytest.raises(error, match=message):
        sc.einsum(subscripts, *map(sc.ones, shapes))
