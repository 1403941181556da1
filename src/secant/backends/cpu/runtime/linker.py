"""From IR to machine code in this process, through LLVM's ORC and the disk cache."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from secant.backends.cpu.runtime.compile_queue import Job
from secant.backends.cpu.runtime.system_calls import c_imports
from secant.backends.llvm.builder import Module
from secant.backends.llvm.codegen import COMPILER, PASSES, compile_ir
from secant.backends.llvm.targets import Target
from secant.base import disk_cache, system
from secant.base.caching import compiling

SECTION = "cpu"

_library_numbers = itertools.count()


class Library:
    """Machine code. It is compiled on another thread until its addresses are asked for, so that a program's kernels
    are compiled side by side. It is unloaded when nothing holds it any more."""

    _job: Job | None = None
    _linked: Any = None

    def __init__(self, module: Module, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> None:
        ir, target = str(module), module.target
        self.key = disk_cache.digest(repr((COMPILER, PASSES, target, ir)).encode())
        self._exports, self._imports = exports, imports or {}
        self._code = disk_cache.read(SECTION, self.key)
        if not self._code:
            self._job = Job(functools.partial(self._compile, ir, target), cost=len(ir))

    def _compile(self, ir: str, target: Target) -> None:
        self._code = compile_ir(ir, target)
        disk_cache.write(SECTION, self.key, self._code)

    def _compiled(self) -> bytes | None:
        if job := self._job:
            job.wait()
            self._job = None
        return self._code

    @property
    def addresses(self) -> dict[str, int]:
        with compiling:
            self._linked = self._linked or self._link()
            return {name: self._linked[name] for name in self._exports}

    def _link(self) -> Any:
        builder = llvm.JITLibraryBuilder().add_object_img(self._compiled()).add_current_process()
        for name in self._exports:
            builder.export_symbol(name)
        for name, address in {**c_imports(), **self._imports}.items():
            builder.import_symbol(name, address)
        return builder.link(_jit(), f"library{next(_library_numbers)}")

    def __getstate__(self) -> dict[str, Any]:
        assert not self._imports  # addresses hold in this process only
        return {"_code": self._compiled(), "_exports": self._exports, "_imports": {}}


@functools.cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=not system.IS_WINDOWS)  # llvmlite has only RuntimeDyld there
