"""The vision transformer with a class token: ViT and DINOv2. It is the one backbone that takes prompts and adapters."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from evergrow.encoders.weights import TransformerWeights
from evergrow.research.backbones.transformer import Transformer

Prefixes = Callable[[int, Tensor], Tensor | None]
"""Takes a block's index and the class token entering it, (batch, width), and gives that block's prefix or None.

A prefix is (batch, 2, heads, rows, width / heads): keys, then values. Blocks are asked in order.
"""

Adapters = Callable[[int, Literal["qkv", "mlp"], Tensor], Tensor | None]
"""Takes a block's index, a site in it and the tokens there, and gives what to add to that site's output, or None.

At `qkv` the tokens have been normalised, and the output is three times as wide: queries, keys, then values. That is
the site for a low-rank update. At `mlp` they are the residual stream after attention, for an adapter beside the MLP.
"""


class Stem(NamedTuple):
    """All that comes before the first prompt. A query pass and a prompted pass share it."""

    tokens: Tensor  # (batch, 1 + patches, width)
    qkv: Tensor  # the first block's, (batch, 1 + patches, 3 * width)


class ViT(Transformer):
    def _take_own_layers(self, weights: TransformerWeights) -> None:
        assert weights.class_token is not None
        self.class_token = torch.as_tensor(weights.class_token).to(self.device, copy=True)

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        return self(pixels, norms=norms)[:, 0]

    def stem(self, pixels: Tensor, norms: Tensor | None = None) -> Stem:
        class_tokens = self.class_token.expand(pixels.shape[0], 1, -1)
        tokens = (torch.cat([class_tokens, self._patches(pixels)], dim=1) + self.positions).to(self._stream)
        return Stem(tokens, self._qkv(self.blocks[0], tokens, (self.norms if norms is None else norms)[0]))

    def __call__(
        self,
        images: Tensor | Stem,
        *,
        prefixes: Prefixes | None = None,
        prompts: Tensor | None = None,
        adapters: Adapters | None = None,
        norms: Tensor | None = None,
    ) -> Tensor:
        """Give the class token and then the prompt tokens, after the final norm: (batch, 1 + prompts, width).

        `images` are normalised pixels or their stem. `prompts`, (batch, count, width), join the sequence at the class
        token's position. `norms` stand in for `self.norms`.
        """
        tokens, qkv = images if isinstance(images, Stem) else self.stem(images, norms)
        norm = (self.norms if norms is None else norms).unbind()
        read = 1
        if prompts is not None:
            prompts, read = (prompts + self.positions[0]).to(self._stream), 1 + prompts.shape[1]
            tokens = torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], dim=1)
            qkv = torch.cat([qkv[:, :1], self._qkv(self.blocks[0], prompts, norm[0]), qkv[:, 1:]], dim=1)

        for index, block in enumerate(self.blocks):
            prefix = prefixes(index, tokens[:, 0].float()) if prefixes else None
            if adapters:
                normed = self._norm(tokens.float(), norm[2 * index])
                qkv = _plus(block.qkv(normed) if index else qkv, adapters(index, "qkv", normed))
            elif index:
                qkv = self._qkv(block, tokens, norm[2 * index])
            if index == self.depth - 1:  # nothing reads the patches after this
                tokens = tokens[:, :read]
            tokens = self._attend(block, tokens, qkv, prefix)
            beside = adapters(index, "mlp", tokens.float()) if adapters else None
            tokens = _plus(self._mlp(block, tokens, norm[2 * index + 1]), beside)
        return self._norm(tokens.float(), norm[-1])

    def product(self, rows: Tensor, matrix: Tensor) -> Tensor:
        """Give `rows @ matrix` in float32, for values that go on into the backbone.

        A product rounds differently with the number of rows. bfloat16 would blow that last bit up to a change of 1 % in
        a feature, so that an image depended on its batch. From float64, the last bit is the same for any batch.
        """
        if self.dtype == torch.float32 or torch.is_grad_enabled() or not rows.is_cpu:
            return rows @ matrix
        return (rows.double() @ matrix.double()).float()


def _plus(outputs: Tensor, update: Tensor | None) -> Tensor:
    return outputs if update is None else (outputs + update).to(outputs.dtype)
