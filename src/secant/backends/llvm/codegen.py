"""LLVM's code generator: from IR to object code, assembly or PTX."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from secant.backends.llvm.targets import Target

COMPILER = llvm.llvm_version_info, llvm.get_process_triple()

# The IR is already vectorised and unrolled, so it only needs tidying: a full pipeline would triple the time.
PASSES = ("sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")

# How a triple ends. LLVM's JIT links ELF objects on Windows too.
TRIPLES = {
    "linux": "unknown-linux-gnu",
    "darwin": "apple-macosx11",
    "win32": "pc-windows-msvc-elf",
    "cuda": "nvidia-cuda",
}

_idle_machines: dict[Target, list[llvm.TargetMachine]] = {}  # each serves one thread at a time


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
    # Windows's linker may put code and constants over 2 GB apart, which only the large code model can span.
    relocation, code_model = ("static", "large") if target.system == "win32" else ("pic", "small")
    return llvm.Target.from_triple(f"{target.architecture}-{TRIPLES[target.system]}").create_target_machine(
        target.cpu, target.features, opt=2, reloc=relocation, codemodel=code_model
    )
