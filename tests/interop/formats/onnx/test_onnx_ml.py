"""The domain ai.onnx.ml against ONNX Runtime: single nodes with awkward attributes, and scikit-learn's own models."""

import copy
import itertools
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from skl2onnx import to_onnx
from sklearn import (
    ensemble,
    linear_model,
    neighbors,
    pipeline,
    preprocessing,
    svm,
)

import secant as sc
from secant.cli.app import main
from tests.interop.building import assert_close, build, floats, ints, node, onnxruntime_session, save

COMPARISONS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TESTED_APART = {"TreeEnsembleClassifier", "TreeEnsembleRegressor"}  # from the tables NODES and MAPS
EDGES = np.array([-np.inf, -1.5, -1, 0, 1e-45, 0.1, 1, np.nextafter(np.float32(1), 2), 2, np.inf, np.nan])


def ml_model(op, x, outputs="y", version=3, constants=(), **attributes):
    spec = sc.Spec(("rows", *x.shape[1:]), x.dtype if x.dtype != object else str)
    names = ",".join(["x", *dict(constants)])
    proto = build([node(op, names, outputs, domain="ai.onnx.ml", **attributes)], {"x": spec}, constants, outputs)
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return proto


def assert_same(got, want, tolerance=1e-5):
    if isinstance(want, list):
        assert [list(row) for row in got] == [list(row) for row in want]
        assert_close(*(np.array([list(row.values()) for row in rows]) for rows in (got, want)), tolerance)
    elif want.dtype == object:
        assert got.tolist() == want.tolist()
    else:
        assert_close(got, want, tolerance)


def assert_agrees(proto, folder, *inputs, device="cpu", tolerance=1e-5):
    path = save(proto, folder)
    model, session = sc.load(path, device=device), onnxruntime_session(path)
    for x in inputs:
        feed = x if isinstance(x, dict) else {next(iter(model.inputs)): x}
        for got, want in zip(model(feed).values(), session.run(None, feed), strict=True):
            assert_same(got, want, tolerance)
    return model


def random_trees(rng, trees, targets, prefix="target", per_leaf=2, depth=5):
    """The attributes of the older ops, with every mode, the edges of the floats as thresholds, and shuffled ids."""
    nodes, votes = [], []

    def grow(tree, ids, left):
        own, place = next(ids), len(nodes)
        nodes.append((tree, own, 0, 0.0, "LEAF", 0, 0, 0))
        if left and rng.random() < 0.85:
            test = int(rng.integers(4)), float(rng.choice(EDGES)), rng.choice(COMPARISONS)
            false = grow(tree, ids, left - 1)
            nodes[place] = (tree, own, *test, grow(tree, ids, left - 1), false, int(rng.integers(2)))
        else:
            votes.extend((tree, own, int(t), rng.normal()) for t in rng.choice(targets, per_leaf, replace=False))
        return own

    for tree in range(trees):
        grow(tree, itertools.chain([0], (rng.permutation(2 ** (depth + 1)) + 1).tolist()), depth)
    names = "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    attributes = {f"nodes_{name}": list(column) for name, column in zip(names.split(), zip(*nodes))}
    return attributes | {
        f"{prefix}_{x}": list(c) for x, c in zip(["treeids", "nodeids", "ids", "weights"], zip(*votes))
    }


def edge_rows(rng, count, dtype=np.float32):
    return rng.choice(EDGES, (count, 4)).astype(np.float32).astype(dtype)


def test_every_comparison_treats_missing_and_infinite_values_as_onnxruntime_does(tmp_path, device):
    rng = np.random.default_rng(0)
    batches = [edge_rows(rng, count) for count in (301, 1, 7, 0)]
    proto = ml_model("TreeEnsembleRegressor", batches[0], n_targets=3, **random_trees(rng, 13, 3))
    assert_agrees(proto, tmp_path, *batches[:3], device=device)
    assert sc.load(tmp_path / "model.onnx", device=device)(batches[3])["y"].shape == (0, 3)


