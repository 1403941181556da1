"""Test secant on Arm Linux's Python, under QEMU's user-mode emulation. It is some fifty times slower than the host.

    python scripts/qemu_arm.py                            `secant doctor`, and a sample of the kernels' tests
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
TESTS = ("tests/backends/cpu",)


def python(*arguments: str) -> int:
    defaults = {"QEMU_CPU": "neoverse-n1", "SECANT_CACHE_DIR": str(FOLDER / "cache")}
    paths = {
        "QEMU_LD_PREFIX": str(FOLDER / "python/aarch64-conda-linux-gnu/sysroot"),
        "QEMU_SET_ENV": f"LD_LIBRARY_PATH={FOLDER / 'python/lib'}",
        "PYTHONPATH": str(REPOSITORY / "src"),
        "PYTHONPYCACHEPREFIX": str(FOLDER / "bytecode"),
    }
    command = ["qemu-aarch64", FOLDER / "python/bin/python", *arguments]
    return subprocess.run(command, cwd=REPOSITORY, env=defaults | dict(os.environ) | paths).returncode


def main() -> None:
    require("qemu-aarch64", debian="qemu-user")
    install_python(
        FOLDER / "python", "linux-aarch64", f"python={PYTHON}", f"sysroot_linux-aarch64={GLIBC}", "libstdcxx"
    )
    wheels = f"aarch64-manylinux_{GLIBC.replace('.', '_')}"
    install_wheels(FOLDER / f"python/lib/python{PYTHON}/site-packages", wheels, PYTHON)
    if sys.argv[1:]:
        sys.exit(python(*sys.argv[1:]))
    sys.exit(python("-m", "secant", "doctor") or python("-m", "pytest", "-q", *NO_GPUS, *TESTS))


if __name__ == "__main__":
    main()
