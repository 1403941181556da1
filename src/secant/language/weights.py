"""The layers that hold a decoder's weights, as floats of any width or quantized. They compute in float32."""

from __future__ import annotations

from collections.abc import Iterator

from secant import ops
from secant.base.dtypes import FLOATS, HALVES, float32
from secant.base.errors import ModelError, some
from secant.base.sizes import hints
from secant.language.config import DecoderConfig
from secant.nn.adapter import Layout, Site
from secant.nn.dense import embedding, linear
from secant.nn.module import Module, joined
from secant.nn.normalization import layer_norm, rms_norm
from secant.primitives.indexing import checked_indices
from secant.quantization.blocks import Blocks
from secant.quantization.quantized import Quantized
from secant.tensor import Buffer, Parameter, Tensor, wrap

Weight = Tensor | Quantized


class Checkpoint:
    """Hands each layer its weights. `checkpoint / "mlp"` is the part under that name, as the family spells it."""

    def __init__(self, config: DecoderConfig, weights: dict[str, Weight], label: str, prefix: str = "") -> None:
        self.config, self.unused, self.label, self.prefix = config, weights, label, prefix

    def __truediv__(self, name: str | int) -> Checkpoint:
        own = self.config.family.names.get(str(name), str(name))
        return Checkpoint(self.config, self.unused, self.label, joined(self.prefix, own))

    def __contains__(self, name: str) -> bool:
        return joined(self.prefix, name) in self.unused

    def is_quantized(self, name: str) -> bool:
        return isinstance(self.unused.get(joined(self.prefix, name)), Quantized)

    def take(self, name: str, *shape: int) -> Weight:
        name = joined(self.prefix, name)
        if name not in self.unused:
            raise ModelError(f"{self.label} lacks the weight {name!r}, which its config calls for.")
        weight = self.unused.pop(name)
        if hints(weight.shape) != shape:
            raise ModelError(f"{self.label}: {name!r} has the shape {weight.shape}, but the config calls for {shape}.")
        if isinstance(weight, Tensor) and weight.dtype not in FLOATS:
            raise ModelError(f"{self.label}: {name!r} must hold floats, not {weight.dtype}.")
        return weight

    def vector(self, name: str, size: int) -> Parameter:
        weight = self.take(name, size)
        return _parameter(weight if isinstance(weight, Tensor) else as_float32(weight))

    def require_all_used(self) -> None:
        if self.unused:
            raise ModelError(
                f"{self.label} has weights that {self.config.family.architecture} with this config has no place for: "
                f"{some(list(self.unused))}."
            )


def _parameter(weight: Tensor) -> Parameter:
    parameter = wrap(weight.value, Parameter)
    parameter.compact = weight.dtype in HALVES
    return parameter


class Matrix(Module):
    """A linear layer or an embedding table. Its weight is (outputs, inputs), or if `transposed` the reverse.

    A quantized weight is a Buffer of its stored values. Its scheme's further arrays are `weight_scales`.
    """

    is_projection = False  # whether it is a linear layer of attention or an MLP, which LoRA adapts by default

    def __init__(self, weight: Weight, bias: Parameter | None = None, transposed: bool = False) -> None:
        self.shape, self.transposed = hints(weight.shape), transposed
        self.scheme = weight.scheme if isinstance(weight, Quantized) else None
        if isinstance(weight, Quantized):
            self.weight, *self.weight_scales = (wrap(array, Buffer) for array in weight.arrays)
        else:
            self.weight = _parameter(weight)
        self.bias = bias

    @property
    def base(self) -> Tensor:
        """The weight's own Parameter or Buffer. With an adapter, `self.weight` would compute their sum."""
        return vars(self)["weight"]

    @property
    def stored(self) -> Weight:
        """The weight as it is held, without its adapter."""
        if self.scheme is None:
            return self.base
        return Quantized(self.scheme, tuple(array.value for array in (self.base, *self.weight_scales)))

    def merged(self) -> Weight:
        """The weight with its adapter added, in float32, since narrower numbers would round much of that away."""
        weight, adapter = self.stored, self.base.adapter
        return weight if adapter is None else as_float32(weight) + adapter.change.whole()

    def forward(self, x: Tensor) -> Tensor:
        y = times(x, self.stored, self.transposed)
        if self.bias is not None:
            y = y + ops.astype(self.bias, float32)
        adapter = self.base.adapter
        return y if adapter is None else y + adapter.change.times(x, transposed=not self.transposed)

    def rows(self, indices: Tensor) -> Tensor:
        """An embedding: only the rows that are asked for are widened."""
        weight, adapter = self.stored, self.base.adapter
        if isinstance(weight, Quantized):
            flat = checked_indices(ops.reshape(indices, (-1,)).value, self.shape[0], 0, "embedding", from_end=False)
            found = ops.reshape(as_float32(weight.rows(flat)), (*indices.shape, self.shape[1]))
        else:
            found = as_float32(embedding(indices, weight))
        return found if adapter is None else found + adapter.change.rows(indices)

    def adapter_sites(self) -> Iterator[Site]:
        layout = Layout(self.shape, 1, rows_are_outputs=not self.transposed)
        yield Site(self.base, layout, ("weight", ""), self, is_default=self.is_projection)


