"""Benchmarks of rdmabench itself. Run them with scripts/bench."""
