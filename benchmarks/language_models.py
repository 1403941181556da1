"""Time sc.generate beside llama.cpp on the same GGUF files, and print the tables that docs/performance.md holds.

    python benchmarks/language_models.py                  the usual files
    python benchmarks/language_models.py wide-Q5_K_M      smollm2 or wide, in any of llama.cpp's types
    python benchmarks/language_models.py model.gguf       a file of your own

It needs llama-cpp-python, built for this CPU. It fails if the engines' logits disagree. A missed target is only shown.
"""

import argparse
import compileall
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import limits
import numpy as np
import tables
from gguf_files import gguf_file
from measure import THREADS, Engine, peak_bytes

USUAL = "smollm2-Q4_0", "smollm2-Q8_0", "smollm2-Q4_K_M", "smollm2-F16", "wide-Q4_0", "wide-Q4_K_M", "wide-Q6_K"
NEW_TOKENS = 64
MOST_DISAGREEMENT = 0.02  # 1 minus the correlation of the engines' logits. Each rounds activations in its own way
FIRST_TOKEN = "import secant as sc, sys; sc.generate(sc.load(sys.argv[1]), [[5, 6, 7, 8]], max_new_tokens=1)"


class Work(NamedTuple):
    prompt: int  # tokens
    decodes: bool
    target: float


WORKS = {
    "prompt of 512": Work(512, False, 2),
    "decoding after 16": Work(16, True, 1.6),
    "decoding after 2,000": Work(2000, True, 2.5),
}


class InSecant:
    def __init__(self, path: Path) -> None:
        import secant as sc

        self._lm, self._generate = sc.load(path), sc.generate
        self.cache_itemsize = self._lm.cache_dtype.itemsize

    def tokens(self, prompt: list[int], count: int) -> Iterator[object]:
        settings = {"max_new_tokens": count, "min_new_tokens": count, "temperature": 0, "repetition_penalty": 1}
        return self._generate(self._lm, [prompt], stream=True, **settings)

    def logits(self, prompt: list[int]) -> np.ndarray:
        return np.asarray(self._lm({"input_ids": np.array([prompt])})["logits"])[0, -1]


class InLlamaCpp:
    """Through its thinnest interface, with NumPy's argmax in place of its samplers."""

    cache_itemsize = 2

    def __init__(self, path: Path, flash_attn: bool) -> None:
        import llama_cpp

        threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
        self._llm = llama_cpp.Llama(str(path), n_ctx=2304, flash_attn=flash_attn, verbose=False, **threads)
        self._last_logits = functools.partial(llama_cpp.llama_get_logits_ith, self._llm.ctx, -1)

    def tokens(self, prompt: list[int], count: int) -> Iterator[object]:
        """Like secant, it keeps what the cache holds of the prompt."""
        self._llm.n_tokens = self._llm.longest_token_prefix(self._llm.input_ids[: self._llm.n_tokens], prompt[:-1])
        new = prompt[self._llm.n_tokens :]
        for _ in range(count):
            new = [int(self._after(new).argmax())]
            yield new

    def logits(self, prompt: list[int]) -> np.ndarray:
        self._llm.reset()
        return self._after(prompt).copy()

    def _after(self, tokens: list[int]) -> np.ndarray:
        self._llm.eval(tokens)
        return np.ctypeslib.as_array(self._last_logits(), (self._llm.n_vocab(),))


def prompt_of(length: int, first: int = 10) -> list[int]:
    return [first, *np.random.default_rng(0).integers(10, 10000, length - 1).tolist()]


def tokens_a_second(engine: InSecant | InLlamaCpp, work: Work, round: int) -> float:
    """A timed prompt has a first token of its own, so that no engine finds it in its cache."""
    prompt, start = prompt_of(work.prompt, 10 if work.decodes else 11 + round), time.perf_counter()
    times = [time.perf_counter() for _ in engine.tokens(prompt, 1 + NEW_TOKENS * work.decodes)]
    return NEW_TOKENS / (times[-1] - times[0]) if work.decodes else work.prompt / (times[0] - start)


def logits(engine: InSecant | InLlamaCpp) -> np.ndarray:
    return engine.logits(prompt_of(16))


