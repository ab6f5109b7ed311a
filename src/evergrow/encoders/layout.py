"""TEMPORARY: forwards to the new module."""

from evergrow.encoders import embeddings as _new

EmbeddingLayout = _new.EmbeddingLayout  # TEMPORARY
EmbeddingOptions = _new.EmbeddingOptions  # TEMPORARY
