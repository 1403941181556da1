"""Layers whose weight is one matrix."""

from typing import Any, Self

from secant import ops
from secant.base.errors import OutOfRangeError, ShapeError
from secant.nn.building import Layer, Weights
from secant.nn.checks import beside, floats
from secant.nn.dense import embedding, linear
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import TensorLike
from secant.tensor import Parameter, Tensor
from secant.transforms.derivatives import stop_gradient

__all__ = ["Bilinear", "Embedding", "Linear"]


class Linear(Layer):
    """x @ weight.T + bias, on the last axis. The weight is (out features, in features).

    >>> sc.nn.Linear(4, 3)(sc.ones((2, 4))).shape
    (2, 3)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: str | None = None, dtype: Any = None
    ) -> None:
        self.in_features = as_int(in_features, "in_features", 1)
        self.out_features = as_int(out_features, "out_features", 1)
        make = Weights(device, dtype)
        self.weight = make.uniform((self.out_features, self.in_features), self.in_features)
        self.bias = make.uniform((self.out_features,), self.in_features) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return linear(x, self.weight, self.bias)


class Bilinear(Layer):
    """x1 @ weight[k] @ x2 + bias[k] for each output k, on the last axis."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.in1_features = as_int(in1_features, "in1_features", 1)
        self.in2_features = as_int(in2_features, "in2_features", 1)
        self.out_features = as_int(out_features, "out_features", 1)
        make = Weights(device, dtype)
        self.weight = make.uniform((self.out_features, self.in1_features, self.in2_features), self.in1_features)
        self.bias = make.uniform((self.out_features,), self.in1_features) if bias else None

    def forward(self, x1: TensorLike, x2: TensorLike) -> Tensor:
        result = ops.einsum("...i,kij,...j->...k", x1, self.weight, x2)
        return result if self.bias is None else result + self.bias


class Embedding(Layer):
    """A vector for each index. That of `padding_idx` starts as zeros and gets no gradient.

    >>> sc.nn.Embedding(10, 2, padding_idx=0)([0])
    Tensor([[0., 0.]], dtype=float32)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings = count = as_int(num_embeddings, "num_embeddings", 1)
        self.embedding_dim = as_int(embedding_dim, "embedding_dim", 1)
        if padding_idx is not None and not -count <= as_int(padding_idx, "padding_idx") < count:
            raise OutOfRangeError(f"padding_idx {padding_idx} is out of range for {count} embeddings.")
        self.padding_idx = None if padding_idx is None else padding_idx % count
        self.weight = Weights(device, dtype).normal((count, self.embedding_dim))
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    @classmethod
    def from_pretrained(cls, embeddings: TensorLike, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer with a copy of this table."""
        table = floats(embeddings, "embeddings")
        if table.ndim != 2:
            raise ShapeError(f"embeddings must be (entries, features), not {table.shape}.")
        layer = cls(len(table), int(table.shape[1]), padding_idx, device=table.device, dtype=table.dtype)
        layer.weight = Parameter(table)
        return layer.freeze() if freeze else layer

    def forward(self, indices: TensorLike) -> Tensor:
        rows = embedding(indices, self.weight)
        if self.padding_idx is None:
            return rows
        is_padding = ops.astype(beside(indices, "indices", rows), int) == self.padding_idx
        return ops.where(is_padding[..., None], stop_gradient(rows), rows)
