"""One ViT that takes prompts, and the readers of its checkpoints."""
