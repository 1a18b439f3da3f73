"""The error that the benchmark raises."""


class BenchmarkError(Exception):
    """A loader failed or gave the wrong records, so its figures would mean nothing."""
