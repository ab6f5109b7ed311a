"""The text tower of SigLIP and SigLIP 2.

Most of a checkpoint is this tower's vocabulary. Only the rows of the tokens at hand are read, and then one block at a
time, so a few class names cost little memory. It runs on the CPU in float32, and nothing of it is kept.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones import kernels
from evergrow.backbones.base import TextTower
from evergrow.backbones.repository import WEIGHTS, Repository
from evergrow.backbones.siglip_format import GELUS, SiglipConfig, read_block
from evergrow.backbones.weights import Affine, Block, WeightFile
from evergrow.errors import BackboneError, LanguageError

TOKENIZER = "tokenizer.json"
BATCH = 32


def lower_words(text: str) -> str:
    """Give a text as the tower was trained on it: in lower case, without underscores or punctuation."""
    return " ".join(re.sub(r"[^\w\s]", "", text.replace("_", " ")).lower().split())


@dataclass(frozen=True)
class SiglipText(TextTower):
    repository: Repository
    config: SiglipConfig

    @torch.no_grad()
    def embed(self, texts: Sequence[str], cut: bool = False) -> Tensor:
        ids, config, file = self._token_ids(texts, cut), self.config, self._file()
        width, depth = config.hidden_size, config.num_hidden_layers
        rows, row_indices = ids.unique(return_inverse=True)
        tokens = file.rows("embeddings.token_embedding.weight", rows.tolist())[row_indices]
        # Only the last position is read. Attention knows no order, so that one can go first, as a class token would.
        tokens = (tokens + file.take("embeddings.position_embedding.weight", ids.shape[1], width)).flip(1)
        with torch.autocast("cpu", enabled=False):
            for index in range(depth):
                # The pages of a mapped file count as memory until it is closed, so each block opens it anew.
                block, norms = read_block(self._file(), index, config)
                read = 1 if index == depth - 1 else ids.shape[1]
                tokens = torch.cat([self._block(block, norms, part, read) for part in tokens.split(BATCH)])
            pooled = self._norm(tokens[:, 0], file.affine("final_layer_norm", width))
            return F.normalize(F.linear(pooled, *file.affine("head", config.projection_size or width, width)), dim=1)

    def _block(self, block: Block, norms: Sequence[Affine], tokens: Tensor, read: int) -> Tensor:
        qkv = F.linear(self._norm(tokens, norms[0]), *block.qkv)
        attended = kernels.attention(qkv, None, self.config.num_attention_heads, read)
        tokens = tokens[:, :read] + F.linear(attended, *block.out)
        hidden = F.gelu(F.linear(self._norm(tokens, norms[1]), *block.up), approximate=GELUS[self.config.hidden_act])
        return tokens + F.linear(hidden, *block.down)

    def _token_ids(self, texts: Sequence[str], cut: bool) -> Tensor:
        """Every text is padded to the full length, as in training."""
        from tokenizers import Tokenizer

        length, file = self.config.max_position_embeddings, self.repository.file(TOKENIZER)
        try:
            tokenizer = Tokenizer.from_file(str(file))
        except Exception as error:  # the library has no error of its own
            raise BackboneError(f"{file} cannot be read: {error}. Download or copy it again.") from error
        pad = tokenizer.padding["pad_id"] if tokenizer.padding else self.config.pad_token_id
        tokenizer.enable_padding(length=length, pad_id=pad)
        tokenizer.enable_truncation(length)
        encodings = [tokenizer.encode(lower_words(text)) for text in texts]
        for text, encoding in zip(texts, encodings, strict=True):
            if encoding.overflowing and not cut:
                raise LanguageError(
                    f"'{text[:60]}...' is longer than the {length} tokens that {self.repository.name} reads. "
                    "Shorten it."
                )
        return torch.tensor([encoding.ids for encoding in encodings])

    def _file(self) -> WeightFile:
        file = WeightFile(self.repository.name, self.repository.file(WEIGHTS))
        file.keep_prefix("text_model.")
        return file

    def _norm(self, tokens: Tensor, norm: Affine) -> Tensor:
        return F.layer_norm(tokens, tokens.shape[-1:], *norm, self.config.layer_norm_eps)
