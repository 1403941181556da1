"""Test secant on Arm Linux's Python, under QEMU's user-mode emulation. It is some fifty times slower than the host.

    python scripts/qemu_arm.py                            `secant doctor`, and the tests of the kernels and the runtime
    python scripts/qemu_arm.py -m pytest tests/base -x    or any other arguments for that Python

The first run installs Python and the dependencies, about 1 GB, into SECANT_ARM_FOLDER or the user's cache folder.
QEMU_CPU names the CPU. The default has the int8 dot product, and cortex-a72 lacks it.
"""

import os
import subprocess
import sys
from pathlib import Path

import platformdirs
from emulation import NO_GPUS, REPOSITORY, install_python, install_wheels, require

FOLDER = Path(os.environ.get("SECANT_ARM_FOLDER") or platformdirs.user_cache_path("secant-arm")).absolute()
PYTHON, GLIBC = "3.12", "2.28"
# QEMU 7 aborts when the forked child of a threaded process starts a thread.
TESTS = ("tests/backends/cpu", "-k", f"{NO_GPUS} and not avx and not sse2 and not test_fork")


def python(*arguments: str) -> int:
    defaults = {"QEMU_CPU": "neoverse-n1", "SECANT_CACHE_DIR": str(FOLDER / "cache")}
    paths = {
        "QEMU_LD_PREFIX": str(FOLDER / "python/aarch64-conda-linux-gnu/sysroot"),
        "QEMU_SET_ENV": f"LD_LIBRARY_PATH={FOLDER / 'python/lib'}",
        "PYTHONPATH": str(REPOSITORY / "src"),
        "PYTHONPYCACHEPREFIX": str(FOLDER / "bytecode"),
    }
    # The script becomes `sys.executable`, so that a test's subprocesses are emulated too.
    script = FOLDER / "python/bin/python-under-qemu"
    script.write_text('#!/bin/sh\nexec qemu-aarch64 -0 "$0" "$(dirname "$0")/python" "$@"\n')
    script.chmod(0o755)
    return subprocess.run([script, *arguments], cwd=REPOSITORY, env=defaults | dict(os.environ) | paths).returncode


def main() -> None:
    require("qemu-aarch64", debian="qemu-user")
    install_python(
        FOLDER / "python", "linux-aarch64", f"python={PYTHON}", f"sysroot_linux-aarch64={GLIBC}", "libstdcxx"
    )
    wheels = f"aarch64-manylinux_{GLIBC.replace('.', '_')}"
    install_wheels(FOLDER / f"python/lib/python{PYTHON}/site-packages", wheels, PYTHON)
    if sys.argv[1:]:
        sys.exit(python(*sys.argv[1:]))
    sys.exit(python("-m", "secant", "doctor") or python("-m", "pytest", "-q", *TESTS))


if __name__ == "__main__":
    main()
