"""How alike tasks are."""
