"""Renders a kernel as LLVM IR for NVPTX, from which LLVM writes PTX.

The entry point takes an array of the uniforms, then a pointer for each parameter. A GPU keeps these in its constant
bank, where they cost neither a load nor a register.
"""

from collections.abc import Sequence
from typing import assert_never

from secant.backends.gpu import ir
from secant.backends.llvm.builder import Module, Pointer, Reg
from secant.backends.llvm.codegen import compile_ir
from secant.backends.llvm.scalar_renderer import INSTRUCTIONS, Scope, cast
from secant.backends.llvm.targets import nvptx
from secant.base.dtypes import DType, int64, uint32
from secant.base.sizes import ceil_divide

ENTRY_POINT = "kernel"
WARP = 32


def ptx(kernel: ir.Kernel, architecture: str) -> str:
    module = render(kernel, architecture)
    return compile_ir(str(module), module.target, assembly=True).decode()


def render(kernel: ir.Kernel, architecture: str) -> Module:
    """For an architecture such as "sm_90"."""
    module = Module(nvptx(architecture))
    _Renderer(module, kernel).block(kernel.body)
    return module


class _Renderer:
    def __init__(self, module: Module, kernel: ir.Kernel) -> None:
        assert all(parameter.pages == 1 for parameter in kernel.parameters)  # one allocation can have any size
        self.fn = fn = module.gpu_kernel(
            ENTRY_POINT, kernel.uniform_words, len(kernel.parameters), kernel.threads, kernel.resident_groups
        )
        self.uniforms: Reg = fn.parameters[0]
        self.memories: dict[ir.Parameter | ir.Array, Pointer] = {
            parameter: pointer.to(parameter.dtype) for parameter, pointer in zip(kernel.parameters, fn.parameters[1:])
        }
        for array in kernel.arrays:
            dtype, count, is_shared = array.dtype, array.count * array.lanes, array.space == "shared"
            self.memories[array] = module.shared(fn, dtype, count) if is_shared else fn.scratch(dtype, count)
        self.values: dict[ir.Register, Reg] = {
            register: fn.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", [], uint32)
            for register, name in ((kernel.thread, "tid"), (kernel.group, "ctaid"))
        }

    def block(self, instructions: Sequence[ir.Instruction]) -> None:
        for instruction in instructions:
            self._instruction(instruction)

    def _instruction(self, instruction: ir.Instruction) -> None:
        fn, values = self.fn, self.values
        match instruction:
            case ir.Constant(result, number):
                values[result] = fn.constant(number, result.dtype, result.lanes)
            case ir.Uniform(result, word):
                values[result] = self._uniform(word, result.dtype)
            case ir.Operation(result, step, operands):
                values[result] = _operation(result, step, [values[x] for x in operands])
            case ir.Lane(result, vector, lane):
                values[result] = values[vector].lane(lane)
            case ir.Evaluate(result, program, operands):
                values[result] = Scope([values[x] for x in operands], {}).value(program)
            case ir.Load(result, memory, at) if result.dtype != memory.dtype:
                values[result] = self.memories[memory].to(result.dtype)[values[at].cast("zext", int64)]
            case ir.Address(result, memory, at):
                values[result] = (
                    fn.address(self._address(memory, at, 1)) if memory else fn.dynamic_shared() + values[at]
                )
                values[result] = values[result].cast("bitcast", result.dtype)
            case ir.InlinePtx(results, text, operands, tied):
                given = [values[x] for x in operands], [values[x] for x in tied]
                values.update(zip(results, fn.inline_ptx(text, [x.dtype for x in results], *given)))
            case ir.Load(result, memory, at):
                values[result] = self._address(memory, at, result.lanes).load(result.lanes)
            case ir.Store(memory, at, value):
                self._address(memory, at, value.lanes).store(values[value])
            case ir.If(condition, body):
                with fn.when(values[condition]):
                    self.block(body)
            case ir.While(test, condition, body):
                with fn.repeat_while(lambda: self._tested(test, condition)):
                    self.block(body)
            case ir.Barrier():
                fn.call("llvm.nvvm.barrier0", [])
            case ir.Return():
                fn.leave()
            case _:
                assert_never(instruction)

    def _uniform(self, first: int, dtype: DType) -> Reg:
        words = self.fn.constant(0, uint32, ceil_divide(dtype.itemsize, 4))
        for lane in range(words.lanes):
            words = words.with_lane(lane, self.fn.assign(f"extractvalue {self.uniforms}, {first + lane}", uint32))
        return words.cast("trunc" if dtype.itemsize < 4 else "bitcast", dtype, 1)

    def _tested(self, test: Sequence[ir.Instruction], condition: ir.Register) -> Reg:
        self.block(test)
        return self.values[condition]

    def _address(self, memory: ir.Parameter | ir.Array, at: ir.Register, lanes: int) -> Pointer:
        pointer, index = self.memories[memory], self.values[at]
        if isinstance(memory, ir.Parameter) or memory.count > 1:
            step = memory.lanes if isinstance(memory, ir.Array) else 1
            # LLVM keeps a private array in registers only if it sees constant indices before it simplifies anything.
            pointer += int(index.name) * step if index.name.isdecimal() else index.cast("zext", int64) * step
        return pointer.aligned(min(lanes * memory.dtype.itemsize, 16))


def _operation(result: ir.Register, step: str, operands: Sequence[Reg]) -> Reg:
    first = operands[0]
    match step:
        case "cast":
            return cast(first, result.dtype)
        case "view":
            return first.cast("bitcast", result.dtype)
        case "any":
            return first.any()
        case "shuffle_xor":
            return _shuffled(*operands)
        case "vector":
            vector = first.fn.constant(0, result.dtype, result.lanes)
            for lane, operand in enumerate(operands):
                vector = vector.with_lane(lane, operand)
            return vector
    return INSTRUCTIONS[step](*operands)


def _shuffled(x: Reg, mask: Reg) -> Reg:
    fn, words = x.fn, x.cast("bitcast", uint32, x.dtype.itemsize // 4)
    everyone, last_lane = fn.constant(2**WARP - 1, uint32), fn.constant(WARP - 1, uint32)
    for lane in range(words.lanes):
        word = fn.call("llvm.nvvm.shfl.sync.bfly.i32", [everyone, words.lane(lane), mask, last_lane], uint32)
        words = words.with_lane(lane, word)
    return words.cast("bitcast", x.dtype, 1)
