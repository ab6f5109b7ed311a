"""TEMPORARY: forwards to the new module."""

from evergrow.storage import schema as _schema

FORMAT = _schema.FORMAT  # TEMPORARY
MOST_UNDO_STEPS = _schema.MAX_UNDO_STEPS  # TEMPORARY
Manifest = _schema.Manifest  # TEMPORARY
