"""The files that a model is handed on as: one for ONNX Runtime, or a snapshot."""