def cache_itemsize(engine: InSecant | InLlamaCpp) -> int:
    return engine.cache_itemsize


def step_reads(path: Path) -> tuple[int, int]:
    """What one step of a dense model reads: the weights' bytes, and the KV cache's elements for each token in it."""
    import gguf

    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    unread = "token_embd.weight" if "output.weight" in tensors else None
    cached = (tensor.shape[-1] for name, tensor in tensors.items() if name.endswith(("attn_k.weight", "attn_v.weight")))
    return sum(int(tensor.n_bytes) for name, tensor in tensors.items() if name != unread), int(sum(cached))


def first_token_seconds(path: Path, cache: Path, rounds: int) -> float:
    """From starting Python. The first start fills the cache."""
    times, settings = [], {"SECANT_CACHE_DIR": str(cache), "SECANT_NUM_THREADS": str(THREADS)}
    for _ in range(1 + rounds):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", FIRST_TOKEN, path], env=os.environ | settings, check=True)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def compare(name: str, rounds: int, cache: Path) -> tuple[list[str], float]:
    """Print a file's speeds. Gives its row of the second table, and how far the engines disagree."""
    import language_models as own  # an engine's process cannot find what is defined in __main__

    path = Path(name) if name.endswith(".gguf") else gguf_file(name)
    setups = [functools.partial(own.InLlamaCpp, path, flash_attn) for flash_attn in (False, True)]
    weights, per_token = step_reads(path)
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine(x, cache)) for x in (functools.partial(own.InSecant, path), *setups)]
        token_bytes = [per_token * engine.ask(own.cache_itemsize) for engine in engines[:2]]
        for label, work in own.WORKS.items():
            rates, bandwidth = [], 0.0
            for round in range(1 + rounds):
                rates.append([engine.ask(own.tokens_a_second, work, round) for engine in engines])
                bandwidth = max(bandwidth, limits.read_bandwidth(THREADS) if work.decodes else 0)  # it drifts too
            best = np.max(rates[1:], axis=0)
            ours, theirs = best[0], max(best[1:])
            reads = [weights + nbytes * (work.prompt + NEW_TOKENS // 2) for nbytes in token_bytes]
            shares = [f"{rate * read / bandwidth:.0%}" for rate, read in zip((ours, theirs), reads) if work.decodes]
            share = f"{' / '.join(shares)} of {bandwidth / 1e9:.0f} GB/s" if shares else ""
            ratio = f"**{ours / theirs:.2f}**"
            tables.print_row([path.stem, label, ratio, f"{work.target:g}", f"{ours:.0f}", f"{theirs:.0f}", share])
        peak, *peer_peaks = (engine.ask(peak_bytes) for engine in engines)
        disagreement = 1 - np.corrcoef(*(engine.ask(own.logits) for engine in engines[:2]))[0, 1]
    sizes = path.stat().st_size, token_bytes[0] * (2000 + NEW_TOKENS), peak, min(peer_peaks)
    start = first_token_seconds(path, cache, rounds)
    return [path.stem, *(f"{size / 1e6:.0f}" for size in sizes), f"{start:.2f}"], disagreement


def main() -> None:
    import secant as sc
    from secant.backends.llvm.targets import current_target

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    compileall.compile_dir(Path(sc.__file__).parent, quiet=1)  # as pip did for the peer
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])  # every engine gets the same cores
    target = current_target()
    print(f"{target.cpu} ({target.name}), {THREADS} threads, llama-cpp-python {version('llama-cpp-python')}.\n")
    tables.print_head(["File", "Work", "Ratio", "Target", "secant, tokens/s", "llama.cpp", "Share of bandwidth"])
    with tempfile.TemporaryDirectory() as cache:
        found = [compare(name, arguments.rounds, Path(cache)) for name in arguments.names]
    print()
    tables.print_head(["File", "File, MB", "KV cache, MB", "secant's peak, MB", "llama.cpp's", "First token, s"])
    for row, _ in found:
        tables.print_row(row)
    wrong = [f"{row[0]}: the logits disagree by {by:.2g}" for row, by in found if not by <= MOST_DISAGREEMENT]
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
