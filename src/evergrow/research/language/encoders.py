"""Frozen text encoders, for ConvPrompt's task similarity and for LGCL.

They run on the CPU in float32, and only while a task is being learned. An encoder is the text tower of CLIP or SigLIP,
or any model that sentence-transformers can load.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.names import lower_words
from evergrow.errors import LanguageError, as_setting
from evergrow.research.language.loading import load_model, quiet_transformers, require_vocabulary, require_weights
from evergrow.utils.hub import split_revision
from evergrow.utils.reporting import Progress

BATCH_SIZE = 64
DEFAULT_MAX_TOKENS = 512
"""The token limit that is assumed for a sentence-transformers model that does not state one."""


@dataclass(frozen=True)
class TextEncoder:
    """A loaded text model, behind one interface for all model families."""

    name: str
    tokenizer: Any
    max_tokens: int
    """The length of the longest text that the model can read."""
    encode: Callable[[list[str]], Tensor]
    """Runs the model on one batch of preprocessed texts, and returns unnormalised embeddings, (texts, width)."""
    preprocess: Callable[[str], str] = str
    """Converts a text to the form that the model was trained on. By default the text is unchanged."""

    def fits(self, text: str) -> bool:
        """Return whether the model can read the whole text."""
        tokens = self.tokenizer(self.preprocess(text), verbose=False)["input_ids"]
        return len(tokens) <= self.max_tokens

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Return unit embeddings, (texts, width). Raises LanguageError for a text that would have to be truncated."""
        for text in texts:
            if not self.fits(text):
                raise LanguageError(
                    f"'{text[:60]}...' is longer than the {self.max_tokens} tokens that {self.name} reads. Shorten it."
                )
        inputs = [self.preprocess(text) for text in texts]
        with quiet_transformers(), torch.no_grad():
            batches = [self.encode(inputs[start : start + BATCH_SIZE]) for start in range(0, len(inputs), BATCH_SIZE)]
            return F.normalize(torch.cat(batches).float(), dim=1)


_encoder_cache: ContextVar[dict[str, TextEncoder]] = ContextVar("encoder_cache")


@contextmanager
def keeping_text_encoders() -> Iterator[None]:
    """Load each text encoder only once inside this block. Outside it, an encoder is freed after each use."""
    token = _encoder_cache.set({})
    try:
        yield
    finally:
        _encoder_cache.reset(token)


def load_text_encoder(name: str, progress: Progress) -> TextEncoder:
    """Load a text encoder from a folder or by its name on Hugging Face. Raises LanguageError if that fails."""
    cache = _encoder_cache.get({})  # outside `keeping_text_encoders`, this is a throwaway dict
    if name not in cache:
        cache[name] = load_model("text encoder", name, partial(_load, name), progress)
    return cache[name]


def require_text_encoder(setting_name: str, name: str, progress: Progress) -> None:
    """Check that a text encoder can be loaded. If not, the error names the setting that chooses another."""
    try:
        load_text_encoder(name, progress)
    except LanguageError as error:
        raise LanguageError(f"{error} {as_setting(setting_name, 'NAME')} chooses another.") from error


def _load(source: str, local_files_only: bool) -> TextEncoder:
    from transformers import AutoConfig

    name, revision = split_revision(source)
    hub_options = {"revision": revision, "local_files_only": local_files_only}
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options)
    family = config.model_type.removesuffix("_text_model")
    if family == "clip":
        encoder = _load_clip(name, config, hub_options)
    elif family == "siglip":
        encoder = _load_siglip(name, config, hub_options)
    else:
        encoder = _load_sentence_transformer(name, hub_options)
    require_vocabulary(name, encoder.tokenizer)
    return encoder


def _load_sentence_transformer(name: str, hub_options: dict[str, Any]) -> TextEncoder:
    """Load a model with sentence-transformers. One without its own pooling, such as BERT, gets mean pooling."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32}, **hub_options)

    def encode(texts: list[str]) -> Tensor:
        return model.encode(texts, batch_size=BATCH_SIZE, convert_to_tensor=True, show_progress_bar=False)

    return TextEncoder(name, model.tokenizer, model.max_seq_length or DEFAULT_MAX_TOKENS, encode)


def _load_clip(name: str, config: Any, hub_options: dict[str, Any]) -> TextEncoder:
    """Load CLIP's text tower with its projection. The image tower is never built."""
    from transformers import CLIPTextModelWithProjection

    text_config = config.get_text_config()
    # In the config of a whole CLIP model, only the top-level projection_dim is reliable.
    text_config.projection_dim = config.projection_dim
    model, tokenizer = _load_text_tower(CLIPTextModelWithProjection, name, text_config, hub_options)

    def encode(texts: list[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        return model(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]).text_embeds

    return TextEncoder(name, tokenizer, text_config.max_position_embeddings, encode)


def _load_siglip(name: str, config: Any, hub_options: dict[str, Any]) -> TextEncoder:
    """Load the text tower of SigLIP, or of a fixed-resolution SigLIP 2. Both were trained on lower-case words."""
    from transformers import SiglipTextModel

    text_config = config.get_text_config()
    model, tokenizer = _load_text_tower(SiglipTextModel, name, text_config, hub_options)
    max_tokens = text_config.max_position_embeddings

    def encode(texts: list[str]) -> Tensor:
        # The tower reads its output from the last position and attends to the padding, so pad to the full length.
        tokens = tokenizer(texts, padding="max_length", max_length=max_tokens, return_tensors="pt")
        return model(input_ids=tokens["input_ids"]).pooler_output

    return TextEncoder(name, tokenizer, max_tokens, encode, preprocess=lower_words)


def _load_text_tower(model_class: Any, name: str, config: Any, hub_options: dict[str, Any]) -> tuple[Any, Any]:
    """Return a text tower of the given transformers class, and its tokenizer."""
    from transformers import AutoTokenizer

    model, loading_info = model_class.from_pretrained(
        name, config=config, dtype=torch.float32, output_loading_info=True, **hub_options
    )
    require_weights(name, loading_info["missing_keys"])
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub_options)
    return model, tokenizer
