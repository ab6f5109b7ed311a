"""No prompts: the backbone's own class token."""

from evergrow.backbone.vit import ViT
from evergrow.methods.base import Encoder, Method, unprompted


class Unprompted(Method):
    trains = False

    def encoder(self, vit: ViT) -> Encoder:
        return unprompted(vit)
