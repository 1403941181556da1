"""Tokens a second from an ONNX decoder, in sc.generate and in onnxruntime-genai, each in a process of its own.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o FOLDER -p int4 -e cpu
python benchmarks/onnx_decoders.py FOLDER
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from measure import THREADS

NEW_TOKENS = 48
# A name -> the length of the prompt, and whether it is the prompt that is timed
WORK = {"A prompt of 512 tokens": (512, True), "Decoding after 16": (16, False), "Decoding after 2,000": (2000, False)}

Stream = Callable[[list[int]], Iterator[int]]


def secant(folder: str) -> Stream:
    import secant as sc

    sc.config.num_threads = THREADS
    lm, count = sc.load(folder), NEW_TOKENS
    return lambda ids: sc.generate(lm, ids, temperature=0, min_new_tokens=count, max_new_tokens=count, stream=True)


def genai(folder: str) -> Stream:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as og

    config = og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
    model = og.Model(config)

    def stream(ids: list[int]) -> Iterator[int]:
        params, length = og.GeneratorParams(model), len(ids) + NEW_TOKENS
        params.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = og.Generator(model, params)
        generator.append_tokens(ids)
        while not generator.is_done():
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return stream


ENGINES = {"secant": secant, "onnxruntime-genai": genai}


def measured(stream: Stream, rounds: int) -> dict[str, float]:
    """The best of some rounds. No two prompts begin alike, so no KV cache is reused."""
    random, speeds = np.random.default_rng(0), dict.fromkeys(WORK, 0.0)
    list(stream(list(range(3, 600))))
    for name, (length, is_prompt) in [*WORK.items()] * rounds:
        ids, start = random.integers(3, 1000, length).tolist(), time.perf_counter()
        times = [time.perf_counter() for _ in stream(ids)]
        speed = length / (times[0] - start) if is_prompt else (len(times) - 1) / (times[-1] - times[0])
        speeds[name] = max(speeds[name], speed)
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", choices=ENGINES, help="Time only this one, and print JSON.")
    options = parser.parse_args()
    if options.engine:
        print(json.dumps(measured(ENGINES[options.engine](options.folder), options.rounds)))
        return
    ours, theirs = (json.loads(subprocess.check_output([sys.executable, *sys.argv, "--engine", x])) for x in ENGINES)
    print(f"| Tokens a second | {' | '.join(ENGINES)} | Ratio |\n|---|---|---|---|")
    for name in WORK:
        print(f"| {name} | {ours[name]:,.0f} | {theirs[name]:,.0f} | {ours[name] / theirs[name]:.2f} |")


if __name__ == "__main__":
    main()
