"""Writes the small TensorFlow models of this folder, and what TensorFlow computes with them. It needs TensorFlow.

Each NAME.zip holds a model. cases.json lists calls of it in their order, with their inputs and outputs.
"""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
HERE = Path(__file__).parent
X = np.array([[1, -2, 3], [0.5, 4, -1]], np.float32)
W = np.arange(9, dtype=np.float32).reshape(3, 3) / 10 - 0.3
WORDS = np.array(["b", "é", "nothing", "a"], object)
cases = {}


def plain(x):
    x = np.asarray(x)
    if x.dtype.kind in "OSU":
        words = [word.decode() if isinstance(word, bytes) else word for word in x.ravel().tolist()]
        return {"dtype": "str", "shape": x.shape, "data": words}
    return {"dtype": str(x.dtype), "shape": x.shape, "data": x.ravel().tolist()}


def record(case, inputs, outputs):
    call = {part: {key: plain(x) for key, x in named.items()} for part, named in (("in", inputs), ("out", outputs))}
    cases.setdefault(case, []).append(call)


def keep(name, folder):
    shutil.make_archive(HERE / name, "zip", folder)


class Second(tf.Module):
    """TensorFlow 2, with a signature for each feature."""

    def __init__(self, vocabulary):
        self.w = tf.Variable(W, name="w")
        self.fixed = tf.Variable([1.0, 2.0, 3.0], trainable=False, name="fixed")
        self.total = tf.Variable(tf.zeros(3), trainable=False, name="total")
        self.label = tf.Variable(["x", "yz"], name="label", trainable=False)
        self.listed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [10, 20]), -1)
        self.filed = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(vocabulary, "int64", -1, "string", -2), "?"
        )
        self.learned = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1.0])
        self.learned.insert(["a"], [[1.0, 2.0]])

    @tf.function
    def layer(self, x):
        return x @ self.w * np.float32([2, 3, 4])

    def dense(self, x):
        values, indices = tf.math.top_k(self.layer(self.layer(x)) + self.fixed, 2)
        return {"w": values, "indices": indices, "rows": tf.gather(self.w, indices), "label": tf.identity(self.label)}

    def stateful(self, x):
        before = self.total.read_value()
        self.total.assign_add(x[0])
        if x[0, 0] > 0:
            self.total.assign(self.total * 2)
        for row in x:
            self.total.assign_sub(row / 4)
        return {"before": before}

    def control(self, x, n):
        rows, y = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[None, 3]), x
        for i in tf.range(n):
            y = tf.tanh(y @ self.w) if i % 2 == 0 else y + 1
            rows = rows.write(i, y)
        picked = tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * x])
        return {"y": y, "rows": rows.concat(), "picked": picked, "mapped": tf.map_fn(tf.reduce_sum, x)}

    def lists(self, x):
        raw, kind = tf.raw_ops, {"element_dtype": tf.float32}
        items = raw.EmptyTensorList(element_shape=[3], max_num_elements=-1, **kind)
        for row in (x[0], x[1], -x[0]):
            items = raw.TensorListPushBack(input_handle=items, tensor=row)
        items, last = raw.TensorListPopBack(input_handle=items, element_shape=[3], **kind)
        items = raw.TensorListResize(input_handle=items, size=4)
        scattered = raw.TensorListScatterV2(tensor=x, indices=[2, 0], element_shape=-1, num_elements=4)
        pieces = raw.TensorListSplit(tensor=x, element_shape=[-1, 3], lengths=[0, 2])
        joined, lengths = raw.TensorListConcat(input_handle=pieces, **kind)
        return {
            "last": last,
            "length": raw.TensorListLength(input_handle=items),
            "gathered": raw.TensorListGather(input_handle=items, indices=[3, 1], element_shape=[3], **kind),
            "scattered": raw.TensorListStack(input_handle=scattered, element_shape=-1, **kind),
            "joined": joined,
            "lengths": lengths,
        }

    def tables(self, words):
        found = self.learned.lookup(words)
        self.learned.insert(words[:1], found[:1] + 5)
        names = self.filed.lookup(tf.constant([2, 7, 0], tf.int64))
        return {"ids": self.listed.lookup(words), "names": names, "found": found, "size": self.filed.size()}


