"""TEMPORARY: forwards to the new module."""

from evergrow.encoders import weights as _new

Pretraining = _new.Pretraining  # TEMPORARY
