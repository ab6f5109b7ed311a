"""No prompts: the backbone's own class token."""

from evergrow.backbone.vit import ViT
from evergrow.methods.base import Encoder, Method


class Unprompted(Method):
    def encoder(self, vit: ViT) -> Encoder:
        return unprompted(vit)


def unprompted(vit: ViT) -> Encoder:
    return lambda pixels: vit(pixels)[:, 0]