@pytest.mark.parametrize(
    ("aggregate", "transform", "targets"),
    [("AVERAGE", "LOGISTIC", 23), ("MIN", "SOFTMAX", 9), ("MAX", "SOFTMAX_ZERO", 9), ("SUM", "LOGISTIC", 1)],
)
def test_trees_are_aggregated_and_transformed(tmp_path, aggregate, transform, targets):
    rng = np.random.default_rng(1)
    options = {"aggregate_function": aggregate, "post_transform": transform, "n_targets": targets}
    options["base_values"] = floats(targets) if transform == "LOGISTIC" else None
    x, trees = edge_rows(rng, 50), random_trees(rng, 5, targets, per_leaf=targets if aggregate == "AVERAGE" else 1)
    assert_agrees(ml_model("TreeEnsembleRegressor", x, **trees, **options), tmp_path, x)


def test_the_bits_depend_on_neither_the_threads_nor_the_batch(tmp_path, monkeypatch):
    rng = np.random.default_rng(2)
    x = edge_rows(rng, 500)
    model = sc.load(save(ml_model("TreeEnsembleRegressor", x, n_targets=2, **random_trees(rng, 21, 2)), tmp_path))
    whole = np.asarray(model(x)["y"])
    monkeypatch.setattr(sc.config, "num_threads", 1)
    np.testing.assert_array_equal(model(x)["y"], whole)
    np.testing.assert_array_equal(model(x[:5])["y"], whole[:5])
    np.testing.assert_array_equal(sc.vmap(model)(x.reshape(2, 250, 4))["y"], whole.reshape(2, 250, 2))
    assert not np.any(sc.grad(lambda rows: model(rows)["y"].sum())(sc.ones((3, 4))))


