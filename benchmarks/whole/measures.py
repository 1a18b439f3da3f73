"""What a fresh process does with a loader."""

import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import psutil

from benchmarks.whole.check import check_epoch
from benchmarks.whole.jobs.base import Batch
from benchmarks.whole.loaders.base import Loader, Setting

Figures = dict[str, float]


def write(loader: Loader) -> None:
    loader.write()


def settings(loader: Loader) -> list[Setting]:
    return loader.settings()


def check(loader: Loader, setting: Setting) -> str:
    """Returns the kind of shuffle. An epoch from a bucket is long, so `first_epoch` checks those."""
    if not loader.bucket:
        check_epoch(loader.job, next(loader.read(**setting)))
    return loader.shuffle(setting)


def steady(loader: Loader, setting: Setting, seconds: float) -> Figures:
    """Reads across epochs, after the first batch and a warm-up."""
    batches = itertools.chain.from_iterable(loader.read(**setting))
    next(batches)
    _count(batches, seconds / 4)
    stopwatch = _Stopwatch()
    return stopwatch.figures(_count(batches, seconds))


def first_epoch(loader: Loader, setting: Setting) -> Figures:
    """Opening counts too. Otherwise all that a loader fetched before its first batch would be free."""
    stopwatch = _Stopwatch()
    epochs = loader.read(**setting)
    check_epoch(loader.job, next(epochs))
    return stopwatch.figures(loader.job.count)


def _count(batches: Iterator[Batch], seconds: float) -> int:
    records, deadline = 0, time.perf_counter() + seconds
    for batch in batches:
        records += next(iter(batch.values())).shape[0]
        if time.perf_counter() > deadline:
            break
    return records


class _Stopwatch:
    def __init__(self) -> None:
        self._cpu_s, self._clock_s = _cpu_s(), time.perf_counter()

    def figures(self, records: int) -> Figures:
        rate = records / (time.perf_counter() - self._clock_s)
        return {"records_per_s": rate, "cpu_s_per_record": (_cpu_s() - self._cpu_s) / records}


def _cpu_s() -> float:
    """Of all threads and child processes, running or ended."""
    running: list[Any] = [child.as_dict(["cpu_times"]) for child in psutil.Process().children()]
    ended = os.times().children_user + os.times().children_system
    return time.process_time() + ended + float(sum(sum(child["cpu_times"][:4]) for child in running))