def second_generation(folder, vocabulary):
    module, x = Second(vocabulary), tf.TensorSpec([None, 3])
    calls = {
        "dense": ([x], [{"x": X}]),
        "stateful": ([x], [{"x": X}, {"x": -X}, {"x": X[:1]}, {"x": X}]),
        "control": ([x, tf.TensorSpec([], tf.int32)], [{"x": X, "n": np.int32(n)} for n in (1, 3, 2)]),
        "lists": ([x], [{"x": X}]),
        "tables": ([tf.TensorSpec([None], tf.string)], [{"words": WORDS}] * 2),
    }
    signatures = {n: tf.function(getattr(module, n)).get_concrete_function(*specs) for n, (specs, _) in calls.items()}
    tf.saved_model.save(module, folder, signatures)
    loaded = tf.saved_model.load(folder)
    for name, (_, feeds) in calls.items():
        for feed in feeds:
            record(f"second:{name}", feed, loaded.signatures[name](**{k: tf.constant(v) for k, v in feed.items()}))
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(module.control(tf.constant(X), tf.constant(3))["rows"])
    record("gradient", {"x": X, "n": np.int32(3)}, {"w": tape.gradient(loss, module.w)})
    keep("second", folder)


def frames(x, n, w):
    """Loops and branches in each other, with one predicate used twice."""

    def turn(i, y, rows):
        y = v1.cond(tf.equal(i % 2, 0), lambda: tf.tanh(y @ w), lambda: y + 1)
        _, y = v1.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))
        return i + 1, y, rows.write(i, y)

    _, y, rows = v1.while_loop(lambda i, *_: i < n, turn, (0, x, tf.TensorArray(tf.float32, n, element_shape=[2, 3])))
    big = n > 1

    def doubled():
        return v1.while_loop(lambda z: tf.reduce_max(z) < 20, lambda z: z * 2, [x], return_same_structure=False)

    first, flag = v1.cond(big, lambda: (doubled(), 1), lambda: (v1.cond(n > 0, lambda: -x, lambda: x * x), 2))
    again = v1.cond(big, lambda: first + 1, lambda: first - 1)

    def unsupported():
        return tf.raw_ops.AddManySparseToTensorsMap(sparse_indices=[[0, 0]], sparse_values=[1.0], sparse_shape=[1, 1])

    never = v1.cond(tf.constant(False), unsupported, lambda: tf.constant([4], tf.int64))
    results = {"y": y, "rows": rows.stack(), "again": again, "flag": flag, "never": never}
    return {name: tf.identity(value, name) for name, value in (results | {"scanned": tf.scan(tf.add, x)}).items()}


def frozen(folder):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, n = v1.placeholder(tf.float32, [2, 3], "x"), v1.placeholder(tf.int32, [], "n")
        outputs = frames(x, n, tf.constant(W, name="w"))
        for count in (0, 1, 3):
            record("frozen", {"x": X, "n": np.int32(count)}, session.run(outputs, {x: X, n: count}))
        tf.io.write_graph(graph, folder, "frozen.pb", as_text=False)
    keep("frozen", folder)


