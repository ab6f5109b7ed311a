"""The text tower of SigLIP and SigLIP 2, in ONNX Runtime.

Most of a checkpoint is this tower's vocabulary. Only the rows of the tokens that occur are read, and then one block at
a time, so embedding a few class names takes little memory. Nothing stays loaded afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evergrow.encoders.blocks import BlockBuilder, linear, normalise_rows
from evergrow.encoders.checkpoint_files import CheckpointFiles, WeightFile
from evergrow.encoders.checkpoint_formats import GELU_APPROXIMATIONS, SiglipConfig, read_siglip_block
from evergrow.encoders.embeddings import Floats
from evergrow.encoders.graph import Graph
from evergrow.encoders.names import lower_words
from evergrow.encoders.session import run_unprepared
from evergrow.encoders.weights import TextTower
from evergrow.errors import BackboneError, LanguageError
from evergrow.utils.reporting import warn

TOKENIZER_FILE = "tokenizer.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"


@dataclass(frozen=True)
class SiglipText(TextTower):
    files: CheckpointFiles
    config: SiglipConfig

    def embed(self, texts: Sequence[str], cut: bool = False) -> Floats:
        config = self.config
        token_ids = self._tokenise(texts, cut)
        values = self._open_weights().take_token_embeddings("embeddings.token_embedding.weight", token_ids)
        values += self._open_weights().take(
            "embeddings.position_embedding.weight", config.max_position_embeddings, config.hidden_size
        )
        for index in range(config.num_hidden_layers):
            values = run_unprepared(self._block_graph(index), values)
        return values

    def fetch(self) -> None:
        if self.files.is_local:
            return
        try:
            self.files.path(TOKENIZER_FILE)
            self.files.path(TOKENIZER_CONFIG_FILE)
        except BackboneError:
            warn("The tokenizer of %s could not be fetched. Reading a name will need a connection.", self.files.name)

    def _block_graph(self, index: int) -> Graph:
        """Return a graph from tokens to tokens, (texts, length, width). The last block's ends in the embeddings."""
        config = self.config
        length = config.max_position_embeddings
        width = config.hidden_size
        file = self._open_weights()
        block, (attention_norm, mlp_norm) = read_siglip_block(file, index, config)
        gelu = GELU_APPROXIMATIONS[config.hidden_act]
        builder = BlockBuilder(length, width, config.num_attention_heads, config.layer_norm_eps, gelu)
        is_last = index == config.num_hidden_layers - 1

        graph = Graph(is_portable=False)
        rows = graph.input("tokens", ("batch", length, width)).reshape(-1, width)
        # A text's embedding is made from its last token, so the last block computes no other.
        rows, _ = builder.attention(rows, block, attention_norm, only_token=-1 if is_last else None)
        rows = builder.mlp(rows, block, mlp_norm)
        if is_last:
            rows = builder.layer_norm(rows, file.take_norm("final_layer_norm", width))
            projection = file.take_linear("head", config.projection_size or width, width)
            graph.output("embeddings", normalise_rows(linear(rows, projection)))
        else:
            graph.output("next_tokens", builder.by_image(rows))
        return graph

    def _tokenise(self, texts: Sequence[str], cut: bool) -> NDArray[np.int64]:
        """Return the token ids, (texts, length). Every text is padded to the full length, as it was in training."""
        from evergrow.encoders.tokenizer import load_tokenizer

        length = self.config.max_position_embeddings
        path = self.files.path(TOKENIZER_FILE)
        lowered = [lower_words(text) for text in texts]
        try:
            tokenizer = load_tokenizer(path, lowered)
        except Exception as error:  # the library has no error class of its own
            raise BackboneError(f"{path} cannot be read: {error}. Download or copy it again.") from error
        tokenizer.enable_padding(length=length, pad_id=self._pad_id(tokenizer))
        tokenizer.enable_truncation(length)

        token_ids = []
        for text, words in zip(texts, lowered, strict=True):
            tokens = tokenizer.encode(words)
            if tokens.overflowing and not cut:
                raise LanguageError(
                    f"'{text[:60]}...' is longer than the {length} tokens that {self.files.name} reads. Shorten it."
                )
            token_ids.append(tokens.ids)
        return np.array(token_ids, np.int64).reshape(-1, length)

    def _pad_id(self, tokenizer: Any) -> int:
        """Find the padding token. The `pad_token_id` of config.json is wrong: in SigLIP 2, that token ends a text."""
        if tokenizer.padding:
            return tokenizer.padding["pad_id"]
        token = self.files.read_json(TOKENIZER_CONFIG_FILE).get("pad_token")
        if isinstance(token, dict):
            token = token.get("content")
        pad_id = tokenizer.token_to_id(str(token))
        if pad_id is None:
            raise BackboneError(
                f"The {TOKENIZER_CONFIG_FILE} of {self.files.name} names no pad_token that its tokenizer has. "
                "Download or copy it again."
            )
        return pad_id

    def _open_weights(self) -> WeightFile:
        """Map the file again for each step, because its pages count as memory until it is closed."""
        file = self.files.open_weights()
        file.keep_only_prefix("text_model.")
        return file
