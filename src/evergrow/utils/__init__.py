"""Plumbing that every room uses."""
