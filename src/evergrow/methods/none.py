"""No prompts: the backbone's own class token."""

from functools import partial

from evergrow.backbone.vit import ViT
from evergrow.methods.base import Encoder, Method, query


class Unprompted(Method):
    trains = False
    keyed = False
    grows = True

    def encoder(self, vit: ViT) -> Encoder:
        return partial(query, vit)
