"""TEMPORARY: forwards to the new module."""

from evergrow.utils import reporting as _reporting

collecting = _reporting.collect_warnings  # TEMPORARY
warn = _reporting.warn  # TEMPORARY
