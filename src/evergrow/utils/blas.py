"""TEMPORARY: forwards to the new module."""

from evergrow.utils import hardware as _hardware

on_one_thread = _hardware.single_blas_thread  # TEMPORARY
