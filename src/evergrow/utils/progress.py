"""TEMPORARY: forwards to the new module."""

from evergrow.utils import reporting as _reporting

Advance = _reporting.Advance  # TEMPORARY
Progress = _reporting.Progress  # TEMPORARY
SECONDS_BETWEEN_LINES = _reporting.SECONDS_BETWEEN_LINES  # TEMPORARY
