"""Decoders whose caches are fed back, against ONNX Runtime: they append in place, and nobody can tell but by memory."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import secant as sc
from tests.interop.building import assert_close, build, floats, node, onnxruntime_session, save

HEADS, KV_HEADS, WIDTH = 4, 2, 16
ANGLES = {"cos": np.cos(floats(4200, 8)), "sin": np.sin(floats(4200, 8))}
CACHE = sc.Spec(("batch", KV_HEADS, "past", WIDTH))
ROWS = {name: sc.Spec(("batch", "new", heads * WIDTH)) for name, heads in zip("qkv", (HEADS, KV_HEADS, KV_HEADS))}
LENGTHS = {"last": sc.Spec(("batch",), sc.int32), "total": sc.Spec((), sc.int32)}
OUTPUTS = "y,keys,values"


def grouped(more="", inputs=(), outputs=OUTPUTS, constants=(), **attributes):
    """GroupQueryAttention, with more operands after its tables of angles."""
    attributes |= {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
    only = node("GroupQueryAttention", "q,k,v,past_keys,past_values,last,total,cos,sin" + more, outputs, **attributes)
    specs = ROWS | {
        "k": sc.Spec(("batch", "added", KV_HEADS * WIDTH)),
        "v": sc.Spec(("batch", "added", KV_HEADS * WIDTH)),
    }
    specs |= {"past_keys": CACHE, "past_values": CACHE} | LENGTHS | dict(inputs)
    proto = build([only], specs, ANGLES | dict(constants), outputs, opset=21)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def standard():
    only = node("Attention", "q,k,v,,past_keys,past_values", OUTPUTS, q_num_heads=HEADS, kv_num_heads=KV_HEADS)
    return build([only], ROWS | {"past_keys": CACHE, "past_values": CACHE}, outputs=OUTPUTS, opset=23)


def spelled_out(scatters=False):
    """As exporters write it, or with a cache of a fixed capacity."""
    nodes = []
    for rows, cache in (("k", "keys"), ("v", "values"), ("q", "")):
        nodes += [
            node("Reshape", f"{rows},split", f"{rows}4"),
            node("Transpose", f"{rows}4", f"{rows}t", perm=[0, 2, 1, 3]),
        ]
        if cache and scatters:
            nodes.append(node("TensorScatter", f"past_{cache},{rows}t,at", cache))
        elif cache:
            nodes.append(node("Concat", f"past_{cache},{rows}t", cache, axis=-2))
    nodes += [node("Transpose", "keys", "columns", perm=[0, 1, 3, 2]), node("MatMul", "qt,columns", "scores")]
    nodes += [node("Softmax", "scores", "weights"), node("MatMul", "weights,values", "y")]
    specs = (
        ROWS
        | {"q": ROWS["k"], "past_keys": CACHE, "past_values": CACHE}
        | ({"at": sc.Spec(("batch",), sc.int64)} if scatters else {})
    )
    return build(nodes, specs, {"split": np.array([0, 0, KV_HEADS, WIDTH])}, OUTPUTS, opset=24)


def with_wide_softmax(proto):
    """ONNX Runtime sums a softmax in float32, which over thousands of equal scores is off by 5e-5."""
    wide = copy.deepcopy(proto)
    del wide.graph.node[:]
    for each in proto.graph.node:
        if each.op_type == "Softmax":
            widen, narrow = node("Cast", each.input[0], "wide", to=11), node("Cast", "soft", each.output[0], to=1)
            wide.graph.node.extend([widen, node("Softmax", "wide", "soft"), narrow])
        else:
            wide.graph.node.append(each)
    return wide


class Pair:
    """A model and its oracle."""

    def __init__(self, proto, folder, device="cpu"):
        self.model = sc.load(save(proto, folder), device=device)
        self.session = onnxruntime_session(with_wide_softmax(proto).SerializeToString())

    def feed(self, past, lengths, new=1, seed=0, **others):
        lengths = np.array(lengths, np.int32)
        widths = {"q": self.model.inputs["q"].shape[2], "k": KV_HEADS * WIDTH, "v": KV_HEADS * WIDTH}
        given = {name: floats(len(lengths), new, widths[name], seed=3 * seed + i) for i, name in enumerate(widths)}
        given |= {"past_keys": past[0], "past_values": past[1], "last": lengths - 1, "total": np.array(lengths.max())}
        given |= {"at": (lengths - new).astype(np.int64)} | others
        return {name: given[name] for name in self.model.inputs}

    def step(self, pasts, lengths, new=1, seed=0, **others):
        """From secant's and the oracle's pasts to their presents, with the other results compared."""
        y, *ours = self.model(self.feed(pasts[0], lengths, new, seed, **others)).values()
        want, *theirs = self.session.run(None, self.feed(pasts[1], lengths, new, seed, **others))
        assert_close(y, want)
        for got, shown in zip(ours[2:], theirs[2:], strict=True):
            assert_close(got, shown)
        return ours[:2], theirs[:2]


def empty(batch, capacity=0):
    return [[np.zeros((batch, KV_HEADS, capacity, WIDTH), np.float32)] * 2] * 2


def assert_same_caches(pasts):
    for got, want in zip(*pasts, strict=True):
        assert_close(got, want)


# name -> the model, and its cache's capacity, or 0 if that grows
DECODERS = {
    "GroupQueryAttention": (grouped, 0),
    "GroupQueryAttention, shared buffer": (grouped, 4200),
    "Attention": (standard, 0),
    "Concat": (spelled_out, 0),
    "TensorScatter": (lambda: spelled_out(scatters=True), 4200),
}


@pytest.fixture(params=DECODERS)
def decoder(request, tmp_path):
    make, capacity = DECODERS[request.param]
    return Pair(make(), tmp_path), capacity


def test_every_present_keeps_its_value_while_the_cache_grows(decoder):
    pair, capacity = decoder
    history = [pair.step(empty(2, capacity), [120, 120], new=120)]
    for length in range(121, 135):
        history.append(pair.step(history[-1], [length] * 2, seed=length))
    for pasts in history:
        assert_same_caches(pasts)


def test_a_step_allocates_no_cache(decoder):
    pair, capacity = decoder
    known = [floats(1, KV_HEADS, capacity or 4000, WIDTH) * (np.arange(capacity or 4000) < 4000)[:, None]] * 2
    past = known
    for length in range(4001, 4008):
        before = sc.debug.memory(reset_peak=True).peak_bytes if length == 4007 else 0
        kept, (_, *past) = past, pair.model(pair.feed(past, [length])).values()
    assert sc.debug.memory().peak_bytes - before < kept[0].nbytes // 2


def test_one_past_may_be_continued_in_several_ways_at_once(decoder):
    pair, capacity = decoder
    trunk = pair.step(pair.step(empty(1, capacity), [5], new=5), [6])

    def branch(seed):
        pasts = trunk
        for length in range(7, 12):
            pasts = pair.step(pasts, [length], seed=100 * seed + length)
        return pasts

    with ThreadPoolExecutor(4) as pool:
        for pasts in [*pool.map(branch, range(8)), trunk]:
            assert_same_caches(pasts)


def test_writing_to_a_present_changes_no_other(decoder):
    pair, capacity = decoder
    earlier = pair.step(pair.step(empty(1, capacity), [5], new=5), [6])
    ours, theirs = pair.step(earlier, [7])
    ours[0][:, :, 2], theirs[0][:, :, 2] = 1, 1
    assert_same_caches(pair.step((ours, theirs), [8]))
    assert_same_caches(earlier)


def test_a_cache_that_stands_for_keys_and_values_stays_right(decoder):
    pair, capacity = decoder
    ours, theirs = pair.step(pair.step(empty(1, capacity), [5], new=5), [6])
    for twin in (ours[0].copy(), ours[0]):
        assert_same_caches(pair.step(([ours[0], twin], [theirs[0]] * 2), [7]))


@pytest.mark.parametrize("capacity", [0, 12])
def test_sequences_of_unequal_length_and_a_rollback(capacity, device, tmp_path):
    pair = Pair(grouped(), tmp_path, device)
    history = [pair.step(empty(2, capacity), [5, 2], new=5)]
    for seed, lengths in enumerate([[6, 3], [7, 4], [8, 5], [5, 5], [6, 6]]):
        history.append(pair.step(history[-1], lengths, seed=seed))
    for pasts in history:
        assert_same_caches(pasts)


@pytest.mark.parametrize(
    ("lengths", "new", "total", "cause"),
    [
        ([9], 1, 9, "counts more keys than past_key and key hold"),
        ([4], 1, 9, "counts more keys than past_key and key hold"),
        ([9], 1, 4, "seqlens_k must be from 0"),
        ([1], 2, 5, "must count all the queries"),
    ],
)
def test_lengths_that_do_not_fit_raise_and_leave_the_past_usable(lengths, new, total, cause, tmp_path):
    pair = Pair(grouped(), tmp_path)
    pasts = pair.step(pair.step(empty(1), [2], new=2), [3])
    with pytest.raises(sc.SecantError, match=cause):
        pair.model(pair.feed(pasts[0], lengths, new, total=np.array(total, np.int32)))
    assert_same_caches(pair.step(pasts, [4]))


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_sliding_window_cache_evicts_as_onnxruntime_does(capacity, device, tmp_path):
    bias = {"bias": sc.Spec((1, HEADS, "new", "all"))}
    pair = Pair(grouped(",,bias", bias, sliding_window_cache=1, local_window_size=3), tmp_path, device)
    pasts, length = empty(1, capacity), 0
    for new in (2, 1, 1, 7, 1, 1, 1):
        length += new
        pasts = pair.step(pasts, [length], new, seed=length, bias=floats(1, HEADS, new, length))
        resident = length - -(-max(length - capacity, 0) // (capacity - 2)) * (capacity - 2)
        for got, want in zip(*pasts):
            assert_close(got[:, :, :resident], want[:, :, :resident])


@pytest.mark.parametrize("sliding", [0, 1])
def test_padded_chunks_append_only_their_tokens(sliding, tmp_path):
    chunks = {"counts": sc.Spec(("batch",), sc.int32)}
    pair = Pair(grouped(",,,,,,,,counts", chunks, sliding_window_cache=sliding, local_window_size=3), tmp_path)
    (ours, theirs), lengths = empty(2, 4 if sliding else 16), np.zeros(2, np.int32)
    for seed, counts in enumerate(np.array([[3, 1], [2, 0], [3, 3], [1, 2]], np.int32)):
        lengths += counts
        others = {"counts": counts, "total": np.array(16, np.int32)}
        y, *ours = pair.model(pair.feed(ours, lengths, 3, seed, **others)).values()
        want, *theirs = pair.session.run(None, pair.feed(theirs, lengths, 3, seed, **others))
        is_token = np.arange(3) < counts[:, None]
        assert_close(np.asarray(y)[is_token], want[is_token])


@pytest.mark.parametrize(
    "attributes",
    [
        {"causal": 0},
        {"smooth_softmax": 1, "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"},
        {"qk_output": 1, "outputs": OUTPUTS + ",shown", "local_window_size": 3, "softcap": 2.0},
        {"qk_output": 2, "outputs": OUTPUTS + ",shown"},
    ],
    ids=str,
)
def test_other_forms(attributes, tmp_path):
    pair = Pair(grouped(**attributes), tmp_path)
    assert_same_caches(pair.step(pair.step(empty(1), [4], new=4), [6], new=2))


def test_a_layer_without_keys_reads_the_cache_of_another(tmp_path):
    pair, nothing = Pair(grouped(), tmp_path), floats(1, 0, KV_HEADS * WIDTH)
    pasts = pair.step(empty(1, 6), [5], new=5)
    assert_same_caches(pair.step(pasts, [5], new=2, k=nothing, v=nothing))


def test_queries_and_keys_are_normalized_before_they_are_rotated(tmp_path):
    """ONNX Runtime has no kernel for that on the CPU, so the oracle is given the normalized rows."""
    weights = {"q_norm": floats(WIDTH), "k_norm": floats(WIDTH, seed=1)}
    proto = grouped(",,,,,,q_norm,k_norm", constants=weights, qk_norm_epsilon=0.1, k_norm_epsilon=0.5)
    plain = Pair(grouped(), tmp_path)
    feed = plain.feed(empty(1)[0], [3], new=3)
    found = sc.load(save(proto, tmp_path, "normalized.onnx"))(feed).values()
    for name, epsilon in (("q", 0.1), ("k", 0.5)):
        heads = feed[name].reshape(1, 3, -1, WIDTH)
        heads = heads / np.sqrt(np.mean(heads**2, axis=-1, keepdims=True) + epsilon) * weights[f"{name}_norm"]
        feed[name] = heads.reshape(1, 3, -1)
    for got, want in zip(found, plain.session.run(None, feed), strict=True):
        assert_close(got, want)


def test_padding_by_a_bias_of_minus_infinity_gives_no_nan(device, tmp_path):
    bias = np.broadcast_to(np.float32([-np.inf, 0, 0]), (1, 1, 3, 3)).copy()
    Pair(grouped(",,bias", {"bias": bias}), tmp_path, device).step(empty(1), [3], new=3, bias=bias)
    only = node("MultiHeadAttention", "q,q,q,,,bias", num_heads=2, unidirectional=1, domain="com.microsoft")
    proto = build([only], feed := {"q": floats(1, 3, 16), "bias": bias})
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    pair = Pair(proto, tmp_path, device)
    assert_close(pair.model(feed)["y"], pair.session.run(None, feed)[0])


def test_a_fed_back_cache_serves_every_transform(tmp_path):
    pair = Pair(grouped(), tmp_path)
    ours, theirs = pair.step(pair.step(pair.step(empty(1), [4], new=4), [5]), [6])

    def slope(past):
        feed = pair.feed(past, [7])
        return sc.grad(lambda keys: pair.model(feed | {"past_keys": keys})["y"].sum())(past[0])

    assert_array_equal(slope(ours), slope([sc.asarray(np.array(x)) for x in ours]))
    with sc.debug.profile() as profile:
        pasts = pair.step((ours, theirs), [7])
    assert "attention" in str(profile) or "matmul" in str(profile)
    with sc.debug.stop_at_nan():
        pasts = pair.step(pasts, [8])
    assert_same_caches(pair.step(pasts, [9]))