def as_float32(weight: Weight) -> Tensor:
    return wrap(weight.dequantized(float32)) if isinstance(weight, Quantized) else ops.astype(weight, float32)


def takes_int8_activations(weight: Weight) -> bool:
    """Whether its input may be rounded to 8 bits. Block formats are defined that way by their own runtime."""
    return isinstance(weight, Quantized) and isinstance(weight.scheme.layout, Blocks)


def times(x: Tensor, weight: Weight, transposed: bool = False) -> Tensor:
    """x @ weight.mT, or x @ weight if it is stored `transposed`. No wide copy of the weight is made."""
    if isinstance(weight, Quantized):
        return wrap(weight.times(x.value, not transposed, int8_activations=takes_int8_activations(weight)))
    return ops.matmul(x, weight) if transposed else linear(x, weight)


class Projection(Matrix):
    """A linear layer of attention or an MLP. Quantized rows always run along the inputs, even in GPT-2."""

    is_projection = True

    def __init__(self, checkpoint: Checkpoint, inputs: int, outputs: int, has_bias: bool = False) -> None:
        transposed = checkpoint.config.family.transposed and not checkpoint.is_quantized("weight")
        weight = checkpoint.take("weight", *((inputs, outputs) if transposed else (outputs, inputs)))
        super().__init__(weight, checkpoint.vector("bias", outputs) if has_bias else None, transposed)


class Norm(Module):
    """The family's RMS norm or layer norm, over the last axis."""

    def __init__(self, checkpoint: Checkpoint, size: int) -> None:
        family = checkpoint.config.family
        self.eps, self.offset = checkpoint.config.rms_norm_eps, family.norm_offset
        self.weight = checkpoint.vector("weight", size)
        self.bias = checkpoint.vector("bias", size) if family.layer_norm else None

    def forward(self, x: Tensor) -> Tensor:
        weight = as_float32(self.weight) + self.offset if self.offset else as_float32(self.weight)
        if self.bias is None:
            return rms_norm(x, weight.shape, weight, self.eps)
        return layer_norm(x, weight.shape, weight, as_float32(self.bias), self.eps)


def named_holders(model: Module) -> dict[str, Matrix | Tensor]:
    """By the name of each of a decoder's weights, its Matrix, or the weight itself if it is a vector."""
    found: dict[str, Matrix | Tensor] = {}
    for prefix, module in model.named_modules().items():
        if isinstance(module, Matrix | Norm):
            is_stack = isinstance(module, Matrix) and len(module.shape) == 3  # of experts, which has its layer's name
            found[prefix if is_stack else joined(prefix, "weight")] = (
                module.weight if isinstance(module, Norm) else module
            )
            if module.bias is not None:
                found[joined(prefix, "bias")] = module.bias
    return found
