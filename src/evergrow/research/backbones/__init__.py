"""The backbones in PyTorch, for training and for GPUs."""
