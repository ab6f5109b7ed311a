"""The heads that training shapes, which are PyTorch modules."""
