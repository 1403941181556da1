"""From IR to machine code in this process, through LLVM's ORC and the disk cache."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from secant.backends.cpu import disk_cache
from secant.backends.cpu.builder import Module
from secant.backends.cpu.targets import Target, host_architecture
from secant.base.caching import compiling

# The IR is already vectorised and unrolled, so it only needs tidying: a full pipeline would triple the time.
PASSES = ("sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")

_library_numbers = itertools.count()


class Library:
    """Linked code. It is unloaded when nothing holds it any more."""

    def __init__(self, module: Module, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> None:
        ir, target = str(module), module.target
        with compiling:
            key = repr((llvm.llvm_version_info, llvm.get_process_triple(), PASSES, target, ir))
            code = disk_cache.cached(key, lambda: compile_ir(ir, target))
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in exports:
                builder.export_symbol(name)
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            self._linked = builder.link(_jit(), f"library{next(_library_numbers)}")
        self.addresses: dict[str, int] = {name: self._linked[name] for name in exports}


def compile_ir(ir: str, target: Target, assembly: bool = False) -> bytes:
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # bad IR would abort the process in the code generator
        manager = llvm.create_new_module_pass_manager()
        for name in PASSES:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
        return machine.emit_assembly(module).encode() if assembly else machine.emit_object(module)


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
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