@pytest.mark.parametrize(("classes", "options"), [(5, {}), (3, {"base_values": [0.5, -1.0, 0.0]})])
def test_a_class_without_a_vote_is_no_label(tmp_path, classes, options):
    rng = np.random.default_rng(3)
    x, trees = edge_rows(rng, 90), random_trees(rng, 2, classes, "class", per_leaf=1)
    labels = list("vwxyz"[:classes])
    assert_agrees(
        ml_model("TreeEnsembleClassifier", x, "y,z", classlabels_strings=labels, **trees, **options), tmp_path, x
    )


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
REGRESSOR = STUMP | {"n_targets": 1, "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0]}
ZERO_AND_ONE = np.float32([[0], [1]])


@pytest.mark.parametrize("weights", [[0.2, 0.7], [-0.2, 0.3]])
@pytest.mark.parametrize("column", [0, 1])
def test_a_binary_classifier_has_one_score(tmp_path, weights, column):
    votes = {"class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": [column] * 2, "class_weights": weights}
    given = STUMP | votes | {"nodes_values": [0.5, 0.0, 0.0], "classlabels_int64s": [5, 7]}
    for transform, base in itertools.product(["NONE", "LOGISTIC", "SOFTMAX"], [None] if column else [None, [0.05]]):
        proto = ml_model(
            "TreeEnsembleClassifier", ZERO_AND_ONE, "y,z", post_transform=transform, base_values=base, **given
        )
        assert_agrees(proto, tmp_path, ZERO_AND_ONE, device="reference")


def test_double_thresholds_are_not_rounded(tmp_path):
    doubles = {"nodes_values_as_tensor": [1 - 1e-12, 0, 0], "target_weights_as_tensor": [3.0, 4.0]}
    attributes = REGRESSOR | {name: numpy_helper.from_array(np.array(x)) for name, x in doubles.items()}
    x = np.array([[1 - 2e-12], [1 - 1e-12], [1 - 1e-13]])
    assert_agrees(ml_model("TreeEnsembleRegressor", x, **attributes), tmp_path, x)
    model = sc.load(save(ml_model("TreeEnsembleRegressor", ZERO_AND_ONE, **attributes), tmp_path))
    assert model(ZERO_AND_ONE)["y"].tolist() == [[3], [4]]


def indexed_tree(dtype=np.float32, **changes):
    """Sets of 5, 1 and 2 members, one below the other."""
    members = np.array([2, -1, 70, 9, 3, np.nan, 1, np.nan, -1, 2, np.nan], np.float32)
    tensors = {"nodes_modes": np.uint8([6, 6, 6, 1]), "nodes_splits": np.zeros(4, dtype)}
    tensors |= {"leaf_weights": np.arange(1, 6, dtype=dtype), "membership_values": members.astype(dtype)}
    attributes = {name: numpy_helper.from_array(x) for name, x in tensors.items()}
    attributes |= {"nodes_truenodeids": [0, 1, 2, 3], "nodes_trueleafs": [1] * 4, "nodes_featureids": [0, 1, 2, 3]}
    attributes |= {"nodes_falsenodeids": [1, 2, 3, 4], "nodes_falseleafs": [0, 0, 0, 1], "tree_roots": [0]}
    attributes |= {"leaf_targetids": [0, 1, 0, 1, 1], "n_targets": 2, "nodes_missing_value_tracks_true": [0, 1, 0, 1]}
    return ml_model("TreeEnsemble", np.zeros((1, 4), dtype), version=5, **attributes | changes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_are_searched(tmp_path, dtype):
    """ONNX Runtime truncates what it looks for in a set, so it judges only whole numbers."""
    rng, proto = np.random.default_rng(4), indexed_tree(dtype)
    model = assert_agrees(proto, tmp_path, rng.integers(-2, 11, (300, 4)).astype(dtype))
    x = edge_rows(rng, 300, dtype)
    assert_close(model(x)["y"], ReferenceEvaluator(proto).run(None, {"x": x})[0])


def test_trees_may_share_nodes(tmp_path):
    x = edge_rows(np.random.default_rng(4), 40)
    whole, part, both = (sc.load(save(indexed_tree(tree_roots=r), tmp_path))(x)["y"] for r in ([0], [2], [0, 2]))
    np.testing.assert_array_equal(both, whole + part)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "the node 1 twice"),
        ({"nodes_featureids": [-1, 0, 0]}, "the feature -1"),
        ({"nodes_featureids": [0, 0]}, "equally long"),
        ({"nodes_modes": ["BRANCH_XOR", "LEAF", "LEAF"]}, "BRANCH_XOR"),
        ({"target_ids": [0, 1]}, "the target 1"),
        ({"target_nodeids": [1, 3]}, "no node 3"),
        ({"n_targets": 2**40}, "targets"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
        ({"nodes_treeids": 3}, "malformed"),
    ],
)
def test_a_malformed_tree_is_refused_at_load(tmp_path, changes, complaint):
    attributes = REGRESSOR | {"nodes_values": [0.5, 0.0, 0.0], "target_weights": [1.0, 2.0]} | changes
    with pytest.raises(sc.ModelError, match=f"model.onnx.*TreeEnsembleRegressor.*{complaint}"):
        sc.load(save(ml_model("TreeEnsembleRegressor", ZERO_AND_ONE, **attributes), tmp_path))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes_falsenodeids": [1, 2, 1, 4]}, "cycle"),
        ({"nodes_falsenodeids": [1, 2, 4, 4]}, "the node 4"),
        ({"nodes_falsenodeids": [1, 2, 3, 5]}, "the leaf 5"),
        ({"tree_roots": [-1]}, "the root -1"),
        ({"membership_values": numpy_helper.from_array(np.float32([1, np.nan]))}, "1 sets"),
    ],
)
def test_a_malformed_indexed_tree_is_refused_at_load(tmp_path, changes, complaint):
    with pytest.raises(sc.ModelError, match=complaint):
        sc.load(save(indexed_tree(**changes), tmp_path))


def test_a_row_must_have_every_feature_that_a_tree_reads(tmp_path):
    model = sc.load(save(indexed_tree(nodes_featureids=[0, 1, 2, 4]), tmp_path))
    with pytest.raises(sc.ShapeError, match="feature 4"):
        model(np.zeros((1, 4), np.float32))


