"""From IR to machine code in this process, through LLVM's ORC and the disk cache."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from secant.backends.llvm.builder import Module
from secant.backends.llvm.targets import Target, host_architecture
from secant.base import disk_cache
from secant.base.caching import compiling
from secant.base.config import config

SECTION = "cpu"
COMPILER = llvm.llvm_version_info, llvm.get_process_triple()

# The IR is already vectorised and unrolled, so it only needs tidying: a full pipeline would triple the time.
PASSES = ("sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")

_library_numbers = itertools.count()
_compilers: list[threading.Thread] = []  # those at work, the oldest first
_idle_machines: dict[Target, list[llvm.TargetMachine]] = {}  # each serves one thread at a time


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
        for name, address in self._imports.items():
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


def compile_ir(ir: str, target: Target, assembly: bool = False) -> bytes:
    with _machine_for(target) as machine, llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # bad IR would abort the process in the code generator
        manager = llvm.create_new_module_pass_manager()
        for name in PASSES:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
        return machine.emit_assembly(module).encode() if assembly else _object_code(machine, module)


def _object_code(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """`machine.emit_object`, without the lock that llvmlite holds around every call. LLVM needs none between threads
    that each have their own context and machine, and this call is most of the work."""
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, True, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


@contextmanager
def _machine_for(target: Target) -> Iterator[llvm.TargetMachine]:
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


def _new_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    is_native = target.architecture == host_architecture()
    triple = llvm.get_process_triple() if is_native else f"{target.architecture}-unknown-linux-gnu"
    return llvm.Target.from_triple(triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)
