"""Exports of a model: an ONNX file, a folder for browsers, or a snapshot.

`files.export` chooses among them. `onnx_file` and `website` write the first two, and `exported_model` predicts with an
ONNX file. Snapshots are in `evergrow.storage.snapshot`.
"""
