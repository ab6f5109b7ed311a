"""TEMPORARY: forwards to the new module."""

from evergrow.encoders import names as _new

BLANK = _new.BLANK  # TEMPORARY
embed_classes = _new.embed_classes  # TEMPORARY
words_for = _new.words_for  # TEMPORARY
