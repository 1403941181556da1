"""Renders a kernel as a WGSL shader.

Its uniforms are a zero, and then the kernel's. Each page of each parameter is a binding of plain words, or of vectors
of them. A narrow number shares its word with its neighbours, so a store of a single one is an atomic operation.
"""

from collections.abc import Iterator, Sequence
from typing import assert_never

from secant.backends.gpu import ir
from secant.backends.webgpu import int64, wgsl_scalars
from secant.backends.webgpu.wgsl_scalars import Arithmetic
from secant.backends.webgpu.wgsl_types import extracted, literal, to_words, type_of, words


def render(kernel: ir.Kernel, arithmetic: Arithmetic = Arithmetic()) -> str:  # noqa: B008  (it is immutable)
    main, accessors, binding = _Main(kernel, arithmetic), list[str](), 1
    for parameter in kernel.parameters:
        accessors += _Accessors(parameter, main.names[parameter], binding).lines()
        binding += parameter.pages
    arrays = {space: [x for x in kernel.arrays if x.space == space] for space in ("shared", "private")}
    code = [
        *(f"var<workgroup> {main.names[array]}: {_array_type(array)};" for array in arrays["shared"]),
        *(f"fn {name}{text}" for text, name in main.functions.items()),
        f"@compute @workgroup_size({kernel.threads})",
        "fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) place: vec3<u32>,",
        "        @builtin(num_workgroups) grid: vec3<u32>) {",
        "  let group = place.x + place.y * grid.x;",
        *(f"  var {main.names[array]}: {_array_type(array)};" for array in arrays["private"]),
        *main.lines,
        "}",
    ]
    fields = ", ".join(["zero: u32", *(f"n{word}: u32" for word in range(kernel.uniform_words))])
    head = [f"struct Uniforms {{ {fields} }}", "@group(0) @binding(0) var<uniform> u: Uniforms;"]
    return "\n".join([*head, *accessors, *int64.needed_by("\n".join(code)), *code])


def _array_type(array: ir.Array) -> str:
    element = type_of(array.dtype, array.lanes)
    return element if array.count == 1 else f"array<{element}, {array.count}>"


