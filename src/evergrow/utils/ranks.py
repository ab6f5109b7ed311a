"""TEMPORARY: forwards to the new module."""

from evergrow.utils import hardware as _hardware

CURRENT = _hardware.CURRENT_RANKS  # TEMPORARY
Ranks = _hardware.Ranks  # TEMPORARY
current_ranks = _hardware.current_ranks  # TEMPORARY
