"""A language model that says a given text: each token's logits pick the next one."""

import itertools
import json

import numpy as np
import onnx
import onnx.parser

from secant.language.tokenizer_files import read_tokenizer
from tests.language.vocabularies import tokenizer_files

VOCABULARY = 330
GRAPH = f"""<ir_version: 10, opset_import: ["" : 21]>
    g (int64[b, n] input_ids) => (float[b, n, {VOCABULARY}] logits) {{ logits = Gather(table, input_ids) }}"""


def scripted(folder, text, kind="bytes", context=200, repeats=False, **tokenizer_config):
    """After any token that is not in the text, it says the text from its start. No token may occur twice in that."""
    files = tokenizer_files(kind, **tokenizer_config)
    tokenizer = read_tokenizer(files.get, "test")
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert len(set(ids)) == len(ids)
    following = np.full(VOCABULARY, ids[0])
    for token, after in itertools.pairwise([*ids, ids[0] if repeats else tokenizer.eos_id]):
        following[token] = after
    model = onnx.parser.parse_model(GRAPH)
    table = np.eye(VOCABULARY, dtype=np.float32)[following] * 30
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    config = {"eos_token_id": tokenizer.eos_id, "max_position_embeddings": context}
    folder.mkdir(exist_ok=True)
    for name, content in {**files, "config.json": json.dumps(config).encode()}.items():
        (folder / name).write_bytes(content)
    onnx.save(model, folder / "model.onnx")
    return folder
