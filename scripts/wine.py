"""Test secant on Windows's Python, under Wine.

    python scripts/wine.py                            the README's example, and the CPU's kernel, runtime and file tests
    python scripts/wine.py -m pytest tests/base -x    or any other arguments for that Python

The first run installs Python and the dependencies, about 1 GB, into SECANT_WINE_FOLDER or the user's cache folder.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import platformdirs
from emulation import NO_GPUS, REPOSITORY, install_python, install_wheels, require

FOLDER = Path(os.environ.get("SECANT_WINE_FOLDER") or platformdirs.user_cache_path("secant-wine")).absolute()
PYTHON = "3.11"  # later ones need a call that Wine 8 lacks
TESTS = (
    *("tests/backends/cpu", "tests/backends/test_interrupts.py", "tests/base"),
    *("tests/interop/io", "tests/interop/saving", "tests/training/test_checkpoints.py", "tests/cli"),
)


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def wine(*arguments: str | Path) -> int:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
        "WINEPREFIX": str(FOLDER / "prefix"),
        "WINEDEBUG": "-all",
        # Microsoft's own C runtime, which comes with this Python, and no debugger or installer that opens a window.
        "WINEDLLOVERRIDES": "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;winedbg.exe,mscoree,mshtml=d",
        "HF_HUB_ETAG_TIMEOUT": "300",  # an inherited one may be longer than Windows's sockets allow
        "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine pretends to make them
        "PYTHONPATH": windows_path(REPOSITORY / "src"),
        "PYTHONPYCACHEPREFIX": windows_path(FOLDER / "bytecode"),
    }
    # Python under Wine cannot start on a redirected file, so its output comes through a pipe.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *arguments], cwd=REPOSITORY, env=environment, bufsize=0, **streams) as process:
        while output := process.stdout.read(4096):
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode


def python(*arguments: str) -> int:
    return wine(FOLDER / "python/python.exe", *arguments)


def set_up() -> None:
    require("wine", "ld", debian="wine, wine64 and binutils")
    install_python(FOLDER / "python", "win-64", f"python={PYTHON}")
    install_wheels(FOLDER / "python/Lib/site-packages", "x86_64-pc-windows-msvc", PYTHON)
    if not (FOLDER / "prefix").exists():
        wine("winecfg", "-v", "win10")
    if not (library := FOLDER / "prefix/drive_c/windows/system32/bcryptprimitives.dll").exists():
        forward_random_numbers(library)


def forward_random_numbers(library: Path) -> None:
    """Wine 8 lacks the one function of this DLL that wheels built from Rust import. An older one does the same."""
    (exports := FOLDER / "exports.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    subprocess.run(["ld", "-m", "i386pep", "--shared", "--entry", "0", "-o", library, exports], check=True)


def run_readme() -> int:
    """Its examples in order, in a folder that can take the files which they write."""
    examples = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "README.md").read_text(encoding="utf-8"))
    (folder := FOLDER / "readme").mkdir(exist_ok=True)
    return python("-c", "\n".join([f"import os; os.chdir({windows_path(folder)!r})", *examples]))


def main() -> None:
    set_up()
    if sys.argv[1:]:
        sys.exit(python(*sys.argv[1:]))
    statuses = {"the README's examples": run_readme(), "the tests": python("-m", "pytest", "-q", "-k", NO_GPUS, *TESTS)}
    for name, status in statuses.items():
        print(f"Under Wine, {name} {'failed' if status else 'passed'}.")
    sys.exit(any(statuses.values()))


if __name__ == "__main__":
    main()
