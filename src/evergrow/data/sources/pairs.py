"""TEMPORARY: forwards to the new module."""

from evergrow.data.sources import in_memory as _in_memory

read_lists = _in_memory.read_lists  # TEMPORARY
read_pairs = _in_memory.read_pairs  # TEMPORARY
