"""A pretrained transformer's weights in one form, whichever library saved them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones.base import Pretraining
from evergrow.errors import BackboneError, some

REMEDY = "Use a ViT, DINOv2 or SigLIP in transformers' format, or any model in timm's."


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor

    @classmethod
    def joined(cls, layers: Sequence["Affine"]) -> "Affine":
        """Make one layer whose output is these layers' outputs side by side."""
        return cls(torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers]))


class Block(NamedTuple):
    qkv: Affine
    out: Affine
    up: Affine
    down: Affine


class Pooling(NamedTuple):
    """A last block in which one learned token attends to the patches. Its `qkv` makes only keys and values."""

    probe: Tensor
    to_query: Affine
    block: Block

    @property
    def query(self) -> Tensor:
        return F.linear(self.probe.double(), *(part.double() for part in self.to_query)).float()


@dataclass(frozen=True)
class TransformerWeights:
    pretraining: Pretraining
    family: str
    """This is vit, dinov2 or siglip."""
    heads: int
    patch: int
    norm_eps: float
    class_token: Tensor | None  # (width)
    positions: Tensor  # (any class token + patches, width)
    antialias: bool
    """The checkpoint's own library antialiases when it resizes `positions`."""
    embedding: Affine  # (width, 3 * patch * patch)
    blocks: list[Block]
    norms: list[Affine]
    """There are two for each block, then the final one, and then any that the pooling has."""
    gelu: str = "none"
    """This is the GELU's approximation, as PyTorch names it."""
    pooling: Pooling | None = None

    def tensors(self) -> Iterator[Tensor]:
        """Give them all. Stored models are known by a hash over this order, so it must never change."""
        yield from (tensor for tensor in (self.class_token, self.positions) if tensor is not None)
        yield from chain(self.embedding, *chain(*self.blocks), *self.norms)
        if self.pooling:
            yield from chain([self.pooling.probe], self.pooling.to_query, *self.pooling.block)


class WeightFile:
    """Hands out a file's tensors by name and shape, and refuses a file that lacks any or has any left over.

    A tensor is read only when it is asked for, so SigLIP's large text tower costs nothing.
    """

    def __init__(self, backbone: str, file: Path) -> None:
        self.backbone = backbone
        self._file: Any = safe_open(file, "pt")
        self._left = {name: name for name in self._file.keys()}  # noqa: SIM118 - it is no dict

    def remove_prefix(self, prefix: str) -> None:
        """A model with more on top keeps its backbone under a prefix."""
        self._left = {name.removeprefix(prefix): stored for name, stored in self._left.items()}

    def keep_prefix(self, prefix: str) -> None:
        """Forget all tensors but those under a prefix."""
        self._left = {name: stored for name, stored in self._left.items() if name.startswith(prefix)}
        self.remove_prefix(prefix)

    def rows(self, name: str, rows: Sequence[int]) -> Tensor:
        """Read only these rows of a matrix."""
        matrix = self._file.get_slice(self._stored(name))
        if max(rows) >= matrix.get_shape()[0]:
            raise BackboneError(f"The tokenizer of {self.backbone} is not its own. Use the one that was saved with it.")
        return torch.cat([matrix[row : row + 1] for row in rows]).float()

    def take(self, name: str, *shape: int) -> Tensor:
        tensor = self._file.get_tensor(self._stored(name))
        if tensor.shape != shape:
            raise BackboneError(
                f"In the backbone {self.backbone}, {name} has the shape {tuple(tensor.shape)}, and config.json calls "
                f"for {shape}. Use the configuration that was saved with the weights."
            )
        return tensor.float()

    def affine(self, name: str, outputs: int, *inputs: int, bias: bool = True) -> Affine:
        """Take a linear layer, a convolution as a linear layer, or a norm, which has no `inputs`."""
        weight = self.take(f"{name}.weight", outputs, *inputs)
        return Affine(
            weight.flatten(1) if inputs else weight,
            self.take(f"{name}.bias", outputs) if bias else torch.zeros(outputs),
        )

    def positions(self, name: str, image_size: int, patch: int, width: int) -> Tensor:
        return self.take(name, 1, 1 + (image_size // patch) ** 2, width)[0]

    def tensors(self, without: tuple[str, ...]) -> Iterator[Tensor]:
        """Give all that are left, by name, except those whose names start with any of `without`."""
        return (self._file.get_tensor(self._left[name]) for name in sorted(self._left) if not name.startswith(without))

    def finish(self, unused: Iterable[str]) -> None:
        """`unused` starts the names of what follows the features or serves only pretraining."""
        if unknown := sorted(name for name in self._left if not name.startswith(tuple(unused))):
            raise BackboneError(
                f"The backbone {self.backbone} has weights that evergrow does not know: {some(unknown, 3)}. {REMEDY}"
            )

    def _stored(self, name: str) -> str:
        """Give a tensor's name in the file, and count it as taken."""
        if name not in self._left:
            raise BackboneError(f"The backbone {self.backbone} lacks the weight {name}. Use a complete checkpoint.")
        return self._left.pop(name)


def unsupported(backbone: str, what: str) -> BackboneError:
    return BackboneError(f"The backbone {backbone} has {what}, which evergrow cannot run. {REMEDY}")
