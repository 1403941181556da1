"""Loads and runs damaged copies of a .pt2 file under a memory cap: `python fuzzing.py FILE COUNT [SEED]`."""

import io
import json
import random
import resource
import sys
import time
import zipfile
from pathlib import Path

import numpy as np

import secant as sc

CAP = 4 << 30
ODD = [None, True, -1, 0, 1, 3, 2**31, 2**40, -(2**63), 2**70, 0.5, "", "x", [], {}, [[]], {"as_int": 2**40}]


def places(node):
    for key, item in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if key not in ("metadata", "device"):
            yield node, key
            yield from places(item)


def with_damaged_json(content, rng):
    document = json.loads(content)
    everywhere = list(places(document))
    for node, key in rng.choices(everywhere, k=rng.choice([1, 1, 3])):
        similar = [other[name] for other, name in everywhere if name == key]
        node[key] = json.loads(json.dumps(rng.choice(rng.choice([ODD, similar]))))
    return json.dumps(document)


def with_damaged_bytes(content, rng):
    if not content or rng.random() < 0.2:
        return content[: rng.randint(0, len(content))]
    changed = bytearray(content)
    for _ in range(rng.choice([1, 8])):
        changed[-rng.randint(1, min(len(content), rng.choice([2000, len(content)])))] = rng.randrange(256)
    return changed


def damaged(original, rng):
    if rng.random() < 0.2:
        return with_damaged_bytes(original, rng)
    with zipfile.ZipFile(io.BytesIO(original)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        names = old.namelist()
        chosen = rng.choices(names, [40 if "models/" in name else 8 if ".json" in name else 0.5 for name in names])[0]
        damage = with_damaged_json if chosen.endswith(".json") else with_damaged_bytes
        for name in names:
            new.writestr(name, damage(old.read(name), rng) if name == chosen else old.read(name))
    return result.getvalue()


def main(path, count, seed=0):
    inputs = sc.load(path).inputs.values()
    inputs = [np.ones([2 if isinstance(size, str) else size for size in x.shape], x.dtype) for x in inputs]
    original, target, refused, slowest = Path(path).read_bytes(), Path(path).with_name("damaged.pt2"), 0, 0.0
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    for number in range(int(seed), int(seed) + int(count)):
        target.write_bytes(damaged(original, random.Random(number)))
        start = time.process_time()
        try:
            sc.load(target, device="reference")(*inputs)
        except sc.SecantError as error:
            assert "damaged.pt2" in str(error), f"copy {number}: {error}"
            refused += 1
        except BaseException as error:
            error.add_note(f"copy {number}")
            raise
        slowest = max(slowest, time.process_time() - start)
    print(f"{refused} refused, the slowest in {slowest:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
