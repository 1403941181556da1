"""Workloads for a folder of published models, each on the case that the folder keeps for it.

The folder holds models.json, and a check.py that finds each model's file and reads its case.
"""

import contextlib
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import engines
import numpy as np
from measure import THREADS, Arrays
from workloads import Workload, runtimes

import secant as sc

READ_BY_OPENVINO = ("onnx", "saved-model", "graphdef")
SECONDS = 0.5


def workloads(folder: Path, scratch: Path) -> dict[str, Callable[[], Workload]]:
    check = runpy.run_path(str(folder / "check.py"))
    return {name: partial(workload, check, row, scratch) for name, row in check["read_rows"](folder).items()}


def workload(check: dict[str, Any], row: dict[str, Any], scratch: Path) -> Workload:
    path, (inputs, expected) = check["model_path"](row), check["read_case"](row)
    outputs = list(expected) if row["format"] == "graphdef" else None

    def error(found: Arrays) -> float:
        def of(name: str) -> float:
            count = row.get("compare_first", {}).get(name)
            part = np.s_[:, :count] if count else ...
            is_alike = name in found and found[name].shape[1:] == expected[name].shape
            levels = row.get("levels", 0)
            return check["relative_error"](found[name][0][part], expected[name][part], levels) if is_alike else np.inf

        return max(map(of, expected))

    on_file, on_conversion = runtimes(path, inputs), {}
    options = {"signature": row.get("signature"), "member": row.get("member")}
    if row["format"] == "tflite":  # a small model is faster on one thread
        threads = {"LiteRT": THREADS, "LiteRT (1 thread)": 1}
        on_file = {name: partial(engines.model_in_litert, path, inputs, n, **options) for name, n in threads.items()}
    elif row["format"] != "onnx":
        on_file = {"OpenVINO": on_file["OpenVINO"]} if row["format"] in READ_BY_OPENVINO else {}
        with contextlib.suppress(sc.SecantError):  # then only a peer that reads the file can run it
            specs = {name: sc.Spec(array.shape, array.dtype) for name, array in inputs.items()}
            converted = scratch / f"{row['name']}.onnx"
            sc.save(sc.load(path, outputs=outputs), converted, inputs=specs)  # fixed sizes suit the peers best
            on_conversion = runtimes(converted, inputs)
    secant = partial(engines.model_in_secant, path, inputs, outputs=outputs, **options)
    return Workload(
        secant, on_file, tolerance=row["tolerance"], seconds=SECONDS, error=error, substitutes=on_conversion
    )
