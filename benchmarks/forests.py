"""Tree ensembles beside ONNX Runtime, on one row and on many. Each is trained here and converted by its usual tool.

Every call gets other rows, as a service's would: a CPU that sees one row again and again learns all of its branches.
"""

import argparse
import functools
import itertools
import statistics
import tempfile
from pathlib import Path

import numpy as np
from measure import THREADS, Call, Engine, median_seconds

FEATURES, TRAINING_ROWS, POOL = 32, 20_000, 20_000
BATCHES = (1, 100, 10_000)
ROUNDS = 2  # the engines take turns, and the best of each is kept


def table(rows: int, seed: int, missing: float = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES), np.float32)
    y = np.sin(2 * x[:, :8]).sum(1) + (x[:, 8:14] * x[:, 14:20]).sum(1) / 2 + rng.standard_normal(rows) / 2
    return np.where(rng.random(x.shape) < missing, np.float32(np.nan), x), y


def classes(y: np.ndarray, count: int) -> np.ndarray:
    return np.digitize(y, np.quantile(y, np.arange(1, count) / count))


def random_forest(is_classifier: bool, zipmap: bool = False):
    from skl2onnx import to_onnx
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    x, y = table(TRAINING_ROWS // 4, 0)
    if not is_classifier:
        return to_onnx(ExtraTreesRegressor(100, max_features=4, random_state=0).fit(x, y), x[:1])
    forest = ExtraTreesClassifier(100, random_state=0).fit(x, classes(y, 4))
    return to_onnx(forest, x[:1], options={"zipmap": zipmap})


def xgboost_model(count: int, trees: int, depth: int):
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, y = table(TRAINING_ROWS, 0, missing=0.02)
    model = xgboost.XGBClassifier(n_estimators=trees, max_depth=depth, n_jobs=1).fit(x, classes(y, count))
    return onnxmltools.convert_xgboost(model, initial_types=[("X", FloatTensorType([None, FEATURES]))])


def lightgbm_model():
    import lightgbm
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    model = lightgbm.LGBMRegressor(n_estimators=500, n_jobs=1, verbose=-1).fit(*table(TRAINING_ROWS, 0, missing=0.02))
    return onnxmltools.convert_lightgbm(model, initial_types=[("X", FloatTensorType([None, FEATURES]))])


MODELS = {
    "deep forest, 100 trees, regression": functools.partial(random_forest, False),
    "deep forest, 100 trees, 4 classes": functools.partial(random_forest, True),
    "the same with ZipMap": functools.partial(random_forest, True, zipmap=True),
    "XGBoost, 100 trees of depth 6, binary": functools.partial(xgboost_model, 2, 100, 6),
    "XGBoost, 1,000 trees of depth 4, 5 classes": functools.partial(xgboost_model, 5, 200, 4),
    "LightGBM, 500 trees of 31 leaves": lightgbm_model,
}


def serving(engine: str, path: Path) -> Call:
    """A call that runs the model on the next batch. `call.rows(n)` sets their size and starts them again."""
    if engine == "secant":
        import secant as sc

        run = sc.load(path)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = THREADS, 3
        run = functools.partial(onnxruntime.InferenceSession(path, options).run, None)
    pool = table(POOL, 1, missing=0.02)[0]

    def call():
        return run(next(call.feeds))

    call.rows = lambda count: setattr(call, "feeds", itertools.cycle([{"X": x} for x in np.split(pool, POOL // count)]))
    return call


def scores(call: Call, rows: int) -> np.ndarray:
    call.rows(rows)
    outputs = call()
    last = list(outputs.values() if isinstance(outputs, dict) else outputs)[-1]
    return np.array([list(row.values()) for row in last] if isinstance(last, list) else last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "secant-forests"))
    parser.add_argument("--seconds", type=float, default=0.3, help="of each timing. With 0, only train the models")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    ratios = {rows: [] for rows in BATCHES}
    print("| Model | Rows | secant | ONNX Runtime | Ratio |\n|---|---|---|---|---|")
    for number, (name, make) in enumerate(MODELS.items()):
        if not (path := options.folder / f"{number}.onnx").exists():
            path.write_bytes(make().SerializeToString())
        if not options.seconds:
            continue
        setups = (functools.partial(serving, engine, path) for engine in ("secant", "onnxruntime"))
        with Engine(next(setups), options.folder) as ours, Engine(next(setups), options.folder) as theirs:
            for rows in BATCHES:
                np.testing.assert_allclose(ours.ask(scores, rows), theirs.ask(scores, rows), rtol=1e-4, atol=1e-5)
                rounds = [[x.ask(median_seconds, options.seconds) for x in (ours, theirs)] for _ in range(ROUNDS)]
                own, peer = np.min(rounds, axis=0)
                ratios[rows].append(peer / own)
                print(
                    f"| {name} | {rows:,} | {own * 1e6:,.1f} µs | {peer * 1e6:,.1f} µs | {peer / own:.2f} |", flush=True
                )
    for rows, found in ratios.items():
        if found:
            print(f"| Geometric mean | {rows:,} | | | {statistics.geometric_mean(found):.2f} |")


if __name__ == "__main__":
    import forests  # so that the engines' processes find these functions by the module's name

    forests.main()
