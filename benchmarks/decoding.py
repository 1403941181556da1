"""One decoding step of GroupQueryAttention, whose KV cache is fed back from the step before."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import THREADS, Arrays, Call
from models import FOLDER

HEADS, KV_HEADS, WIDTH = 32, 8, 64  # as in Llama 3.2 1B
CAPACITY = 8192  # of a shared buffer
STEPS = 128  # after so many, decoding starts again from the same tokens
CACHES = {"past_key": "present_key", "past_value": "present_value"}


def model_file() -> Path:
    import onnx
    import onnx.parser

    rows, cache = "float[1, tokens, {}] {}", f"float[1, {KV_HEADS}, {{}}, {WIDTH}] {{}}"
    inputs = [rows.format(heads * WIDTH, name) for name, heads in zip("qkv", (HEADS, KV_HEADS, KV_HEADS))]
    inputs += [*(cache.format("past", name) for name in CACHES), "int32[1] last", "int32 total"]
    outputs = [rows.format(HEADS * WIDTH, "y"), *(cache.format("present", name) for name in CACHES.values())]
    proto = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        step ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
            y, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {KV_HEADS}, do_rotary = 1>
                (q, k, v, past_key, past_value, last, total, cos, sin)
        }}"""
    )
    angles = np.outer(np.arange(CAPACITY), 1e4 ** -np.linspace(0, 1, WIDTH // 2))
    for function in (np.cos, np.sin):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(function(angles)), function.__name__))
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path := FOLDER / "group-query-attention.onnx")
    return path


def _first_cache(tokens: int, is_shared: bool) -> Arrays:
    cached = np.random.default_rng(0).standard_normal((2, 1, KV_HEADS, tokens, WIDTH), np.float32)
    room = [(0, 0), (0, 0), (0, CAPACITY - tokens if is_shared else 0), (0, 0)]
    return {name: np.pad(rows, room) for name, rows in zip(CACHES, cached)}


def _feeds(tokens: int) -> Iterator[tuple[int, Arrays]]:
    """For ever: how many tokens are cached, and the other inputs of that step."""
    normal = np.random.default_rng(1).standard_normal
    rows = {name: normal((1, 1, heads * WIDTH), np.float32) for name, heads in zip("qkv", (HEADS, KV_HEADS, KV_HEADS))}
    return itertools.cycle(
        (past, rows | {"last": np.array([past], np.int32), "total": np.array(past + 1, np.int32)})
        for past in range(tokens, tokens + STEPS)
    )


def _feeding_back(run: Callable[[Arrays], Any], tokens: int, is_shared: bool) -> Call:
    first, feeds, cache = _first_cache(tokens, is_shared), _feeds(tokens), {}

    def call() -> Arrays:
        past, feed = next(feeds)
        y, cache["past_key"], cache["past_value"] = run(feed | (first if past == tokens else cache))
        return {"y": np.asarray(y)}

    return call


def in_secant(path: Path, tokens: int, is_shared: bool, device: str) -> Call:
    import secant as sc

    model = sc.load(path, device=device)
    return _feeding_back(lambda feed: model(feed).values(), tokens, is_shared)


def _session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options)


def in_onnx_runtime(path: Path, tokens: int, is_shared: bool) -> Call:
    session = _session(path)
    return _feeding_back(lambda feed: session.run(None, feed), tokens, is_shared)


def bound_in_onnx_runtime(path: Path, tokens: int, is_shared: bool) -> Call:
    """With I/O binding: past and present are one buffer, or take turns in two that are allocated once."""
    session, first, feeds = _session(path), _first_cache(tokens, is_shared), _feeds(tokens)
    binding, y = session.io_binding(), np.empty((1, 1, HEADS * WIDTH), np.float32)
    given = {name: array.copy() for name, array in next(_feeds(tokens))[1].items()}
    spare = {name: np.empty((2, KV_HEADS * (tokens + STEPS) * WIDTH), np.float32) for name in CACHES}

    def bind(bind_to: Callable[..., None], name: str, array: np.ndarray, shape: Any = None) -> None:
        bind_to(name, "cpu", 0, array.dtype.type, shape or array.shape, array.ctypes.data)

    for name, array in given.items():
        bind(binding.bind_input, name, array)
    bind(binding.bind_output, "y", y)
    for name, present in CACHES.items() if is_shared else ():
        bind(binding.bind_input, name, first[name])
        bind(binding.bind_output, present, first[name])

    def call() -> Arrays:
        past, _ = next(feeds)
        given["last"][0], given["total"][()] = past, past + 1
        for name, present in () if is_shared else CACHES.items():
            source = first[name] if past == tokens else spare[name][past % 2]
            bind(binding.bind_input, name, source, (1, KV_HEADS, past, WIDTH))
            bind(binding.bind_output, present, spare[name][1 - past % 2], (1, KV_HEADS, past + 1, WIDTH))
        session.run_with_iobinding(binding)
        return {"y": y.copy()}

    return call
