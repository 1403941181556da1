"""Running and compiling the kernels of narrow dtypes in the form that each instruction set gives them."""

import secant as sc
from secant.backends.cpu import backend
from secant.backends.cpu.kernels import instructions
from secant.backends.cpu.kernels.instructions import DOTS
from secant.backends.cpu.passes import int16_activations, requantization, stored_weights
from secant.backends.cpu.passes import quantized as quantizing
from secant.backends.cpu.runtime import launch, linker
from secant.backends.llvm.targets import INSTRUCTION_SETS, runnable_targets

HOST = runnable_targets()["host"]
BYTE_DOTS = [dot for dot in DOTS if dot.left != sc.bfloat16]
SET_OF_DOT = {"avx512vnni": "avx512", "avxvnni": "avx2", "dotprod": "neon", "avx512bf16": "avx512"}
SETS = {target.name: target for target in INSTRUCTION_SETS}
FORMS = [*SETS, *(dot.feature for dot in BYTE_DOTS)]


def emulated(dot):
    """The instruction in plain IR, as its manual describes it."""

    def add(totals, left, right):
        if dot.left == sc.bfloat16:
            x, y = (operand.cast("bitcast", sc.int32) for operand in (left, right))
            for half in (lambda bits: bits & -65536, lambda bits: bits << 16):
                totals += half(x).cast("bitcast", sc.float32) * half(y).cast("bitcast", sc.float32)
            return totals
        count = 4 * totals.lanes
        factors = left.cast("bitcast", sc.int8, count).cast("zext" if dot.left == sc.uint8 else "sext", sc.int32)
        terms = factors * right.cast("bitcast", sc.int8, count).cast("sext", sc.int32)
        return sum((terms.shuffle(range(first, count, 4)) for first in range(4)), totals)

    return dot._replace(add=add)


def use_form(name, monkeypatch):
    """What this CPU lacks is still tested with its layout, its vector width and its tiles."""
    like = SETS[SET_OF_DOT.get(name, name)]
    target = HOST._replace(name=name, vector_bytes=like.vector_bytes, registers=like.registers)
    dots = [dot for dot in DOTS if dot.feature == name]
    if dots and f"+{name}" not in HOST.features.split(","):
        dots = [emulated(dots[0])._replace(feature="sse2" if HOST.architecture == "x86_64" else "neon")]
    monkeypatch.setattr(instructions, "DOTS", dots)
    if name == "neon":
        monkeypatch.setattr(instructions, "PAIRS_OF_SHORTS", {})
    use(runnable_targets().get(name, target), monkeypatch)


def use(target, monkeypatch):
    for module in (backend, int16_activations, quantizing, requantization, stored_weights):
        monkeypatch.setattr(module, "current_target", lambda: target)


def assembly_of(traced, name, feature, monkeypatch):
    """Of all its kernels, for an instruction set that this CPU need not have."""
    return assembly_for(traced, SETS[name]._replace(features=f"{SETS[name].features},+{feature}"), monkeypatch)


def assembly_for(traced, target, monkeypatch):
    listings = []

    class Listed:
        def __init__(self, module, exports, *_, **__):
            listings.append(linker.compile_ir(str(module), target, assembly=True))
            self.addresses = dict.fromkeys(exports, 0)

    monkeypatch.setattr(launch, "Library", Listed)
    monkeypatch.setattr(launch, "_libraries", launch.Cache(1024))
    use(target, monkeypatch)
    backend.Program(traced.graph, target)
    return b"".join(listings)