class _Main:
    def __init__(self, kernel: ir.Kernel, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.lines: list[str] = []
        self.functions: dict[str, str] = {}  # the text of each after its name -> its name
        self.names: dict[ir.Register | ir.Parameter | ir.Array, str] = {kernel.thread: "thread", kernel.group: "group"}
        self.names |= {parameter: f"a{number}" for number, parameter in enumerate(kernel.parameters)}
        self.names |= {array: f"{array.space}{number}" for number, array in enumerate(kernel.arrays)}
        self._depth = 0
        self._block(kernel.body)

    def _line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def _let(self, result: ir.Register, code: str) -> None:
        self.names[result] = f"v{len(self.lines)}"
        self._line(f"let {self.names[result]} = {code};")

    def _block(self, instructions: Sequence[ir.Instruction]) -> None:
        self._depth += 1
        for instruction in instructions:
            self._instruction(instruction)
        self._depth -= 1

    def _instruction(self, instruction: ir.Instruction) -> None:
        names = self.names
        match instruction:
            case ir.Constant(result, number):
                code = literal(number, result.dtype)
                names[result] = code if result.lanes == 1 else f"vec4({code})"
            case ir.Uniform(result, word):
                stored = f"u.n{word}" if words(result.dtype) == 1 else f"vec2(u.n{word}, u.n{word + 1})"
                names[result] = extracted(stored, "0u", result.dtype)
            case ir.Operation(result, step, operands):
                self._let(result, _operation(result, step, operands[-1], [names[x] for x in operands]))
            case ir.Lane(result, vector, lane):
                names[result] = f"{names[vector]}.{'xyzw'[lane]}"
            case ir.Evaluate(result, program, operands):
                text = wgsl_scalars.function(program, tuple(x.dtype for x in operands), self.arithmetic)
                function = self.functions.setdefault(text, f"op{len(self.functions)}")
                self._let(result, f"{function}({', '.join(names[x] for x in operands)})")
            case ir.Load(result, memory, at) if result.dtype != memory.dtype:
                self._let(result, f"read_{names[memory]}({names[at]})")
            case ir.Address() | ir.InlinePtx():
                raise TypeError("WGSL has no inline PTX")
            case ir.Load(result, memory, at):
                if isinstance(memory, ir.Array):
                    self._let(result, self._element(memory, at))
                else:
                    self._let(result, f"load{result.lanes}_{names[memory]}({names[at]})")
            case ir.Store(memory, at, value):
                if isinstance(memory, ir.Array):
                    self._line(f"{self._element(memory, at)} = {names[value]};")
                else:
                    self._line(f"store{value.lanes}_{names[memory]}({names[at]}, {names[value]});")
            case ir.If(condition, body):
                self._line(f"if ({names[condition]}) {{")
                self._block(body)
                self._line("}")
            case ir.While(test, condition, body):
                self._line("loop {")
                self._block(test)
                self._line(f"  if (!{names[condition]}) {{ break; }}")
                self._block(body)
                self._line("}")
            case ir.Barrier():
                self._line("workgroupBarrier();")
            case ir.Return():
                self._line("return;")
            case _:
                assert_never(instruction)

    def _element(self, array: ir.Array, at: ir.Register) -> str:
        return self.names[array] if array.count == 1 else f"{self.names[array]}[{self.names[at]}]"


def _operation(result: ir.Register, step: str, last: ir.Register, operands: Sequence[str]) -> str:
    if step in ("vector", "any"):
        return f"{'vec4' if step == 'vector' else 'any'}({', '.join(operands)})"
    if step == "view" and result.lanes > 1:
        return f"bitcast<{type_of(result.dtype, result.lanes)}>({operands[0]})"
    return wgsl_scalars.native(step, operands, last.dtype, result.dtype)


class _Accessors:
    """A parameter's bindings, and the functions that load and store one element or four.

    A binding's unit is what one access moves: four elements if every access is of four, and otherwise one word or two.
    """

    def __init__(self, parameter: ir.Parameter, name: str, first_binding: int) -> None:
        self.parameter, self.name, self.first_binding, self.dtype = parameter, name, first_binding, parameter.dtype
        size = parameter.dtype.itemsize
        self.unit_bytes = max(size, 4) if parameter.has_scalar_access else 4 * size
        self.unit = "u32" if self.unit_bytes == 4 else f"vec{self.unit_bytes // 4}<u32>"
        self.is_atomic = parameter.is_written and parameter.has_scalar_access and size < 4

    def lines(self) -> Iterator[str]:
        name, parameter = self.name, self.parameter
        access = "read_write" if parameter.is_written else "read"
        element = "atomic<u32>" if self.is_atomic else self.unit
        for page in range(parameter.pages):
            binding = f"@group(0) @binding({self.first_binding + page})"
            yield f"{binding} var<storage, {access}> {name}_{page}: array<{element}>;"
        reading = "return atomicLoad(&{0});" if self.is_atomic else "return {0};"
        yield f"fn read_{name}(i: u32) -> {self.unit} {{ {self._in_its_page(reading)} }}"
        if parameter.is_written:
            writing = "atomicXor(&{0}, x); return;" if self.is_atomic else "{0} = x; return;"
            yield f"fn write_{name}(i: u32, x: {self.unit}) {{ {self._in_its_page(writing)} }}"
        yield from self._scalar_functions() if parameter.has_scalar_access else self._vector_functions()

    def _in_its_page(self, statement: str) -> str:
        length = self.parameter.page_bytes // self.unit_bytes
        later = [
            f"if (i >= {page * length}u) {{ {statement.format(f'{self.name}_{page}[i - {page * length}u]')} }}"
            for page in range(self.parameter.pages - 1, 0, -1)
        ]
        return " ".join([*later, statement.format(f"{self.name}_0[i]").removesuffix(" return;")])

    def _scalar_functions(self) -> Iterator[str]:
        name, dtype, type = self.name, self.dtype, type_of(self.dtype)
        count = self.unit_bytes // dtype.itemsize  # elements in a unit
        unit, shift = ("i", "0u") if count == 1 else (f"i / {count}u", f"i % {count}u * {8 * dtype.itemsize}u")
        yield f"fn load1_{name}(i: u32) -> {type} {{ return {extracted(f'read_{name}({unit})', shift, dtype)}; }}"
        stored = to_words("x", dtype)
        if self.is_atomic:  # flip the bits that differ. No other thread changes these
            stored = f"(read_{name}({unit}) ^ ({stored} << ({shift}))) & ({256**dtype.itemsize - 1}u << ({shift}))"
        if self.parameter.is_written:
            yield f"fn store1_{name}(i: u32, x: {type}) {{ write_{name}({unit}, {stored}); }}"
        if words(dtype) == 1:
            four, loads = type_of(dtype, 4), ", ".join(f"load1_{name}(i + {lane}u)" for lane in range(4))
            yield f"fn load4_{name}(i: u32) -> {four} {{ return vec4({loads}); }}"
            stores = " ".join(f"store1_{name}(i + {lane}u, x[{lane}]);" for lane in range(4))
            yield from [f"fn store4_{name}(i: u32, x: {four}) {{ {stores} }}"] * self.parameter.is_written

    def _vector_functions(self) -> Iterator[str]:
        name, dtype, four, bits = self.name, self.dtype, type_of(self.dtype, 4), 8 * self.dtype.itemsize
        places = [divmod(lane * bits, 32) for lane in range(4)]  # (word, shift)
        lanes = [extracted(f"w[{word}]" if bits > 8 else "w", f"{shift}u", dtype) for word, shift in places]
        yield f"fn load4_{name}(i: u32) -> {four} {{ let w = read_{name}(i >> 2u); return vec4({', '.join(lanes)}); }}"
        if self.parameter.is_written:
            parts = [to_words(f"x[{lane}]", dtype) for lane in range(4)]
            if bits < 32:
                parts = [f"(({part} & {2**bits - 1}u) << {shift}u)" for part, (_, shift) in zip(parts, places)]
            packed = ", ".join(" | ".join(parts[lane : lane + 32 // bits]) for lane in range(0, 4, 32 // bits))
            yield f"fn store4_{name}(i: u32, x: {four}) {{ write_{name}(i >> 2u, {self.unit}({packed})); }}"
