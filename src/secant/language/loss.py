"""Cross-entropy over a vocabulary, a chunk of tokens at a time, so that only one chunk's logits exist.

Each chunk's gradient is taken while its logits are there, so nothing is computed twice (Hsu et al., "Liger Kernel").
"""

from collections.abc import Callable, Mapping, Sequence

from secant import ops
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide
from secant.core.cells import Frame
from secant.nn.losses.classification import cross_entropy
from secant.tensor import Tensor
from secant.transforms.control import scan
from secant.transforms.custom import custom_vjp
from secant.transforms.derivatives import value_and_grad

IGNORED = -100  # the label of a token that is not to be learnt
CHUNK_TOKENS = 256  # enough for a matmul to reach its full speed

Gradients = tuple[Tensor, list[Tensor]]  # by the hidden states, and by the head's weights


def labels_of(inputs: Mapping[str, Tensor]) -> Tensor:
    """The given ones, or else the ids. Then padding neither is predicted nor predicts."""
    if "labels" in inputs or "attention_mask" not in inputs:
        return inputs.get("labels", inputs["input_ids"])
    is_token = inputs["attention_mask"] != 0
    return ops.where(is_token & ops.roll(is_token, 1, axis=1), inputs["input_ids"], IGNORED)


def next_token_loss(
    head: Callable[[Tensor], Tensor], weights: Sequence[Tensor], hidden: Tensor, labels: Tensor
) -> Tensor:
    """The mean loss of predicting each label (batch, tokens) from the hidden state before it, or 0 if all are ignored.

    `head` turns hidden states into logits, and `weights` are those of its weights that train.
    """
    width = hidden.shape[-1]
    targets = ops.reshape(ops.concat([labels[:, 1:], ops.full_like(labels[:, :1], IGNORED)], axis=1), (-1,))
    tokens = targets.shape[0]
    chunks = ceil_divide(tokens, CHUNK_TOKENS)
    rows = ceil_divide(tokens, chunks)
    # What overhangs repeats the last token, whose target is always ignored.
    places = ops.minimum(ops.reshape(ops.arange(chunks * rows, device=labels.device), (chunks, rows)), tokens - 1)
    states = ops.take(ops.reshape(hidden, (tokens, width)), places, axis=0)
    total = _summed_loss(head, weights)(states, list(weights), ops.take(targets, places, axis=0))
    return total / ops.astype(ops.maximum(ops.sum(targets != IGNORED), 1), float32)


def _summed_loss(head: Callable[[Tensor], Tensor], cells: Sequence[Tensor]) -> Callable[..., Tensor]:
    """A function of the chunks' states, the head's weights and the chunks' targets."""

    def of_chunk(states: Tensor, weights: list[Tensor], targets: Tensor) -> Tensor:
        values = [weight.value for weight in weights]
        with Frame() as frame:  # a custom derivative covers only arguments, so the head must read those
            frame.values |= {id(cell): (cell, value) for cell, value in zip(cells, values)}
            return cross_entropy(head(states), targets, ignore_index=IGNORED, reduction="sum")

    @custom_vjp
    def summed(states: Tensor, weights: list[Tensor], targets: Tensor) -> Tensor:
        _, losses = scan(lambda _, chunk: (None, of_chunk(chunk[0], weights, chunk[1])), None, (states, targets))
        return ops.sum(losses)

    def forward(states: Tensor, weights: list[Tensor], targets: Tensor) -> tuple[Tensor, Gradients]:
        def add_chunk(sums: list[Tensor], chunk: tuple[Tensor, Tensor]) -> tuple[list[Tensor], tuple[Tensor, Tensor]]:
            loss, (by_states, by_weights) = value_and_grad(of_chunk, argnums=(0, 1))(chunk[0], weights, chunk[1])
            return [total + ops.astype(part, float32) for total, part in zip(sums, by_weights)], (loss, by_states)

        zeros = [ops.zeros_like(weight, dtype=float32) for weight in weights]
        by_weights, (losses, by_states) = scan(add_chunk, zeros, (states, targets))
        return ops.sum(losses), (by_states, by_weights)

    def backward(gradients: Gradients, cotangent: Tensor) -> tuple[Tensor, list[Tensor], None]:
        by_states, by_weights = gradients
        return (
            by_states * cotangent,
            [ops.astype(x * cotangent, cell.dtype) for x, cell in zip(by_weights, cells)],
            None,
        )

    summed.defvjp(forward, backward)
    return summed
