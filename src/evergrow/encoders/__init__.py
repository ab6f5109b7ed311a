"""Pretrained checkpoints, and what turns pixels and names into features without PyTorch."""
