"""The model folder. Nothing here imports PyTorch, so reading a manifest is quick."""
