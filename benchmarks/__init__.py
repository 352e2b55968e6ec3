"""Measurements. Run them from the repository root: `python -m benchmarks.engine`."""
