"""TEMPORARY: forwards to the new module."""

from evergrow.recipes import core_methods as _core_methods

Frozen = _core_methods.Frozen  # TEMPORARY
Norms = _core_methods.Norms  # TEMPORARY
NormsSettings = _core_methods.NormsSettings  # TEMPORARY
PlainSettings = _core_methods.PlainSettings  # TEMPORARY
