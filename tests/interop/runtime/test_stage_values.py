"""Graph breaks, subgraphs, sequences and functions, against ONNX Runtime."""

import pickle

import numpy as np
import onnx.parser
import pytest

import secant as sc
from secant.interop.formats.onnx.ops import control
from tests.interop.building import assert_matches, floats, ints, onnxruntime_session, save

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>\n'

BRANCHES = """
g (float[n, 2] x) => (y) <float[2] outer = {2, 3}, float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = yes () => (a) <float[2] w = {5, 7}> { scaled = Mul(x, w)  a = Mul(scaled, outer) },
        else_branch = no () => (b) <float[2] w = {11, 13}> { b = Add(x, w) }>
}"""

GROWING = """
g (int64 turns, float[1, 2] x) => (y, sums) <bool go = {1}, float[2] w = {0.5, 1.5}> {
    y, sums = Loop(turns, go, x) <body = step (int64 i, bool going, float[m, 2] rows) => (still, more, float total) {
        still = Identity(going)
        mean = ReduceMean(rows)
        row = Mul(mean, w)
        more = Concat<axis = 0>(rows, row)
        total = ReduceSum<keepdims = 0>(more)
    }>
}"""

DOUBLING = """
g (float[1] x) => (y) <bool go = {1}, float[1] limit = {100}> {
    y = Loop("", go, x) <body = step (int64 i, bool going, float[1] now) => (still, twice) {
        twice = Add(now, now)
        still = Less(twice, limit)
    }>
}"""

COUNTED = """
g (float[n, 2] x) => (last, all) <bool go = {1}, float[2] w = {0.5, -1}, float[2] start = {0, 0}, int64 first = {0}> {
    sizes = Shape(x)
    turns = Gather(sizes, first)
    last, all = Loop(turns, go, start) <body = step (int64 i, bool going, float[2] h) => (still, next, float[2] out) {
        still = Identity(going)  row = Gather(x, i)  kept = Mul(h, w)  next = Add(kept, row)  out = Tanh(next)
    }>
}"""

# It could be counted, but its condition ends it early.
CUT_SHORT = """
g (float[1] x) => (y) <bool go = {1}, int64 most = {50}, float[1] limit = {100}> {
    y = Loop(most, go, x) <body = step (int64 i, bool going, float[1] now) => (still, twice) {
        twice = Add(now, now)
        still = Less(twice, limit)
    }>
}"""

# It could be counted, but the sides of its branch differ in shape, and the side that is never taken is invalid.
UNEVEN = """
g (float[2] x) => (y) <bool go = {1}, int64 count = {3}, float limit = {1000}, float[3] three = {1, 2, 3}> {
    y = Loop(count, go, x) <body = step (int64 i, bool going, float[2] now) => (still, next) {
        still = Identity(going)  total = ReduceSum<keepdims = 0>(now)  small = Less(total, limit)
        part = If(small) <
            then_branch = yes () => (a) { a = Identity(now) }, else_branch = no () => (b) { b = OP(now, three) }>
        mean = ReduceMean(part)  next = Add(now, mean)
    }>
}"""

RESIZING = """
g (float[1, 1, 4] x, float[1] width) => (y) <int64[2] leading = {1, 1}> {
    whole = Cast<to = 7>(width)
    sizes = Concat<axis = 0>(leading, whole)
    y = Resize<mode = "linear">(x, "", "", sizes)
}"""

SELECTING = """
g (float[n, 3] x) => (y) <float[3] w = {1, 2, 3}, float zero = {0}, int64[1] first = {0}, int64[1] rest = {-1}> {
    scores = MatMul(x, w)
    good = Greater(scores, zero)
    places = NonZero(good)
    flat = Squeeze(places, first)
    rows = Gather(x, flat)
    size = Shape<end = 1>(x)
    shape = Concat<axis = 0>(size, rest)
    column = Reshape(scores, shape)
    total = ReduceSum(column)
    y = Mul(rows, total)
}"""

SCANNING = """
g (float[2] start, float[n, 2] xs) => (last, all) <float[2] w = {0.5, -1}> {
    last, all = Scan(start, xs) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = step (float[2] h, float[2] x) => (float[2] next, float[2] out) {
            kept = Mul(h, w)  next = Add(kept, x)  out = Tanh(next)
    }>
}"""

SEQUENCES = """
g (float[n, 2] x, int64 place) => (y) {
    rows = SplitToSequence(x)
    row = SequenceAt(rows, place)
    fewer = SequenceErase(rows, place)
    longer = SequenceInsert(fewer, row)
    squared = SequenceMap(longer) <body = each (float[1, 2] one) => (float[1, 2] out) { out = Mul(one, one) }>
    y = ConcatFromSequence<axis = 1>(squared)
}"""

