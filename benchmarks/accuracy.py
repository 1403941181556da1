"""Measure the worst error of each float32 function against NumPy in float64, and print it as a Markdown table.

python -m benchmarks.accuracy                     # every 127th float32
python -m benchmarks.accuracy --stride 1 tan exp  # all 2³² of them
python -m benchmarks.accuracy --special 3000      # sc.special in both widths, against mpmath
"""

import argparse
from collections.abc import Iterator

import numpy as np

from secant.backends.llvm.targets import runnable_targets
from tests.compiler.scalar_kernels import in_float64, run, ulps
from tests.special.cases import CASES, arguments_and_answers, worst_error

UNARY = [
    *("reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sigmoid", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]
BINARY = ["pow", "hypot", "atan2"]
CHUNK = 1 << 14  # small enough for the float64 work to stay in the cache


def arguments(name: str, stride: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Every stride-th float32 other than NaN, in chunks, with a random second argument if the function takes one."""
    rng = np.random.default_rng(0)
    for start in range(0, 1 << 32, CHUNK * stride):
        x = np.arange(start, min(start + CHUNK * stride, 1 << 32), stride, np.int64).astype(np.uint32).view(np.float32)
        if not (x := x[~np.isnan(x)]).size:
            continue
        if name == "pow":  # exponents that spread the results over the whole range
            yield x, (rng.uniform(-105, 89, len(x)) / np.log(abs(x))).astype(np.float32)
        elif name in BINARY:  # near enough in size for both to matter
            yield x, (x * rng.standard_cauchy(len(x))).astype(np.float32)
        else:
            yield (x,)


def worst_errors(name: str, stride: int, targets: list[str]) -> list[tuple[float, str]]:
    """For each target, the largest error in ULP and the arguments that gave it."""
    worst = dict.fromkeys(targets, (0.0, ""))
    for operands in arguments(name, stride):
        exact = in_float64(name, *operands)
        for target in targets:
            errors = ulps(run(name, *operands, target=target, lanes=16), exact)
            if errors[at := errors.argmax()] > worst[target][0]:
                worst[target] = errors[at], ", ".join(str(x[at]) for x in operands)
    return list(worst.values())


def print_special(count: int) -> None:
    print("| Function | Arguments | Floor | ULP, float32 | ULP, float64 |\n|---|---|---:|---:|---:|")
    for case in CASES:
        errors = (
            worst_error(case, *arguments_and_answers(case, dtype, count))[0] for dtype in (np.float32, np.float64)
        )
        print(f"| `{case.function}` | {case.where} | {case.floor or ''} |", *(f"{e:.1f} |" for e in errors), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("functions", nargs="*", default=UNARY + BINARY)
    parser.add_argument("--stride", type=int, default=127, help="1 tries every float32, in minutes a function")
    parser.add_argument("--instruction-set", action="append", choices=runnable_targets(), help="may be repeated")
    parser.add_argument("--special", type=int, metavar="COUNT", help="arguments from each region of a special function")
    options = parser.parse_args()
    if options.special:
        return print_special(options.special)
    if unknown := set(options.functions) - {*UNARY, *BINARY}:
        parser.error(f"cannot measure {', '.join(sorted(unknown))}. Use any of: {', '.join(UNARY + BINARY)}.")
    targets = options.instruction_set or ["host"]

    print("| Function |", *(f"ULP, {target} | At |" for target in targets))
    print("|---|" + "---:|---|" * len(targets))
    with np.errstate(all="ignore"):
        for name in options.functions:
            cells = (f"{error:.2f} | {where} |" for error, where in worst_errors(name, options.stride, targets))
            print(f"| `{name}` |", *cells, flush=True)


if __name__ == "__main__":
    main()
