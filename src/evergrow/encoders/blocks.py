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

    def block(self, rows: Value, block: Block, norms: list[Affine], only: int | None = None) -> Value:
        """With `only`, give just that token of each sequence, and compute no other's output."""
        normed = asking = self.norm(rows, norms[0])
        if only is not None:
            rows, asking = (each.reshape(-1, self.tokens, self.width)[:, only] for each in (rows, normed))
        queries = self.by_head(linear(asking, block.qkv[0]), self.tokens if only is None else 1)
        keys, values = (self.by_head(linear(normed, layer), self.tokens) for layer in block.qkv[1:])
        scores = queries @ keys.transpose(0, 1, 3, 2) * (self.width // self.heads) ** -0.5
        attended = (scores.op("Softmax") @ values).transpose(0, 2, 1, 3).reshape(-1, self.width)
        return self.mlp(rows + linear(attended, block.out), block, norms[1])

    def by_head(self, rows: Value, tokens: int) -> Value:
        return rows.reshape(-1, tokens, self.heads, self.width // self.heads).transpose(0, 2, 1, 3)

    def mlp(self, rows: Value, block: Block, norm: Affine) -> Value:
        return rows + linear(linear(self.norm(rows, norm), block.up).op("Gelu", approximate=self.gelu), block.down)

    def norm(self, rows: Value, norm: Affine) -> Value:
        return rows.op("LayerNormalization", *norm, epsilon=self.norm_eps)


def unit(rows: Value) -> Value:
    return rows / np.maximum(np.sqrt(np.square(rows).sum(1, keepdims=True)), 1e-12)