FUNCTIONS = """
g (float[n, 2] x) => (float[n, 2] y) { h = local.Outer<slope = 0.25>(x)  y = local.Outer<slope = 3.0>(h) }
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Outer<slope> (a) => (b) { h = local.Inner<alpha: float = @slope>(a)  b = Neg(h) }
<domain: "local", opset_import: ["" : 18]> Inner<alpha> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
"""


@pytest.fixture
def path_of(tmp_path):
    return lambda text: save(onnx.parser.parse_model(HEADER + text), tmp_path)


CASES = {
    "If": (BRANCHES, lambda n: {"x": floats(n, 2) + (-1) ** n}),
    "Loop that grows": (GROWING, lambda n: {"turns": np.array(n), "x": floats(1, 2)}),
    "Loop that tests": (DOUBLING, lambda n: {"x": np.float32([n])}),
    "Loop that counts": (COUNTED, lambda n: {"x": floats(n, 2)}),
    "Loop cut short": (CUT_SHORT, lambda n: {"x": np.float32([n])}),
    "Loop with uneven sides": (UNEVEN.replace("OP", "Concat<axis = 0>"), lambda n: {"x": np.float32([n, 200 * n])}),
    "Loop with an invalid side": (UNEVEN.replace("OP", "PRelu"), lambda n: {"x": np.float32([n, 1])}),
    "Resize": (RESIZING, lambda n: {"x": floats(1, 1, 4), "width": np.float32([n + 0.5])}),
    "NonZero": (SELECTING, lambda n: {"x": floats(5 * n, 3)}),
    "Scan": (SCANNING, lambda n: {"start": floats(2), "xs": floats(n, 2)}),
    "sequences": (SEQUENCES, lambda n: {"x": floats(n, 2), "place": np.array(-2)}),
    "functions": (FUNCTIONS, lambda n: {"x": floats(n, 2)}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_matches_at_every_size(name, device, path_of):
    text, inputs = CASES[name]
    model, session = sc.load(path_of(text), device=device), onnxruntime_session(path_of(text))
    for n in (2, 3, 5, 4):
        assert_matches(model, session, inputs(n))
    assert {output.device for output in model(inputs(2)).values()} == {device}
    assert_matches(pickle.loads(pickle.dumps(model)), session, inputs(3))


@pytest.mark.parametrize("name", ["If", "Loop that grows", "Loop that tests", "NonZero", "Resize", "Scan"])
def test_new_trip_counts_and_sizes_are_not_traced_again(name, path_of):
    model, inputs = sc.load(path_of(CASES[name][0])), CASES[name][1]
    for n in range(2, 8):
        model(inputs(n))
    before = model.trace_count
    for n in range(8, 30):
        model(inputs(n))
    assert model.trace_count == before


@pytest.mark.parametrize("name", ["If", "Loop that grows", "Loop that counts", "NonZero", "Scan"])
def test_gradients_cross_stages_and_reach_weights_inside(name, path_of):
    model, inputs = sc.load(path_of(CASES[name][0])), CASES[name][1](4)

    def loss(model):
        return sum(sc.sum(output) for output in model(inputs).values())

    gradients = sc.grad(loss)(model)
    assert gradients["w"].any()
    for weight_name, weight in model.parameters().items():
        weight[0] += 0.01
        ahead = loss(model)
        weight[0] -= 0.02
        assert gradients[weight_name][0].item() == pytest.approx(
            (ahead - loss(model)).item() / 0.02, rel=2e-3, abs=1e-3
        )
        weight[0] += 0.01


def test_weights_of_one_name_in_two_branches_stay_apart(path_of):
    weights = sc.load(path_of(BRANCHES)).parameters()
    assert {name: weight.tolist() for name, weight in weights.items()} == {"outer": [2, 3], "w": [5, 7], "w'": [11, 13]}


@pytest.mark.parametrize("name", ["If", "Loop that tests", "Loop that counts", "Scan"])
def test_branches_and_loops_work_inside_jit_and_vmap(name, path_of):
    model, inputs = sc.load(path_of(CASES[name][0])), CASES[name][1](3)
    lanes = {key: np.stack([x, abs(x) + 7]) for key, x in inputs.items()}
    for transformed in (sc.vmap(model), sc.jit(sc.vmap(model))):
        for key, got in transformed(lanes).items():
            want = [model({name: x[lane] for name, x in lanes.items()})[key] for lane in range(2)]
            np.testing.assert_allclose(got, sc.stack(want), rtol=1e-6)


def test_a_size_that_depends_on_data_cannot_be_inside_jit(path_of):
    with pytest.raises(sc.TraceError, match="NonZero"):
        sc.jit(sc.load(path_of(SELECTING)))(floats(4, 3))


def test_a_counted_loop_is_part_of_one_program(path_of):
    model = sc.load(path_of(COUNTED))
    model(floats(5, 2)), model(floats(9, 2))
    assert model.trace_count == 1


def test_a_fault_in_the_scan_is_not_hidden_by_running_the_loop_slowly(path_of, monkeypatch):
    def broken(*_):
        raise sc.ShapeError("a fault in the scan")

    monkeypatch.setattr(control, "_scanned", broken)
    with pytest.raises(sc.ShapeError, match="a fault in the scan"):
        sc.load(path_of(COUNTED.replace("Tanh", "Sin")))(floats(5, 2))  # a graph whose trace is not stored yet


def test_a_weight_behind_an_identity_stays_a_weight_in_later_stages(path_of):
    text = """g (float[n, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}> {
        same = Identity(w)  places = NonZero(x)  numbers = Cast<to = 1>(places)  y = MatMul(same, numbers)
    }"""
    model, inputs = sc.load(path_of(text)), {"x": floats(3, 2)}
    assert_matches(model, onnxruntime_session(path_of(text)), inputs)
    assert [cell is model.parameters()["w"] for cell in model._runner.stages[-1].latest.cells] == [True]


def test_a_node_that_ends_a_stage_leaves_no_work_in_it(path_of):
    text = """g (float[1, n, 4] boxes, float[1, 1, n] scores) => (y) <int64 most = {2}> {
        y = NonMaxSuppression(boxes, scores, most)
    }"""
    model, inputs = sc.load(path_of(text)), {"boxes": floats(1, 5, 4), "scores": floats(1, 1, 5)}
    model(inputs)
    assert not model._runner.stages[0].latest.graph.nodes


def test_a_node_that_waited_for_sizes_begins_the_next_stage(path_of):
    model = sc.load(path_of(RESIZING))
    model(CASES["Resize"][1](7))
    assert len(model._runner.stages) == 2


def test_a_loop_of_no_iterations(path_of):
    y, sums = sc.load(path_of(GROWING))(ints(0)[0], floats(1, 2)).values()
    assert (y.shape, sums.shape) == ((1, 2), (0,))


def test_sequences_and_optionals_go_in_and_out(path_of):
    text = "g (optional(seq(float[n])) x) => (has, same) { has = OptionalHasElement(x)  same = Identity(x) }"
    model = sc.load(path_of(text))
    assert repr(model.inputs["x"]) == "optional of sequence of Spec(('n',), float32)"
    assert model(None) == {"has": False, "same": None}
    assert [item.tolist() for item in model([[1.0], [2.0, 3.0]])["same"]] == [[1], [2, 3]]
    with pytest.raises(sc.DTypeError, match="must be a list"):
        model(floats(2))


@pytest.mark.parametrize(
    ("depth", "calls", "cause"), [(1, "local.F0(a)", "call themselves"), (40, "", "1,000,000 nodes")]
)
def test_functions_that_never_end_are_refused_quickly(depth, calls, cause, path_of):
    text = "g (float[1] x) => (y) { y = local.F0(x) }"
    for n in range(depth):
        inner = calls or (f"local.F{n + 1}(a)" if n + 1 < depth else "Neg(a)")
        text += '<domain: "local", opset_import: ["" : 18]>'
        text += f"F{n} (a) => (b) {{ l = {inner}  r = {inner}  b = Add(l, r) }}"
    with pytest.raises(sc.ModelError, match=cause):
        sc.load(path_of(text))


def test_negative_integers_that_decide_a_shape_are_symbolic_too(path_of):
    model = sc.load(path_of("g (float[50] x, int64[1] k) => (y) <int64[1] end = {50}> { y = Slice(x, k, end) }"))
    for k in range(2, 30):
        assert model(floats(50), ints(-k))["y"].tolist() == floats(50)[-k:].tolist()
    assert model.trace_count == 2


def test_a_small_weight_trains_although_it_also_decides_a_size(path_of):
    text = """g (float[3] x) => (y) <float[3] w = {1, 2, 3}, int64[1] start = {0}> {
        h = Mul(x, w)  k = ArgMax(h)  y = Slice(h, start, k)
    }"""
    model = sc.load(path_of(text))
    assert sc.grad(lambda model: model([4.0, 5.0, 6.0])["y"].sum())(model)["w"].tolist() == [4, 5, 0]
    assert model.outputs["y"].dtype is None
