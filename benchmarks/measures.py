"""What is measured of a loader whose files have been written."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.errors import BenchmarkError
from benchmarks.loaders import Batches
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Measure:
    title: str
    take: Callable[[Batches, Workload, float], float]
    """Is given a loader's batches, their workload, and the least time to spend, in seconds."""


def read_rate(batches: Batches, workload: Workload, least_s: float) -> float:
    """Records a second over whole epochs, so that what a loader reads ahead is also paid for."""
    # The first epoch traces the pipeline and maps the files.
    _drain_epoch(batches, workload)
    epochs, began = 0, time.perf_counter()
    while not epochs or time.perf_counter() - began < least_s:
        _drain_epoch(batches, workload)
        epochs += 1
    return epochs * workload.count / (time.perf_counter() - began)


def _drain_epoch(batches: Batches, workload: Workload) -> None:
    count = sum(len(batch[0]) for batch in batches)
    if count != workload.count:
        raise BenchmarkError(f"An epoch gave {count:,} records, but {workload.count:,} were stored.")


MEASURES = {"read": Measure("Shuffled reads from a warm page cache, in records a second", read_rate)}
