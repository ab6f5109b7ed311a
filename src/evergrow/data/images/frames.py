"""TEMPORARY: forwards to the new module."""

from evergrow.data.images import formats as _formats
from evergrow.data.images import inputs as _inputs

FRAME_BITS = _inputs.FRAME_BITS  # TEMPORARY
Frame = _inputs.Frame  # TEMPORARY
VIDEO_SUFFIXES = _formats.VIDEO_SUFFIXES  # TEMPORARY
