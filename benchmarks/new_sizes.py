"""The cost of dynamic shapes: after five calls, a run over 55 sizes never seen before against a second run over them.

Each engine has its own process, and secant's starts with an empty cache. The best of a few rounds is kept.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import models
import numpy as np
from measure import THREADS, Arrays
from workloads import uniform

WARM_UP_CALLS, NEW_SIZES = 5, 55
LAYERS, HEADS, HEAD_DIM, VOCABULARY = 4, 4, 16, 1000  # of the decoder, which is small so that nothing hides a cost
TOLERANCE = 1e-3  # of the largest value


class Case(NamedTuple):
    model: Callable[[Path], Path]  # given a scratch folder
    inputs: Callable[..., Arrays]
    sizes: list[tuple[int, ...]]  # the first five warm up


def shuffled(*axes: range) -> list[tuple[int, ...]]:
    sizes = list(itertools.product(*axes))
    return [sizes[i] for i in np.random.default_rng(0).permutation(len(sizes))[: WARM_UP_CALLS + NEW_SIZES]]


def sentences(batch: int, length: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def page(height: int, width: int) -> Arrays:
    rows, columns = np.ogrid[:height, :width]
    return {"x": uniform(0.8, 1, 1, 3, height, width) - 2 * np.float32((rows % 48 < 16) & (columns % 9 < 4))}


def next_token(past: int) -> Arrays:
    names = [f"{part}{layer}" for layer in range(LAYERS) for part in ("keys", "values")]
    cache = {name: uniform(-1, 1, 1, HEADS, past, HEAD_DIM, seed=seed) for seed, name in enumerate(names)}
    return {"token": np.array([[past]]), **cache}


def decoder(folder: Path) -> Path:
    """A transformer that takes one token and the KV cache of those before it. Its weights are random."""
    import onnx
    import onnx.parser

    width, cache = HEADS * HEAD_DIM, f"float[1, {HEADS}, {{}}, {HEAD_DIM}] {{}}"
    shapes, lines = {"embedding": (VOCABULARY, width), "head": (width, VOCABULARY)}, ["x0 = Gather(embedding, token)"]
    for i in range(LAYERS):
        shapes |= {f"w{part}{i}": (width, width) for part in "qkvo"}
        shapes |= {f"up{i}": (width, 4 * width), f"down{i}": (4 * width, width), f"gain{i}": (width,)}
        lines.append(f"n{i} = LayerNormalization(x{i}, gain{i})")
        for part in "qkv":
            lines.append(f"flat{part}{i} = MatMul(n{i}, w{part}{i})  {part}{i} = Reshape(flat{part}{i}, by_head)")
        lines.append(
            f"all_keys{i} = Concat<axis = 2>(keys{i}, k{i})  all_values{i} = Concat<axis = 2>(values{i}, v{i})\n"
            f"t{i} = Transpose<perm = [0, 1, 3, 2]>(all_keys{i})  s{i} = MatMul(q{i}, t{i})  p{i} = Softmax(s{i})\n"
            f"a{i} = MatMul(p{i}, all_values{i})  m{i} = Reshape(a{i}, merged)  o{i} = MatMul(m{i}, wo{i})\n"
            f"y{i} = Add(x{i}, o{i})  u{i} = MatMul(y{i}, up{i})  r{i} = Relu(u{i})  d{i} = MatMul(r{i}, down{i})\n"
            f"x{i + 1} = Add(y{i}, d{i})"
        )
    names = [name for name in next_token(1) if name != "token"]
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 17]> decoder '
        f"(int64[1, 1] token, {', '.join(cache.format('past', name) for name in names)}) => "
        f"(float[1, 1, {VOCABULARY}] logits, {', '.join(cache.format('total', f'all_{name}') for name in names)}) "
        f"<int64[4] by_head = {{1, {HEADS}, 1, {HEAD_DIM}}}, int64[3] merged = {{1, 1, {width}}}> "
        f"{{ {' '.join(lines)} logits = MatMul(x{LAYERS}, head) }}"
    )
    for seed, (name, shape) in enumerate(shapes.items()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(uniform(-0.2, 0.2, *shape, seed=seed), name))
    onnx.save(model, path := folder / "decoder.onnx")
    return path


CASES = {
    "minilm": Case(lambda _: models.minilm(), sentences, shuffled(range(1, 4), range(8, 65))),
    "ppocr-det": Case(lambda _: models.ppocr_det(), page, shuffled(range(64, 321, 32), range(64, 321, 32))),
    "decoder": Case(decoder, next_token, [(past,) for past in range(WARM_UP_CALLS + NEW_SIZES)]),
}


def in_secant(path: str) -> Callable[[Arrays], list[np.ndarray]]:
    import secant as sc

    model = sc.load(path)
    return lambda inputs: [np.asarray(output) for output in model(inputs).values()]


def in_onnx_runtime(path: str) -> Callable[[Arrays], list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)


ENGINES = {"secant": in_secant, "ONNX Runtime": in_onnx_runtime}


def measure(name: str, engine: str, model: str, result_file: str) -> None:
    """In the engine's own process: print the seconds of the five calls and of each run, and save the last result."""
    call, calls = ENGINES[engine](model), [CASES[name].inputs(*sizes) for sizes in CASES[name].sizes]
    times = []
    for run in (calls[:WARM_UP_CALLS], calls[WARM_UP_CALLS:], calls[WARM_UP_CALLS:]):
        start = time.perf_counter()
        for inputs in run:
            result = call(inputs)
        times.append(time.perf_counter() - start)
    np.save(result_file, result[0])
    print(json.dumps(times))


def run_engine(name: str, engine: str, model: Path, folder: Path) -> Any:
    environment = os.environ | {"SECANT_NUM_THREADS": str(THREADS), "SECANT_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    command = [sys.executable, __file__, "--measure", name, engine, str(model), str(folder / f"{engine}.npy")]
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    if child.returncode:
        sys.exit(f"{engine} failed on {name}:\n{child.stderr}")
    return json.loads(child.stdout.splitlines()[-1])


def rows(name: str, rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = CASES[name].model(folder)
        times = np.min([[run_engine(name, engine, model, folder) for engine in ENGINES] for _ in range(rounds)], axis=0)
        ours, theirs = (np.load(folder / f"{engine}.npy") for engine in ENGINES)
    if not (error := np.abs(ours - theirs).max() / np.abs(theirs).max()) <= TOLERANCE:
        sys.exit(f"{name}: secant differs from ONNX Runtime by {error:.1e}, which is over {TOLERANCE}.")
    return [
        f"| {name} | {engine} | {warm_up:.1f} | {first:.1f} | {second:.1f} | **{first / second:.2f}** |"
        for engine, (warm_up, first, second) in zip(ENGINES, times * 1e3)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(*arguments.names)
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])  # every engine gets the same cores
    print("| Model | Engine | First five calls, ms | 55 new sizes, ms | The same again, ms | New / again |")
    print("|---|---|---|---|---|---|")
    for name in arguments.names:
        print(*rows(name, arguments.rounds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
