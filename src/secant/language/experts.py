"""A mixture of experts: a router picks a few MLPs for each token, and only those are computed."""

from collections.abc import Iterable, Iterator

from secant import ops
from secant.language.config import ACTIVATIONS
from secant.language.weights import Checkpoint, Matrix, takes_int8_activations
from secant.nn.activations import softmax
from secant.nn.adapter import Site
from secant.nn.module import Module
from secant.quantization.experts import expert_matmul
from secant.quantization.quantized import Quantized
from secant.tensor import Tensor, wrap


class ExpertMatrix(Matrix):
    """A router, or a stack of the experts' matrices. As in PEFT's plain LoRA, it takes no adapter."""

    def adapter_sites(self) -> Iterator[Site]:
        return iter(())

    def members(self) -> Iterable[tuple[str, object]]:
        """transformers names a stack without the ending ".weight"."""
        is_stack = len(self.shape) == 3
        return [("" if is_stack and name == "weight" else name, member) for name, member in super().members()]


class Experts(Module):
    """The experts' matrices, stacked along a first axis. The gate and up projections may be one stack or two."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config
        assert config.experts is not None
        count, inner, width = config.experts.count, config.experts.intermediate_size, config.hidden_size
        self.activation, self.is_fused = config.hidden_act, "gate_proj" not in checkpoint
        if self.is_fused:
            self.gate_up_proj = ExpertMatrix(checkpoint.take("gate_up_proj", count, 2 * inner, width))
        else:
            self.gate_proj = ExpertMatrix(checkpoint.take("gate_proj", count, inner, width))
            self.up_proj = ExpertMatrix(checkpoint.take("up_proj", count, inner, width))
        self.down_proj = ExpertMatrix(checkpoint.take("down_proj", count, width, inner))

    def forward(self, x: Tensor, chosen: Tensor) -> Tensor:
        """Each row of x through the expert that is chosen for it."""
        if self.is_fused:
            gate, up = ops.split(_times(x, chosen, self.gate_up_proj), 2, -1)
        else:
            gate, up = _times(x, chosen, self.gate_proj), _times(x, chosen, self.up_proj)
        return _times(ACTIVATIONS[self.activation](gate) * up, chosen, self.down_proj)


def _times(x: Tensor, chosen: Tensor, stack: Matrix) -> Tensor:
    weight = stack.stored
    arrays = weight.arrays if isinstance(weight, Quantized) else (weight.value,)
    params = {"scheme": stack.scheme, "transposed": True, "int8_activations": takes_int8_activations(weight)}
    return wrap(expert_matmul(x.value, chosen.value, *arrays, **params))


class MixtureOfExperts(Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.config.experts is not None
        self.config = checkpoint.config.experts
        self.gate = ExpertMatrix((checkpoint / "gate").take("weight", self.config.count, checkpoint.config.hidden_size))
        self.experts = Experts(checkpoint / "experts")

    def forward(self, x: Tensor) -> Tensor:
        per_token, tokens = self.config.per_token, ops.reshape(x, (-1, x.shape[-1]))
        shares, chosen = _largest(softmax(self.gate(tokens), -1), per_token)
        if self.config.normalized:
            shares = shares / ops.sum(shares, axis=-1, keepdims=True)
        results = self.experts(ops.repeat(tokens, per_token, axis=0), ops.reshape(chosen, (-1,)))
        results = ops.reshape(results, (*shares.shape, x.shape[-1]))
        return ops.reshape(ops.sum(results * shares[..., None], axis=1), x.shape)


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each short row, by counting what beats each score. A sort would leave native code in mid-step."""
    index = ops.arange(scores.shape[-1], device=scores.device)
    own, other = scores[:, :, None], scores[:, None, :]
    rank = ops.sum((other > own) | ((other == own) & (index < index[:, None])), axis=-1)
    is_in_place = rank[:, None, :] == index[:count, None]
    return ops.sum(ops.where(is_in_place, other, 0), axis=-1), ops.max(ops.where(is_in_place, index, 0), axis=-1)
