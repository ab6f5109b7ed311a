"""A model over HTTP, and the page for it."""
