"""Opens damaged copies of models, under a cap on memory, and prints each fault.

python -m tests.interop.formats.tflite.fuzzing COUNT [FILE ...]
"""

import contextlib
import random
import struct
import sys
import tempfile
from pathlib import Path

import secant as sc
from tests.interop.formats.tflite import models
from tests.interop.formats.tflite.op_cases import CASES

SPARE_BYTES = 2**30
WORDS = [struct.pack("<i", word) for word in (0, 1, -1, 4, -4, 255, 2**16, 2**24, 2**31 - 1, -(2**31))]


def samples():
    graphs = [models.recurrence(), models.ring_buffer()]
    graphs += [
        CASES[name][0]() for name in ("TFLite_Detection_PostProcess-0", "LSTM-1", "GATHER-2", "FULLY_CONNECTED-5")
    ]
    files = [graph.file.content() for graph in graphs]
    return [*files, *map(models.classifier, models.STORAGES), models.zipped({"a.tflite": files[0]})]


def damaged(content, rng):
    data = bytearray(content)
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.choice([1, 1, 2, 8])):
        new = rng.choice([rng.randbytes(1), rng.choice(WORDS)])
        start = rng.randrange(len(data) // len(new)) * len(new)
        data[start : start + len(new)] = new
    return data


def cap_memory():
    with contextlib.suppress(ImportError, OSError):  # only Linux has both
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)


def main(count, *paths):
    contents, rng = [Path(path).read_bytes() for path in paths] or samples(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged.tflite")
        path.write_bytes(contents[0])
        sc.load(path)
        cap_memory()
        for number in range(int(count)):
            path.write_bytes(damaged(contents[number % len(contents)], rng))
            try:
                sc.load(path)
            except Exception as error:
                is_clear = isinstance(error, sc.SecantError) and not isinstance(error, MemoryError)
                if not is_clear or path.name not in str(error):
                    print(f"{number}: {error!r:.300}")


if __name__ == "__main__":
    main(*sys.argv[1:])
