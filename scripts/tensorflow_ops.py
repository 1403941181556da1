"""Records TensorFlow's results for tests/interop/formats/tensorflow/op_cases.py. It needs TensorFlow."""

import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

TABLE = runpy.run_path(str(Path(__file__).parents[1] / "tests/interop/formats/tensorflow/op_cases.py"))
UNOPTIMIZED = tf.compat.v1.ConfigProto()  # so that each op runs its own kernel
UNOPTIMIZED.graph_options.rewrite_options.disable_meta_optimizer = True


def constant(x: Any) -> Any:
    if isinstance(x, list):
        return [constant(item) for item in x]
    return tf.constant(x.tolist() if x.dtype.kind == "T" else x)


def results_of(case: Any) -> list[np.ndarray]:
    definition = op_def_registry.get(case.op)
    names = [argument.name for argument in definition.input_arg]
    inferred = {name for argument in definition.input_arg for name in (argument.type_attr, argument.number_attr)}
    defaults = [one.name for one in definition.attr if one.HasField("default_value") and one.name not in inferred]
    attributes = dict.fromkeys(defaults) | case.attributes
    if "shape" in attributes:
        attributes["shape"] = [None if size < 0 else size for size in attributes["shape"]]
    with tf.Graph().as_default(), tf.compat.v1.Session(config=UNOPTIMIZED) as session:
        inputs = dict(zip(names, map(constant, case.inputs), strict=True))
        if case.op == "Dequantize":
            inputs["input"] = tf.bitcast(inputs["input"], f"q{case.inputs[0].dtype}")
        results = session.run(tf.nest.flatten(op_def_library.apply_op(case.op, name="node", **inputs, **attributes)))
    return [np.asarray(result, object if isinstance(result, bytes) else None) for result in results[: case.compared]]


def is_rejected(case: Any) -> bool:
    try:
        results_of(case)
    except (tf.errors.OpError, ValueError):
        return True
    return False


def main() -> None:
    """One index and one run of bytes hold all results, since an entry for each would be most of the file."""
    if accepted := [name for name, case in TABLE["REJECTED"].items() if not is_rejected(case)]:
        raise SystemExit(f"TensorFlow does not reject {', '.join(accepted)}.")
    index: dict[str, list[Any]] = {}
    data = bytearray()
    for name, case in TABLE["CASES"].items():
        index[name] = []
        for result in results_of(case):
            if result.dtype == object:
                index[name].append(["T", result.shape, [text.decode(errors="surrogateescape") for text in result.flat]])
            else:
                index[name].append([result.dtype.name, result.shape, len(data)])
                data += result.tobytes()
    np.savez_compressed(TABLE["RESULTS"], index=json.dumps(index).encode(), data=np.frombuffer(data, np.uint8))


if __name__ == "__main__":
    main()
