"""A transformer's blocks as ONNX nodes, for both towers.

Tokens are the rows of one matrix, (batch * tokens, width). Gemm then reads each weight as the checkpoint stores it.
"""

from dataclasses import dataclass

import numpy as np

from evergrow.encoders.graph import Value
from evergrow.encoders.weights import Affine, Block


def linear(rows: Value, layer: Affine) -> Value:
    return rows.op("Gemm", *layer, transB=1)


@dataclass(frozen=True)
class Blocks:
    """What all blocks of one tower have in common."""

    tokens: int
    width: int
    heads: int
    norm_eps: float
    gelu: str
    sizes: Value | None = None
    """After merging, each token stands for so many patches, (batch, tokens), and is attended as they would be."""

    def block(self, rows: Value, block: Block, norms: list[Affine], only: int | None = None) -> Value:
        """With `only`, give just that token of each sequence, and compute no other's output."""
        return self.mlp(self.attend(rows, block, norms[0], only)[0], block, norms[1])

    def attend(self, rows: Value, block: Block, norm: Affine, only: int | None = None) -> tuple[Value, Value]:
        """Also give the keys."""
        normed = asking = self.norm(rows, norm)
        if only is not None:
            rows, asking = (self.by_image(each)[:, only] for each in (rows, normed))
        queries = self.by_head(linear(asking, block.qkv[0]), self.tokens if only is None else 1)
        keys, values = (linear(normed, layer) for layer in block.qkv[1:])
        scores = queries @ self.by_head(keys, self.tokens).transpose(0, 1, 3, 2) * (self.width // self.heads) ** -0.5
        attended = (self.shares(scores) @ self.by_head(values, self.tokens)).transpose(0, 2, 1, 3)
        return rows + linear(attended.reshape(-1, self.width), block.out), keys

    def shares(self, scores: Value) -> Value:
        """`scores` are (batch, heads, queries, tokens)."""
        return (scores if self.sizes is None else scores + np.log(self.sizes)[:, None, None]).op("Softmax")

    def by_image(self, rows: Value) -> Value:
        return rows.reshape(-1, self.tokens, self.width)

    def by_head(self, rows: Value, tokens: int) -> Value:
        return rows.reshape(-1, tokens, self.heads, self.width // self.heads).transpose(0, 2, 1, 3)

    def mlp(self, rows: Value, block: Block, norm: Affine) -> Value:
        return rows + linear(linear(self.norm(rows, norm), block.up).op("Gelu", approximate=self.gelu), block.down)

    def norm(self, rows: Value, norm: Affine) -> Value:
        return rows.op("LayerNormalization", *norm, epsilon=self.norm_eps)


def unit(rows: Value) -> Value:
    return rows / np.maximum(np.sqrt(np.square(rows).sum(1, keepdims=True)), 1e-12)
