"""Frozen text encoders. They run on the CPU in float32, and only while a task is being learned."""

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
from evergrow.errors import LanguageError, setting
from evergrow.research.language.loading import load, quietly, require_vocabulary, require_weights
from evergrow.utils.hub import split_revision
from evergrow.utils.progress import Progress

BATCH = 64


@dataclass(frozen=True)
class TextEncoder:
    name: str
    tokenizer: Any
    most_tokens: int
    encode: Callable[[list[str]], Tensor]
    prepare: Callable[[str], str] = str
    """Brings a text into the form that the encoder was trained on."""

    def fits(self, text: str) -> bool:
        return len(self.tokenizer(self.prepare(text), verbose=False)["input_ids"]) <= self.most_tokens

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Give unit vectors, (texts, width). A text is never cut off."""
        for text in texts:
            if not self.fits(text):
                raise LanguageError(
                    f"'{text[:60]}...' is longer than the {self.most_tokens} tokens that {self.name} reads. Shorten it."
                )
        prepared = list(map(self.prepare, texts))
        with quietly(), torch.no_grad():
            parts = [self.encode(prepared[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
            return F.normalize(torch.cat(parts).float(), dim=1)


_kept: ContextVar[dict[str, TextEncoder]] = ContextVar("kept")


@contextmanager
def keeping_text_encoders() -> Iterator[None]:
    """In this block, an encoder is loaded once. Elsewhere, its memory is freed after each use."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def load_text_encoder(name: str, progress: Progress) -> TextEncoder:
    if name not in (kept := _kept.get({})):
        kept[name] = load("text encoder", name, partial(_load, name), progress)
    return kept[name]


def require_text_encoder(key: str, name: str, progress: Progress) -> None:
    """`key` is the setting that names it."""
    try:
        load_text_encoder(name, progress)
    except LanguageError as error:
        raise LanguageError(f"{error} {setting(key, 'NAME')} chooses another.") from error


def _load(source: str, local: bool) -> TextEncoder:
    from transformers import AutoConfig

    name, revision = split_revision(source)
    where = {"revision": revision, "local_files_only": local}
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, **where)
    tower = {"clip": _clip, "siglip": _siglip}.get(config.model_type.removesuffix("_text_model"))
    encoder = tower(name, config, where) if tower else _sentence_transformer(name, where)
    require_vocabulary(name, encoder.tokenizer)
    return encoder


def _sentence_transformer(name: str, where: dict[str, Any]) -> TextEncoder:
    """A model with no pooling of its own, as BERT and RoBERTa are, gets the mean over its tokens."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32}, **where)

    def encode(texts: list[str]) -> Tensor:
        return model.encode(texts, batch_size=BATCH, convert_to_tensor=True, show_progress_bar=False)

    return TextEncoder(name, model.tokenizer, model.max_seq_length or 512, encode)


def _clip(name: str, config: Any, where: dict[str, Any]) -> TextEncoder:
    """Load CLIP's text tower with its projection. The image tower is never built."""
    from transformers import CLIPTextModelWithProjection

    text_config = config.get_text_config()
    text_config.projection_dim = config.projection_dim  # a whole CLIP keeps the true value at its top level
    model, tokenizer = _text_tower(CLIPTextModelWithProjection, name, text_config, where)

    def encode(texts: list[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        return model(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]).text_embeds

    return TextEncoder(name, tokenizer, text_config.max_position_embeddings, encode)


def _siglip(name: str, config: Any, where: dict[str, Any]) -> TextEncoder:
    """Load the text tower of SigLIP, or of SigLIP 2 at a fixed resolution. It reads text as it was trained to."""
    from transformers import SiglipTextModel

    text_config = config.get_text_config()
    model, tokenizer = _text_tower(SiglipTextModel, name, text_config, where)
    length = text_config.max_position_embeddings

    def encode(texts: list[str]) -> Tensor:
        # The tower reads the last position, and attends to the padding too.
        tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
        return model(input_ids=tokens["input_ids"]).pooler_output

    return TextEncoder(name, tokenizer, length, encode, lower_words)


def _text_tower(kind: Any, name: str, config: Any, where: dict[str, Any]) -> tuple[Any, Any]:
    """Load a text tower and its tokenizer."""
    from transformers import AutoTokenizer

    model, report = kind.from_pretrained(name, config=config, dtype=torch.float32, output_loading_info=True, **where)
    require_weights(name, report["missing_keys"])
    return model, AutoTokenizer.from_pretrained(name, trust_remote_code=False, **where)
