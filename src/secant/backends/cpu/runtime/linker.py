"""From IR to machine code in this process, through LLVM's ORC and the disk cache."""

import functools
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm

from secant.backends.cpu.runtime.system_calls import c_imports
from secant.backends.llvm.builder import Module
from secant.backends.llvm.codegen import COMPILER, PASSES, compile_ir
from secant.base import disk_cache, system
from secant.base.caching import compiling
from secant.base.config import config

SECTION = "cpu"

_library_numbers = itertools.count()
_compilers: list[threading.Thread] = []  # those at work, the oldest first


class Library:
    """Machine code. It is compiled on another thread until its addresses are asked for, so that a program's kernels
    are compiled side by side. It is unloaded when nothing holds it any more."""

    _compiler: threading.Thread | None = None
    _linked: Any = None

    def __init__(self, module: Module, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> None:
        ir, target = str(module), module.target
        self.key = key = disk_cache.digest(repr((COMPILER, PASSES, target, ir)).encode())
        self._exports, self._imports = exports, imports or {}
        self._code = disk_cache.read(SECTION, key)
        self._source = None if self._code else (ir, target, key)
        if self._source and config.num_threads > 1:
            self._compiler = _started(self._compile_quietly)

    def _compile(self) -> None:
        if self._source:
            ir, target, key = self._source
            self._code, self._source = compile_ir(ir, target), None
            disk_cache.write(SECTION, key, self._code)

    def _compile_quietly(self) -> None:
        with suppress(Exception):  # it is raised again on the thread that needs the code
            self._compile()

    @property
    def addresses(self) -> dict[str, int]:
        with compiling:
            self._linked = self._linked or self._link()
            return {name: self._linked[name] for name in self._exports}

    def _link(self) -> Any:
        if self._compiler:
            self._compiler.join()
        self._compile()
        builder = llvm.JITLibraryBuilder().add_object_img(self._code).add_current_process()
        for name in self._exports:
            builder.export_symbol(name)
        for name, address in {**c_imports(), **self._imports}.items():
            builder.import_symbol(name, address)
        return builder.link(_jit(), f"library{next(_library_numbers)}")

    def __getstate__(self) -> dict[str, Any]:
        assert self._code and not self._imports  # addresses hold in this process only
        return {"_code": self._code, "_source": None, "_exports": self._exports, "_imports": {}}


def _started(work: Callable[[], None]) -> threading.Thread | None:
    """None if the system refuses a thread."""
    with compiling:
        _compilers[:] = [thread for thread in _compilers if thread.is_alive()]
        earlier = _compilers[-config.num_threads] if len(_compilers) >= config.num_threads else None

        def after_earlier() -> None:
            if earlier:
                earlier.join()
            work()

        _compilers.append(thread := threading.Thread(target=after_earlier, name="secant compiler"))
        try:
            thread.start()
        except RuntimeError:
            return None
        return thread


@functools.cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=not system.IS_WINDOWS)  # llvmlite has only RuntimeDyld there
