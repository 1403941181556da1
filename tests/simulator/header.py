"""NVIDIA's own cuda.h, from its wheel. The stand-in takes every symbol, signature, struct and number from there."""

import ctypes
import functools
import importlib.metadata
import re

SCALARS_OF_8_BYTES = ("size_t", "CUdeviceptr", "unsigned long long", "cuuint64_t")


@functools.cache
def _text() -> str:
    path = importlib.metadata.distribution("nvidia-cuda-runtime-cu12").locate_file("nvidia/cuda_runtime/include/cuda.h")
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text("utf-8", "replace"), flags=re.S)
    return text[: text.index("#undef cuMemHostRegister")]  # the obsolete versions follow


@functools.cache
def constants() -> dict[str, int]:
    return {name: int(number, 0) for name, number in re.findall(r"\b(CU\w+) += (0x\w+|\d+)\b", _text())}


def _c_type(declaration: str) -> type:
    name = " ".join(declaration.replace("const ", "").split()[:-1])
    if "*" in declaration or name in SCALARS_OF_8_BYTES or re.search(rf"typedef struct \w+ \* ?{name};", _text()):
        return ctypes.c_uint64
    assert name in ("int", "unsigned int", "cuuint32_t", "CUdevice") or re.search(rf"enum [^;]*}} {name};", _text())
    return ctypes.c_uint32


@functools.cache
def _symbols() -> dict[str, tuple[str, str]]:
    renamed = dict(re.findall(r"#define +(cu\w+) +(?:__CUDA_API_PT\w+\()?(cu\w+)", _text()))
    declared = re.findall(r"CUresult CUDAAPI (cu\w+)\((.*?)\);", _text(), re.S)
    return {renamed.get(name, name): (name, parameters) for name, parameters in reversed(declared)}


@functools.cache
def function(symbol: str) -> tuple[str, list[type]]:
    """The name by which C calls this symbol, and an unsigned type of each parameter's size."""
    name, parameters = _symbols()[symbol]
    return name, [_c_type(parameter) for parameter in parameters.split(",") if parameter != "void"]


@functools.cache
def struct(name: str) -> type[ctypes.Structure]:
    (fields,) = re.findall(rf"typedef struct {name}_st {{(.*?);\s*}}", _text(), re.S)
    members = [(re.findall(r"\w+", field)[-1], _c_type(field)) for field in fields.split(";")]
    return type(name, (ctypes.Structure,), {"_fields_": members})
