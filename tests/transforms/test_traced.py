import numpy as np
import pytest

import secant as sc


def test_a_graph_can_be_printed_called_and_differentiated():
    graph = sc.trace(lambda x: sc.sum(sc.tan(x)), sc.zeros(3))
    assert "tan(v0)" in str(graph)
    assert graph(np.zeros(3, np.float32)).item() == 0
    for gradient in (sc.grad(graph), sc.jit(sc.grad(graph))):
        assert gradient(sc.zeros(3)).tolist() == [1, 1, 1]


def test_a_dynamic_dim_serves_every_size_inside_jit_too():
    graph = sc.trace(lambda x, y: (x * y).mean(axis=0), sc.Spec(("n", 2)), sc.Spec(("n", 1)))
    outer = sc.jit(lambda x: graph(x, x[:, :1]) + 1)
    for n in (2, 3, 5, 8):
        assert graph(sc.ones((n, 2)), sc.ones((n, 1))).tolist() == [1, 1]
        assert outer(sc.full((n, 2), 3.0)).tolist() == [10, 10]
    assert outer.trace_count == 2


def test_a_graph_refuses_what_it_was_not_traced_for():
    graph = sc.trace(lambda x: x if x.shape[0] > 10 else -x, sc.Spec(("n", 2)))
    for shape in [(20, 3), (5, 2)]:
        with pytest.raises(sc.ShapeError, match=r"traced for \(float32\[n, 2\]\)"):
            graph(sc.ones(shape))
    with pytest.raises(sc.ArgumentError, match="float64"):
        graph(np.ones((20, 2)))
