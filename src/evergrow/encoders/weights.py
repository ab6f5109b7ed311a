"""A pretrained transformer's weights in one form, whichever library saved them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from evergrow.encoders.mapped import read_apart
from evergrow.encoders.pretraining import Floats, Pretraining

MEAN_WEIGHT, SPREAD_WEIGHT = 0.7, 1.5
"""With these, SigLIP's details vary from photo to photo about as much as its unit feature does."""


class Affine(NamedTuple):
    weight: Floats
    bias: Floats

    @classmethod
    def joined(cls, layers: Sequence["Affine"]) -> "Affine":
        """Make one layer whose output is these layers' outputs side by side."""
        return cls(*(np.concatenate(list(map(read_apart, parts))) for parts in zip(*layers, strict=True)))

    def thirds(self) -> tuple["Affine", "Affine", "Affine"]:
        """Undo `joined`, for a layer that makes queries, keys and values."""
        query, key, value = map(Affine, np.split(self.weight, 3), np.split(self.bias, 3))
        return query, key, value


class Block(NamedTuple):
    qkv: Sequence[Affine]
    """These make the queries, keys and values. Joining them is a copy, which only PyTorch needs."""
    out: Affine
    up: Affine
    down: Affine

    def layers(self) -> tuple[Affine, ...]:
        return Affine.joined(self.qkv), self.out, self.up, self.down


class Pooling(NamedTuple):
    """A last block in which one learned token attends to the patches. Its `qkv` makes only keys and values."""

    probe: Floats
    to_query: Affine
    block: Block

    @property
    def query(self) -> Floats:
        return ((self.to_query.weight * self.probe.astype(np.float64)).sum(1) + self.to_query.bias).astype(np.float32)

    def folded_query(self, heads: int) -> Floats:
        """Give (width, heads), which turns a token into each head's score. The keys' bias changes no share."""
        keys = self.block.qkv[0].weight
        folded = self.query.reshape(heads, 1, -1) @ keys.reshape(heads, -1, keys.shape[1])
        return np.ascontiguousarray(folded[:, 0].T) * (len(keys) // heads) ** -0.5


@dataclass(frozen=True)
class TransformerWeights:
    pretraining: Pretraining
    family: str
    """This is vit, dinov2 or siglip."""
    heads: int
    patch: int
    norm_eps: float
    class_token: Floats | None  # (width)
    positions: Floats  # (any class token + patches, width)
    antialias: bool
    """The checkpoint's own library antialiases when it resizes `positions`."""
    embedding: Affine  # (width, 3 * patch * patch)
    blocks: list[Block]
    norms: list[Affine]
    """There are two for each block, then the final one, and then any that the pooling has."""
    gelu: str = "none"
    """This is the GELU's approximation, as PyTorch names it."""
    pooling: Pooling | None = None

    @property
    def width(self) -> int:
        return self.positions.shape[1]

    def stacked_norms(self) -> Floats:
        """Give the norms' weights and biases as one array, (norms, 2, width)."""
        return np.array(self.norms)

    def tensors(self) -> Iterator[Floats]:
        """Give them all. Stored models are known by a hash over this order, so it must never change."""
        yield from (tensor for tensor in (self.class_token, self.positions) if tensor is not None)
        yield from self.embedding
        for block in self.blocks:
            yield from chain(*block.layers())
        yield from chain(*self.norms)
        if self.pooling:
            yield from chain([self.pooling.probe], self.pooling.to_query, *self.pooling.block.layers())
