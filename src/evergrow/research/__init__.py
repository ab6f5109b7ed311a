"""The papers' methods, their training, and the benchmark tools. Only this package imports PyTorch."""
