"""Folders as transformers writes them, made with the safetensors library from the tests' random models."""

import json

import numpy as np
import safetensors.numpy

from tests.language import models
from tests.language.vocabularies import tokenizer_files


def stored_arrays(name):
    """With each expert's matrices apart, as they are in files."""
    is_mixtral, found = name == "mixtral", {}
    gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    for key, array in models.arrays(name).items():
        key = key.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else key
        if array.ndim < 3:
            found[key] = array
        for number, matrix in enumerate(array if array.ndim == 3 else ()):
            parts = zip((gate, up), np.split(matrix, 2)) if key.endswith("gate_up_proj") else [(down, matrix)]
            found |= {f"{key.rpartition('.')[0]}.{number}.{own}.weight": part for own, part in parts}
    return found


def files_of(name="llama", arrays=None, shards=1, **settings):
    arrays = stored_arrays(name) if arrays is None else arrays
    files = {"config.json": json.dumps(models.CONFIGS[name] | settings).encode(), **tokenizer_files()}
    if shards == 1:
        return files | {"model.safetensors": safetensors.numpy.save(arrays)}
    places = {key: f"model-{n % shards + 1:05}-of-{shards:05}.safetensors" for n, key in enumerate(arrays)}
    for shard in set(places.values()):
        files[shard] = safetensors.numpy.save({key: x for key, x in arrays.items() if places[key] == shard})
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": places}).encode()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_holds(lm, arrays):
    state = lm.state_dict()
    assert state.keys() == arrays.keys()
    for name, array in arrays.items():
        assert state[name].dtype == array.dtype and np.array_equal(state[name], array), name
