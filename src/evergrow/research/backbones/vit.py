"""The vision transformer with a class token: ViT and DINOv2. No other backbone takes prompts and adapters."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.weights import TransformerWeights
from evergrow.research.backbones.base import TensorEncoding
from evergrow.research.backbones.transformer import Transformer

Prefixes = Callable[[int, Tensor], Tensor | None]
"""Takes a block's index and the class token that enters it, (batch, width), and returns that block's prefix or None.

A prefix is (batch, 2, heads, length, width / heads): keys, then values. It is called for the blocks in order.
"""

Adapters = Callable[[int, Literal["qkv", "mlp"], Tensor], Tensor | None]
"""Takes a block's index, a site in it and the tokens there, and returns what to add to that site's output, or None.

- At "qkv", the tokens have been normalised, and the output is three times as wide: queries, keys, then values. This is
  the site for a low-rank update.
- At "mlp", the tokens are the residual stream after attention. This is the site for an adapter beside the MLP.
"""


class Stem(NamedTuple):
    """Everything that is computed before the first prompt. A query pass and a prompted pass can share it.

    Attributes:
        tokens: The input of the first block, (batch, 1 + patches, width).
        qkv: That block's queries, keys and values, (batch, 1 + patches, 3 * width).
    """

    tokens: Tensor
    qkv: Tensor


class ViT(Transformer):
    def _load_readout(self, weights: TransformerWeights) -> None:
        assert weights.class_token is not None
        self.class_token = torch.as_tensor(weights.class_token).to(self.device, copy=True)

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        return self(pixels, norms=norms)[:, 0]

    def encode(
        self,
        pixels: Tensor,
        options: EmbeddingOptions,
        norms: Tensor | None = None,
        patch_blocks: Sequence[int] = (),
    ) -> TensorEncoding:
        if not patch_blocks:
            return TensorEncoding(self.features(pixels, norms))
        layer_norms = (self.norms if norms is None else norms).unbind()
        tokens = self._tokens(pixels)
        patches = {}
        for index, block in enumerate(self.blocks):
            tokens = self._attend(block, tokens, self._qkv(block, tokens, layer_norms[2 * index]), None)
            tokens = self._mlp(block, tokens, layer_norms[2 * index + 1])
            if index + 1 in patch_blocks:
                patches[index + 1] = self._patch_grid(tokens)
        return TensorEncoding(self._norm(tokens[:, 0].float(), layer_norms[-1]), patches)

    def stem(self, pixels: Tensor, norms: Tensor | None = None) -> Stem:
        tokens = self._tokens(pixels)
        first_norm = (self.norms if norms is None else norms)[0]
        return Stem(tokens, self._qkv(self.blocks[0], tokens, first_norm))

    def __call__(
        self,
        images: Tensor | Stem,
        *,
        prefixes: Prefixes | None = None,
        prompts: Tensor | None = None,
        adapters: Adapters | None = None,
        norms: Tensor | None = None,
    ) -> Tensor:
        """Return the class token and then the prompt tokens, after the final norm, (batch, 1 + prompts, width).

        Args:
            images: Normalised pixels, or their stem.
            prompts: Tokens to insert after the class token, (batch, count, width). They get its position embedding.
            norms: These replace `self.norms`.
        """
        tokens, qkv = images if isinstance(images, Stem) else self.stem(images, norms)
        layer_norms = (self.norms if norms is None else norms).unbind()
        output_count = 1
        if prompts is not None:
            output_count += prompts.shape[1]
            prompts = (prompts + self.positions[0]).to(self._stream_dtype)
            tokens = _insert_after_class_token(tokens, prompts)
            qkv = _insert_after_class_token(qkv, self._qkv(self.blocks[0], prompts, layer_norms[0]))

        for index, block in enumerate(self.blocks):
            prefix = prefixes(index, tokens[:, 0].float()) if prefixes else None
            is_first = index == 0  # its qkv comes from the stem
            if adapters:
                normed = self._norm(tokens.float(), layer_norms[2 * index])
                if not is_first:
                    qkv = block.qkv(normed)
                qkv = _add_update(qkv, adapters(index, "qkv", normed))
            elif not is_first:
                qkv = self._qkv(block, tokens, layer_norms[2 * index])

            if index == self.depth - 1:  # nothing reads the patches after the last block
                tokens = tokens[:, :output_count]
            tokens = self._attend(block, tokens, qkv, prefix)
            update = adapters(index, "mlp", tokens.float()) if adapters else None
            tokens = _add_update(self._mlp(block, tokens, layer_norms[2 * index + 1]), update)
        return self._norm(tokens.float(), layer_norms[-1])

    def product(self, rows: Tensor, matrix: Tensor) -> Tensor:
        """Return `rows @ matrix` in float32, for values that go on into the backbone.

        The last bit of a float32 product depends on the number of rows. bfloat16 would amplify that bit to a change of
        1 % in an embedding, so an image's result would depend on its batch. A product in float64 avoids this.
        """
        if self.dtype == torch.float32 or torch.is_grad_enabled() or not rows.is_cpu:
            return rows @ matrix
        return (rows.double() @ matrix.double()).float()

    def _tokens(self, pixels: Tensor) -> Tensor:
        """Return the input of the first block."""
        class_tokens = self.class_token.expand(pixels.shape[0], 1, -1)
        tokens = torch.cat([class_tokens, self._patches(pixels)], dim=1)
        return (tokens + self.positions).to(self._stream_dtype)


def _insert_after_class_token(sequence: Tensor, inserted: Tensor) -> Tensor:
    return torch.cat([sequence[:, :1], inserted, sequence[:, 1:]], dim=1)


def _add_update(outputs: Tensor, update: Tensor | None) -> Tensor:
    return outputs if update is None else (outputs + update).to(outputs.dtype)
