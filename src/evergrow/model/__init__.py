"""A model: its recipe, its classes, what it has learned, and how it learns a task."""
