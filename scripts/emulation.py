"""What `wine.py` and `qemu_arm.py` share: installing a Python for another system, with secant's dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TEST_PACKAGES = (
    "ai-edge-litert",
    "gguf",
    "hypothesis",
    "mpmath",
    "nvidia-cuda-runtime-cu12",
    "onnxruntime",
    "psutil",
    "pytest",
    "scipy",
)
NO_GPUS = "not webgpu and not cuda"


def require(*programs: str, debian: str) -> None:
    if missing := [program for program in (*programs, "micromamba", "uv") if not shutil.which(program)]:
        sys.exit(f"{', '.join(missing)} not found. This needs micromamba, uv, and Debian's packages {debian}.")


def install_python(folder: Path, platform: str, *packages: str) -> None:
    """From conda-forge, once."""
    if not (folder / "conda-meta").exists():
        options = ["--yes", "--quiet", "--prefix", folder, "--platform", platform, "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, *packages], check=True)


def install_wheels(site_packages: Path, platform: str, python: str) -> None:
    """secant itself is imported from the checkout."""
    options = ["--quiet", "--target", site_packages, "--python-platform", platform, "--python-version", python]
    wanted = ["--editable", f"{REPOSITORY}[audio,images,text]", *TEST_PACKAGES]
    subprocess.run(["uv", "pip", "install", "--only-binary", ":all:", *options, *wanted], check=True)