ROWS, WORDS = floats(6, 3), np.array([["b", "?"], ["a", "c"]], object)
GAPS = np.where(ROWS > 0.5, np.float32(np.nan), ROWS)
MACHINE = {"coefficients": floats(4), "support_vectors": floats(12), "rho": [0.2], "kernel_params": [0.3, 0.5, 3.0]}
NODES = [
    ("Scaler", ROWS.astype(float), {"offset": floats(3), "scale": floats(3, seed=1)}),
    ("Scaler", ints(1, 2), {"offset": [0.5], "scale": [3.0]}),
    *(("Normalizer", np.float32([[-3, 1, 2], [0, 0, 0], [-1, -2, -4]]), {"norm": x}) for x in ("MAX", "L1", "L2")),
    ("Binarizer", ROWS, {"threshold": 0.3}),
    ("Imputer", GAPS, {"imputed_value_floats": floats(3), "replaced_value_float": np.nan}),
    ("Imputer", ints(1, 2, 1)[None], {"imputed_value_int64s": [7], "replaced_value_int64": 1}),
    ("ArrayFeatureExtractor", ROWS[0], {"constants": {"at": ints(2, 0)[:, None]}}),
    ("ArrayFeatureExtractor", WORDS, {"constants": {"at": ints(1)}}),
    ("FeatureVectorizer", ROWS, {"constants": {"more": floats(6, 1)}, "inputdimensions": [2, 3]}),
    ("OneHotEncoder", ROWS * 2, {"cats_int64s": [1, -1, 0]}),
    ("OneHotEncoder", WORDS, {"cats_strings": ["c", "a", "b"]}),
    ("CategoryMapper", WORDS, {"cats_strings": ["a", "b", "a"], "cats_int64s": [4, 5, 6], "default_int64": 9}),
    ("CategoryMapper", ints(5, 0), {"cats_strings": ["a", "b"], "cats_int64s": [4, 5]}),
    ("LabelEncoder", WORDS, {"classes_strings": ["c", "b"], "version": 1}),
    ("LabelEncoder", ints(1, 7), {"classes_strings": ["c", "b"], "version": 1}),
    ("LabelEncoder", WORDS, {"keys_strings": ["a", "b"], "values_floats": [0.5, 2.0], "default_float": np.nan}),
    *(
        ("LabelEncoder", np.float32([np.nan, 2, 0]), {"keys_floats": [np.nan, 2, 2], "values_int64s": [1, 2, 3], **v})
        for v in ({"version": 2}, {"version": 4})
    ),
    ("LinearRegressor", ROWS, {"coefficients": floats(6), "targets": 2, "post_transform": "SOFTMAX"}),
    ("LinearRegressor", ROWS / 9, {"coefficients": floats(3), "intercepts": [0.5], "post_transform": "PROBIT"}),
    *(
        ("LinearClassifier", ROWS, {"coefficients": floats(3), "intercepts": [0.1], "classlabels_ints": [5, 7], **x})
        for x in ({}, {"post_transform": "LOGISTIC"})
    ),
    *(("SVMRegressor", ROWS, MACHINE | {"n_supports": 4, "kernel_type": x}) for x in ("POLY", "RBF", "SIGMOID")),
    ("SVMRegressor", ROWS, {"coefficients": floats(3), "rho": [0.1], "kernel_params": [0.0] * 3, "one_class": 1}),
    *(
        ("SVMClassifier", ROWS, MACHINE | {"vectors_per_class": [1, 3], "classlabels_ints": [5, 7], **x})
        for x in ({}, {"post_transform": "LOGISTIC"}, {"prob_a": [-2.0], "prob_b": [0.1]})
    ),
    ("SVMClassifier", ROWS, MACHINE | {"coefficients": floats(6), "classlabels_strings": ["a", "b"]}),
    ("ZipMap", ROWS, {"classlabels_int64s": [3, 5, 9]}),
]


