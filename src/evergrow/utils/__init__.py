"""General helpers that know nothing about images or models."""
