"""Pictures, optimised graphs and generated code."""

import itertools
from xml.etree import ElementTree

import pytest

import secant as sc

SVG = "{http://www.w3.org/2000/svg}"


def layer(x, w):
    return sc.nn.softmax(x @ w + x)


def boxes(picture):
    root = ElementTree.fromstring(picture.svg)
    sides = ("x", "y", "width", "height")
    found = [(g[0].text, [float(g[1].get(side)) for side in sides]) for g in root.iter(f"{SVG}g")]
    assert all(
        0 <= x < x + w <= float(root.get("width")) and y + h <= float(root.get("height")) for _, (x, y, w, h) in found
    )
    return found


def test_a_picture_has_a_box_for_each_op_and_none_overlap():
    graph = sc.debug.optimized(
        sc.grad(lambda x, w: layer(x, w)[0, 0], argnums=(0, 1)), sc.ones((4, 4)), sc.ones((4, 4))
    )
    found = boxes(sc.debug.draw(graph))
    assert sum(title.startswith("matmul") for title, _ in found) == 3
    for (_, (x, y, w, h)), (_, (x2, y2, w2, h2)) in itertools.combinations(found, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_text_is_escaped_and_loops_get_panels(tmp_path):
    with sc.extend.elementwise("<b>&\0", abs) as odd:
        picture = sc.debug.draw(
            lambda x: sc.scan(lambda c, item: (odd(c) + item, None), 0.0, x), sc.Spec(("<n>",), sc.float32)
        )
    titles = [title for title, _ in boxes(picture)]
    assert "input 0 float32[<n>]" in titles and any(title.startswith("<b>&") for title in titles)
    assert "body of scan" in picture.svg
    picture.save(tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text(encoding="utf-8") == picture._repr_svg_()


def test_graphs_that_are_empty_or_long():
    assert boxes(sc.debug.draw(lambda: None)) == []
    assert len(boxes(sc.debug.draw(lambda x: sum([x] * 1500, x), sc.ones(2)))) == 1502


def test_traced_jitted_and_plain_functions_show_the_same():
    x = sc.ones((8, 8))
    shown = {
        str(sc.debug.optimized(*given)) for given in [(layer, x, x), (sc.jit(layer), x, x), (sc.trace(layer, x, x),)]
    }
    assert len(shown) == 1 and "softmax" not in shown.pop()
    with pytest.raises(sc.DTypeError, match=r"not f\(x\)"):
        sc.debug.optimized(x)


def test_generated_code():
    x = sc.ones((8, 8))
    ir = sc.debug.generated_code(lambda x: sc.linalg.eigvals(layer(x, x)), x)
    assert "matmul, add" in ir and "define " in ir and "It runs in NumPy" in ir
    assembly = sc.debug.generated_code(sc.sqrt, x, language="assembly")
    assert "sqrt" in assembly.partition("\n")[2] and "define " not in assembly
    with pytest.raises(sc.ArgumentError, match="language"):
        sc.debug.generated_code(sc.sqrt, x, language="c")
