"""What a model is made of and how it is trained, known without loading any of it."""