def first_generation(folder, vocabulary):
    """Variables by reference, one of them saved in slices, and a table that the main op fills from an asset."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, words = v1.placeholder(tf.float32, [None, 3], "features"), v1.placeholder(tf.string, [None], "words")
        w = v1.get_variable("w", initializer=W, use_resource=False)
        calls = v1.get_variable("calls", initializer=0, trainable=False, use_resource=False)
        parts = v1.get_variable("parts", [130, 2], partitioner=v1.fixed_size_partitioner(2))
        local = v1.Variable(tf.range(3.0) * 2, trainable=False, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(vocabulary, "string", -2, "int64", -1), -1)
        outputs = {
            "y": tf.add(x @ w, local, "sum"),
            "count": v1.assign_add(calls, 1) + 0,
            "ids": table.lookup(words),
            "rows": tf.convert_to_tensor(parts)[63:67],
        }
        setup = tf.group(v1.local_variables_initializer(), v1.tables_initializer())
        session.run([v1.global_variables_initializer(), setup])
        builder = v1.saved_model.Builder(folder)
        signature = v1.saved_model.predict_signature_def({"x": x, "words": words}, outputs)
        assets = graph.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], {"only": signature}, assets, main_op=setup)
        builder.save()
        for _ in range(2):
            record("first:only", {"x": X, "words": WORDS}, session.run(outputs, {x: X, words: WORDS}))
    keep("first", folder)


def counted(x, w):
    """Loops whose turns follow from the length of x. Those named "odd" cannot be scans."""
    n = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, n).unstack(x)

    def blank(size, **options):
        return tf.TensorArray(tf.float32, size, element_shape=[3], **options)

    def recur(t, h, out):
        h = tf.tanh(rows.read(t) + tf.linalg.matvec(w, h))
        return t + 1, h, out.write(t, h)

    def until(limit, body, *start, **options):
        return tf.while_loop(lambda t, *_: t < limit, body, start, **options)

    steps, last, out = until(n, recur, 0, tf.zeros(3), blank(n), maximum_iterations=1000)
    again = tf.TensorArray(tf.float32, n, clear_after_read=False).unstack(x)
    shapes = tf.TensorShape([]), tf.TensorShape([None])
    results = {
        "steps": steps,
        "last": last,
        "all": out.stack(),
        "mapped": tf.map_fn(lambda row: row * w[0], x),
        "lagged": until(n, lambda t, y: (t + 1, y / 2 + again.read(t - 1) * again.read(t)), 1, tf.ones(3))[1],
        "grown": until(n, lambda t, ys: (t + 1, ys.write(t, -again.read(t))), 0, blank(0, dynamic_size=True))[
            1
        ].stack(),
        "odd_part": until(n, lambda t, ys: (t + 1, ys.write(t, again.read(t))), 0, blank(n + 1))[1].stack(),
        "odd_order": until(n, lambda t, ys: (t + 1, ys.write(n - 1 - t, again.read(t))), 0, blank(n))[1].stack(),
        "odd_step": until(n, lambda t, y: (t + 2, y + again.read(t)), 0, tf.zeros(3))[1],
        "odd_shape": until(n, lambda t, y: (t + 1, tf.concat([y, x[t]], 0)), 0, x[0], shape_invariants=shapes)[1],
    }
    if v1.control_flow_v2_enabled():  # only there may an item be written twice
        results["only"] = until(n, lambda t, ys: (t + 1, ys.write(0, again.read(t))), 0, blank(1))[1].stack()
    return {name: tf.identity(value, name) for name, value in results.items()}


def counted_loops(folder, name):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        outputs = counted(x, tf.constant(W, name="w"))
        tf.io.write_graph(graph, folder, "counted.pb", as_text=False)
        gradient = tf.gradients(tf.reduce_sum(outputs["all"]) + tf.reduce_sum(outputs["lagged"]), x)[0]
        for length in (4, 2, 1, 7):
            feed = np.sin(np.arange(3 * length, dtype=np.float32)).reshape(length, 3)
            record(name, {"x": feed}, session.run(outputs, {x: feed}))
        record(f"gradient:{name}", {"x": feed}, {"x": session.run(gradient, {x: feed})})
    keep(name, folder)


def after(check, x):
    with tf.control_dependencies([check]):
        return x * 2


def scaled_rows(x):
    return tf.map_fn(lambda row: after(tf.debugging.assert_positive(row, message="a row"), row), x)


def with_checked_condition(x):
    def condition(t, _):
        with tf.control_dependencies([tf.debugging.assert_positive(x, message="the condition")]):
            return t < 2

    return tf.while_loop(condition, lambda t, y: (t + 1, y * 2), (0, x))[1]


def pushed(x):
    items = tf.raw_ops.EmptyTensorList(element_shape=[3], max_num_elements=2, element_dtype=tf.float32)

    def body(t, items):
        return t + 1, tf.raw_ops.TensorListPushBack(input_handle=items, tensor=x[t])

    items = tf.while_loop(lambda t, _: t < tf.shape(x)[0], body, (0, items))[1]
    return tf.raw_ops.TensorListStack(input_handle=items, element_shape=[3], element_dtype=tf.float32)


@tf.function
def checking_in_passing(x):
    tf.debugging.check_numerics(x, "a function")
    tf.ensure_shape(x, [1, 3])  # TensorFlow prunes this one
    return x * 2


GOOD, TALL = abs(X), np.ones((3, 3), np.float32)
SPOILED = np.where(X > 0, X, np.float32(np.inf))

# A model's function, and an input that it rejects
CHECKED = {
    "values": (lambda x: after(tf.debugging.assert_positive(x, message="the values"), x), X),
    "sizes": (lambda x: after(tf.debugging.assert_less(tf.shape(x)[0], 3, message="the sizes"), x), TALL),
    "shape": (lambda x: tf.ensure_shape(x, [2, 3]) * 2, TALL),
    "numerics": (lambda x: tf.debugging.check_numerics(x, "the numerics") * 2, SPOILED),
    "function": (checking_in_passing, SPOILED),
    "loop": (scaled_rows, X),
    "condition": (with_checked_condition, X),
    "branch": (lambda x: tf.cond(x[0, 1] > 0, lambda: x * 2, lambda: after(tf.Assert(False, ["a branch"]), x)), X),
    "list": (pushed, TALL),
}


def checks(folder):
    """As the signatures of a SavedModel, and with TensorFlow 1's control flow as the outputs of a GraphDef."""
    spec, module = tf.TensorSpec([None, 3], name="x"), tf.Module()
    signatures = {
        name: tf.function(lambda x, f=f: {"y": f(x)}, autograph=False).get_concrete_function(spec)
        for name, (f, _) in CHECKED.items()
    }
    tf.saved_model.save(module, f"{folder}/checks", signatures)
    keep("checks", f"{folder}/checks")
    loaded = tf.saved_model.load(f"{folder}/checks")
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        outputs = {name: tf.identity(f(x), f"y_{name}") for name, (f, _) in CHECKED.items()}
    v1.enable_control_flow_v2()
    tf.io.write_graph(graph, f"{folder}/frames", "checks.pb", as_text=False)
    keep("checks_frames", f"{folder}/frames")
    session, calls = v1.Session(graph=graph), {}
    for name, (_, bad) in CHECKED.items():
        y = loaded.signatures[name](x=tf.constant(GOOD))["y"]
        assert np.array_equal(y, session.run(outputs[name], {x: GOOD}))
        with unittest.TestCase().assertRaises(tf.errors.InvalidArgumentError, msg=name):
            loaded.signatures[name](x=tf.constant(bad))
        with unittest.TestCase().assertRaises(tf.errors.InvalidArgumentError, msg=name):
            session.run(outputs[name], {x: bad})
        calls[name] = {"good": plain(GOOD), "bad": plain(bad), "y": plain(y)}
    (HERE / "checks.json").write_text(json.dumps(calls) + "\n")


def sliced(folder):
    """A variable that is larger than a shard."""
    module = tf.Module()
    module.w = tf.Variable(np.arange(120, dtype=np.float32).reshape(4, 30))
    read = tf.function(lambda x: {"y": x @ module.w})
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(100))
    tf.saved_model.save(module, folder, read.get_concrete_function(tf.TensorSpec([4, 4], name="x")), options)
    x = np.eye(4, dtype=np.float32)
    record("sliced", {"x": x}, tf.saved_model.load(folder).signatures["serving_default"](x=tf.constant(x)))
    keep("sliced", folder)


with tempfile.TemporaryDirectory() as scratch:
    checks(scratch)
    sliced(f"{scratch}/sliced")
    Path(scratch, "vocabulary.txt").write_text("a\nb\né\n")
    second_generation(f"{scratch}/second", f"{scratch}/vocabulary.txt")
    counted_loops(f"{scratch}/counted", "counted")
    v1.disable_control_flow_v2()
    counted_loops(f"{scratch}/counted_frames", "counted_frames")
    frozen(f"{scratch}/frozen")
    first_generation(f"{scratch}/first", f"{scratch}/vocabulary.txt")
(HERE / "cases.json").write_text(json.dumps(cases) + "\n")
