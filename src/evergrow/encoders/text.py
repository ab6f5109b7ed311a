"""The text tower of SigLIP and SigLIP 2.

Most of a checkpoint is this tower's vocabulary. Only the rows of the tokens at hand are read, and then one block at a
time, so a few class names cost little memory. Nothing of it is kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evergrow.encoders.blocks import Blocks, linear, unit
from evergrow.encoders.graph import Graph
from evergrow.encoders.names import lower_words
from evergrow.encoders.pretraining import Floats, TextTower
from evergrow.encoders.repository import WEIGHTS, Repository
from evergrow.encoders.session import Session
from evergrow.encoders.siglip_format import GELUS, SiglipConfig, read_block
from evergrow.encoders.weight_file import WeightFile
from evergrow.errors import BackboneError, LanguageError
from evergrow.utils.reporting import warn

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"


@dataclass(frozen=True)
class SiglipText(TextTower):
    repository: Repository
    config: SiglipConfig

    def embed(self, texts: Sequence[str], cut: bool = False) -> Floats:
        ids, width = self._token_ids(texts, cut), self.config.hidden_size
        tokens = self._file().rows("embeddings.token_embedding.weight", ids)
        tokens += self._file().take("embeddings.position_embedding.weight", ids.shape[1], width)
        for index in range(self.config.num_hidden_layers):
            (tokens,) = Session(self._block_graph(index)).run(tokens)
        return tokens

    def fetch(self) -> None:
        try:
            for name in () if self.repository.is_local else (TOKENIZER, TOKENIZER_CONFIG):
                self.repository.file(name)
        except BackboneError:
            warn(
                "The tokenizer of %s could not be fetched. Reading a name will need a connection.", self.repository.name
            )

    def _block_graph(self, index: int) -> Graph:
        """The last block computes only the last position, and goes on to the unit vector."""
        config, file, graph = self.config, self._file(), Graph()
        length, width = config.max_position_embeddings, config.hidden_size
        block, norms = read_block(file, index, config)
        tower = Blocks(length, width, config.num_attention_heads, config.layer_norm_eps, GELUS[config.hidden_act])
        rows = graph.input("tokens", ("batch", length, width)).reshape(-1, width)
        if index < config.num_hidden_layers - 1:
            graph.output("next", tower.block(rows, block, norms).reshape(-1, length, width))
        else:
            last = tower.norm(tower.block(rows, block, norms, only=-1), file.affine("final_layer_norm", width))
            graph.output("vectors", unit(linear(last, file.affine("head", config.projection_size or width, width))))
        return graph

    def _token_ids(self, texts: Sequence[str], cut: bool) -> NDArray[np.int64]:
        """Every text is padded to the full length, as in training."""
        from tokenizers import Tokenizer

        length, file = self.config.max_position_embeddings, self.repository.file(TOKENIZER)
        try:
            tokenizer = Tokenizer.from_file(str(file))
        except Exception as error:  # the library has no error of its own
            raise BackboneError(f"{file} cannot be read: {error}. Download or copy it again.") from error
        tokenizer.enable_padding(length=length, pad_id=self._pad_id(tokenizer))
        tokenizer.enable_truncation(length)
        encodings = [tokenizer.encode(lower_words(text)) for text in texts]
        for text, encoding in zip(texts, encodings, strict=True):
            if encoding.overflowing and not cut:
                raise LanguageError(
                    f"'{text[:60]}...' is longer than the {length} tokens that {self.repository.name} reads. "
                    "Shorten it."
                )
        return np.array([encoding.ids for encoding in encodings], np.int64).reshape(-1, length)

    def _pad_id(self, tokenizer: Any) -> int:
        """The `pad_token_id` of config.json is of no use: in SigLIP 2 it is the token that ends a text."""
        if tokenizer.padding:
            return tokenizer.padding["pad_id"]
        token = self.repository.json(TOKENIZER_CONFIG).get("pad_token")
        if (pad := tokenizer.token_to_id(str(token.get("content") if isinstance(token, dict) else token))) is None:
            raise BackboneError(
                f"The {TOKENIZER_CONFIG} of {self.repository.name} names no pad_token that its tokenizer has. "
                "Download or copy it again."
            )
        return pad

    def _file(self) -> WeightFile:
        """The pages of a mapped file count as memory until it is closed, so each block opens it anew."""
        file = WeightFile(self.repository.name, self.repository.file(WEIGHTS))
        file.keep_prefix("text_model.")
        return file
