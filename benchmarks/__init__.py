"""Reads the same records through datalayer and through other loaders. Run `python -m benchmarks`."""
