"""Class names and attributes as text: encoders, task similarity, LGCL's losses, and asking a language model."""
