"""`secant doctor`: what this machine has, and whether each of its devices computes what the reference does."""

import platform
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

import secant as sc
from secant import nn
from secant.backends.llvm.codegen import COMPILER
from secant.backends.llvm.targets import current_target
from secant.base import cores, disk_cache
from secant.cli import terminal
from secant.cli.terminal import Report
from secant.core.backend import check_device

PACKAGES = ("numpy", "llvmlite", "ml_dtypes", "onnx", "wgpu", "tokenizers", "mpi4py")
TOLERANCE = 1e-4  # as a share of the largest value


class Check(NamedTuple):
    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]  # odd, and large enough for several threads


def _small_integers(x: Any, dtype: Any) -> Any:
    return sc.clip(sc.floor(x * 32), -127, 127).astype(dtype)


def _int8_matmul(x: Any, w: Any) -> Any:
    return _small_integers(x, sc.int8).astype(sc.int32) @ _small_integers(w, sc.int8).astype(sc.int32)


CHECKS = {
    "elementwise": Check(lambda x: sc.tanh(x) * sc.exp(x) + sc.sqrt(sc.abs(x)), [(301, 259)]),
    "reductions": Check(lambda x: nn.softmax(x).sum(axis=0) + x.max(axis=0), [(301, 259)]),
    "indexing": Check(lambda x: x[x[:, :9].argmax(axis=1)].T.cumsum(axis=0), [(301, 67)]),
    "matmul": Check(lambda x, w: x @ w, [(131, 203), (203, 77)]),
    "integer matmul": Check(_int8_matmul, [(37, 131), (131, 45)]),
    "convolution": Check(lambda x, w: nn.conv(x, w, padding=1), [(1, 19, 17, 15), (24, 19, 3, 3)]),
    "attention": Check(lambda q, k, v: nn.softmax(q @ k.mT / 4) @ v, [(3, 37, 16), (3, 53, 16), (3, 53, 16)]),
    "gradient": Check(sc.grad(lambda w, x: sc.tanh(x @ w / 8).sum()), [(67, 45), (33, 67)]),
}


def describe() -> Report:
    target = current_target()
    versions = {"secant": sc.__version__, "Python": platform.python_version(), "LLVM": ".".join(map(str, COMPILER[0]))}
    return {
        "versions": versions | {package: _version(package) for package in PACKAGES},
        "system": platform.platform(),
        "cpu": target.cpu,
        "instruction_set": target.name,
        "logical_cpus": cores.usable_cpus(),
        "performance_cores": cores.usable_cores(),
        "threads": sc.config.num_threads,
        "cache": str(sc.config.cache_dir),
        "cache_is_writable": _cache_is_writable(),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _cache_is_writable() -> bool:
    key, token = disk_cache.digest(b"doctor"), str(time.time_ns()).encode()
    disk_cache.write("doctor", key, token)
    return disk_cache.read("doctor", key) == token


def devices(names: list[str]) -> list[Report]:
    """Those named, or else all. Only the adapter that "webgpu" opens can be checked."""
    found: dict[str, list[str]] = {}
    for device in sc.devices():
        found.setdefault(device.name, []).append(device.description + " (software)" * device.is_software)
    chosen = list(map(check_device, names)) or [name for name in found if name != "reference"]
    return [{"name": name, "hardware": found.get(name, [])} for name in chosen]


def checked(device: Report) -> Report:
    checks = {name: _outcome(check, device["name"]) for name, check in CHECKS.items()}
    return device | {"checks": checks, "passed": all(outcome["passed"] for outcome in checks.values())}


def _outcome(check: Check, device: str) -> Report:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in check.shapes]
    expected = np.asarray(check.function(*(sc.asarray(x, device="reference") for x in arrays)))
    try:
        found = np.asarray(sc.jit(check.function)(*(sc.asarray(x, device=device) for x in arrays)))
    except Exception as error:  # whatever a driver raises is the finding
        return {"passed": False, "error": f"{type(error).__name__}: {error}"}
    difference = float(np.abs(found - expected).max() / np.abs(expected).max())
    return {"passed": difference <= TOLERANCE, "difference": difference}


def show(report: Report) -> None:
    terminal.print_line(report["system"], "bold")
    terminal.print_section("Versions", [(name, x or "not installed") for name, x in report["versions"].items()])
    rows = [
        ("model", f"{report['cpu']}, with {report['instruction_set']}"),
        ("usable", f"{report['performance_cores']} performance cores, {report['logical_cpus']} logical CPUs"),
        ("threads", report["threads"]),
        ("cache", report["cache"] + ("" if report["cache_is_writable"] else " (cannot be written)")),
    ]
    terminal.print_section("CPU", rows)


def show_device(device: Report) -> None:
    rows = [
        (
            name,
            "ok" if x["passed"] else "FAILED",
            x.get("error") or f"off by {x['difference']:.1g}",
        )
        for name, x in device["checks"].items()
    ]
    title = f"Device {device['name']}: {'; '.join(device['hardware'])}".removesuffix(": ")
    terminal.print_section(title, rows, "bold" if device["passed"] else "bold red")
