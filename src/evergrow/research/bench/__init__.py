"""Benchmarks and the demo: a whole run of tasks, scored after each."""
