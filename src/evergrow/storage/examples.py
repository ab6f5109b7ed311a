"""TEMPORARY: forwards to the new module."""

from evergrow.storage import example_chunks as _example_chunks

CLASS = _example_chunks.CLASS  # TEMPORARY
PHOTO = _example_chunks.PHOTO  # TEMPORARY
SOURCE = _example_chunks.SOURCE  # TEMPORARY
Chunk = _example_chunks.Chunk  # TEMPORARY
ExampleRows = _example_chunks.ExampleRows  # TEMPORARY
