"""TEMPORARY: forwards to the new module."""

from evergrow.export import exported_model as _new

ExportedModel = _new.ExportedModel  # TEMPORARY
is_onnx = _new.is_onnx  # TEMPORARY
read_summary = _new.read_summary  # TEMPORARY
refuse_options = _new.refuse_options  # TEMPORARY
