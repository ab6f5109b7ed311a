"""TEMPORARY: forwards to the new module."""

from evergrow.encoders import text_tower as _new

SiglipText = _new.SiglipText  # TEMPORARY
