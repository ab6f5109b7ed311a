"""Decoding images, from files or arrays to batches of pixels."""
