"""For each GGUF type, the KL divergence from the float32 model, in secant and in llama.cpp on the same file.

    python benchmarks/gguf_divergence.py                 the usual files
    python benchmarks/gguf_divergence.py narrow-Q5_K_S   smollm2, narrow or wide, in any of llama.cpp's types

Q4_0 and Q8_0 also get a row for the file that sc.quantize makes. It needs llama-cpp-python. It fails if secant's
divergence is over 1.1 times llama.cpp's, or if secant's file is worse or larger than llama.cpp's.
"""

import functools
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp
import numpy as np
from gguf_files import FOLDER, gguf_file

import secant as sc

TYPES = "Q8_0 Q6_K Q5_K_M Q5_1 Q5_0 Q4_K_M Q4_1 Q4_0 IQ4_XS IQ4_NL Q3_K_M Q2_K BF16"
USUAL = [*(f"smollm2-{kind}" for kind in ("Q8_0", "Q4_K_M", "Q4_0")), *(f"narrow-{kind}" for kind in TYPES.split())]
TOPICS, TOKENS, MOST = ("execmodel", "objects"), 512, 1.1


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return np.asarray(sc.nn.log_softmax(sc.asarray(logits, dtype=sc.float64), -1), np.float32)


def in_secant(path: Path, ids: np.ndarray) -> np.ndarray:
    return log_softmax(np.asarray(sc.load(path)({"input_ids": ids})["logits"]))


def in_llama_cpp(path: Path, ids: np.ndarray) -> np.ndarray:
    llm, rows = (
        llama_cpp.Llama(str(path), n_ctx=TOKENS, logits_all=True, verbose=False, n_threads=1, n_threads_batch=1),
        [],
    )
    for row in ids:
        llm.reset()
        llm.eval(row.tolist())
        rows.append(llm.scores[:TOKENS].copy())
    return log_softmax(np.stack(rows))


@functools.lru_cache(1)
def reference(model: str) -> tuple[np.ndarray, np.ndarray]:
    """Ids from Python's manual, or random ones, and the model's log probabilities, computed in float32."""
    source = FOLDER / f"{model}.gguf"
    lm = sc.load(source)
    ids = np.random.default_rng(0).integers(0, lm.config.vocab_size, (len(TOPICS), TOKENS))
    if lm.tokenizer:
        ids = np.array([lm.tokenizer.encode(" ".join(topics[topic].split()))[:TOKENS] for topic in TOPICS])
    return ids, in_secant(source, ids)


def row(title: str, model: str, path: Path) -> tuple[float, float]:
    ids, exact = reference(model)
    ours, theirs = (
        float((np.exp(exact) * (exact - run(path, ids))).sum(-1, dtype=np.float64).mean())
        for run in (in_secant, in_llama_cpp)
    )
    print(f"| {title} | {path.stat().st_size:,} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)
    return ours, theirs


def main() -> int:
    print("| File | Bytes | In secant | In llama.cpp | Ratio |\n|---|---|---|---|---|")
    failures = []
    for name in sys.argv[1:] or USUAL:
        (model, kind), path = name.split("-"), gguf_file(name)
        ours, theirs = row(name, model, path)
        failures += [name] if ours > MOST * theirs + 1e-7 else []
        if kind in ("Q4_0", "Q8_0"):
            with tempfile.TemporaryDirectory() as folder:
                own = Path(folder, "own.gguf")
                sc.save(sc.quantize(sc.load(FOLDER / f"{model}.gguf"), kind.lower()), own)
                _, in_theirs = row(f"{name} from `sc.quantize`", model, own)
                is_worse = in_theirs > theirs or own.stat().st_size > path.stat().st_size
                failures += [f"sc.quantize for {name}"] if is_worse else []
    print("Failed:", ", ".join(failures) or "none")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
