"""A pretrained ViT in one form, whichever library saved it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from evergrow.errors import BackboneError, some

Statistics = tuple[float, float, float]
"""A number for each of red, green and blue."""


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class Block(NamedTuple):
    qkv: Affine
    out: Affine
    up: Affine
    down: Affine


@dataclass(frozen=True)
class Checkpoint:
    family: str
    """vit or dinov2."""
    heads: int
    patch: int
    norm_eps: float
    class_token: Tensor  # (width)
    positions: Tensor  # (1 + patches, width)
    antialias: bool
    """Whether the checkpoint's own library antialiases when it resizes `positions`."""
    embedding: Affine  # (width, 3 * patch * patch)
    blocks: list[Block]
    norms: list[Affine]
    """Two for each block, then the final one."""


class WeightFile:
    """Hands out a file's tensors by name and shape, and refuses a file that lacks any or has any left over."""

    def __init__(self, backbone: str, tensors: dict[str, Tensor]) -> None:
        self.backbone = backbone
        self.left = dict(tensors)

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.left:
            raise BackboneError(f"The backbone {self.backbone} lacks the weight {name}. Use a complete checkpoint.")
        tensor = self.left.pop(name)
        if tensor.shape != shape:
            raise BackboneError(
                f"In the backbone {self.backbone}, {name} has the shape {tuple(tensor.shape)}, and config.json calls "
                f"for {shape}. Use the configuration that was saved with the weights."
            )
        return tensor.float()

    def affine(self, name: str, outputs: int, *inputs: int, bias: bool = True) -> Affine:
        """A linear layer, a convolution as a linear layer, or a norm (which has no `inputs`)."""
        weight = self.take(f"{name}.weight", outputs, *inputs)
        return Affine(
            weight.flatten(1) if inputs else weight,
            self.take(f"{name}.bias", outputs) if bias else torch.zeros(outputs),
        )

    def positions(self, name: str, image_size: int, patch: int, width: int) -> Tensor:
        return self.take(name, 1, 1 + (image_size // patch) ** 2, width)[0]

    def finish(self, unused: Iterable[str]) -> None:
        """`unused` starts the names of what follows the features or serves only pretraining."""
        if unknown := sorted(name for name in self.left if not name.startswith(tuple(unused))):
            raise BackboneError(
                f"The backbone {self.backbone} has weights that evergrow does not know: {some(unknown, 3)}. "
                "Use a plain ViT or DINOv2."
            )


def unsupported(backbone: str, what: str) -> BackboneError:
    return BackboneError(f"The backbone {backbone} has {what}, which evergrow cannot run. Use a plain ViT or DINOv2.")