@pytest.mark.parametrize(("op", "x", "attributes"), NODES, ids=[op for op, *_ in NODES])
def test_a_node_gives_what_onnxruntime_gives(tmp_path, op, x, attributes):
    proto = ml_model(op, x, "y,z" if "Classifier" in op else "y", **attributes)
    assert_agrees(proto, tmp_path, x, device="reference")


MAPS = [
    ("DictVectorizer", {"b": 2.5, "z": 1.0}, {"string_vocabulary": ["a", "b"]}),
    ("DictVectorizer", {4: 0.5}, {"int64_vocabulary": [3, 4]}),
    ("CastMap", {4: 1.5, 1: -2.0}, {"cast_to": "TO_INT64"}),
    ("CastMap", {4: 1.5, 1: -2.0}, {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 3}),
    ("CastMap", {2: 1.5}, {"map_form": "SPARSE", "max_map": 4}),
]


@pytest.mark.parametrize(("op", "x", "attributes"), MAPS)
def test_a_map_is_a_dict(tmp_path, op, x, attributes):
    codes = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    key, value = (codes[type(item)] for item in next(iter(x.items())))
    proto = ml_model(op, ROWS, **attributes)
    proto.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, [])))
    model = assert_agrees(proto, tmp_path, {"x": x})
    sc.save(model, tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx").graph.input == proto.graph.input
    with pytest.raises(sc.DTypeError, match="must be a dict whose keys"):
        model(x={1.5: 1})


TABLE = floats(120, 5)
CLASSES = np.array(["low", "mid", "top"])[np.digitize(TABLE[:, 0] + TABLE[:, 1] * TABLE[:, 2], [-0.5, 0.5])]


def converted(estimator, x, y, **options):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(estimator.fit(x, y), **{"X": x[:1]} | options)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (ensemble.RandomForestClassifier(20, random_state=0), CLASSES),
        (ensemble.RandomForestClassifier(20, random_state=0), CLASSES == "mid"),
        (ensemble.GradientBoostingClassifier(n_estimators=5), CLASSES),
        (ensemble.HistGradientBoostingRegressor(max_iter=5), TABLE[:, 0]),
        (svm.SVC(probability=True, random_state=0), CLASSES),
        (svm.SVC(kernel="poly"), np.unique(CLASSES, return_inverse=True)[1]),
        (pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), CLASSES),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_scikit_learn_model_runs_and_is_saved_back(tmp_path, estimator, y):
    proto, x = converted(estimator, TABLE, y), floats(200, 5, seed=1)
    model = assert_agrees(proto, tmp_path, x, x, x[:1])
    assert_agrees(proto, tmp_path, x[:3], device="reference")
    sc.save(copy.deepcopy(model), tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx").graph == proto.graph


def test_nearest_neighbours_use_cdist(tmp_path):
    proto = converted(neighbors.KNeighborsRegressor(3), TABLE, TABLE[:, 0], options={"optim": "cdist"})
    assert_agrees(proto, tmp_path, floats(9, 5))


def test_the_command_line_gives_zipmaps_scores_as_a_matrix(tmp_path):
    estimator = linear_model.LogisticRegression()
    path = save(converted(estimator, TABLE, CLASSES), tmp_path)
    np.save(tmp_path / "x.npy", TABLE)
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(path), str(tmp_path / "x.npy"), "-o", str(tmp_path / "y.npz")])
    scores = np.load(tmp_path / "y.npz")["output_probability"]
    np.testing.assert_allclose(scores, estimator.predict_proba(TABLE), atol=1e-6)


def test_a_cut_before_zipmap_gives_a_tensor(tmp_path):
    estimator = linear_model.LogisticRegression()
    model = sc.load(save(converted(estimator, TABLE, CLASSES), tmp_path))
    assert repr(model.outputs["output_probability"]).startswith("sequence of map of")
    scores = sc.jit(model.cut(outputs="probabilities"))(TABLE)["probabilities"]
    np.testing.assert_allclose(scores, estimator.predict_proba(TABLE), atol=1e-6)
