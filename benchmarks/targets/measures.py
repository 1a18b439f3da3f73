"""What is done with one side in one fresh process, and what is timed.

No clock runs while a library is imported. The files are in the page cache, and have been read once before,
so datalayer remembers that its shards are whole.
"""

import dataclasses
import itertools
import logging
import os
import pkgutil
import resource
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import page_cache
from benchmarks.errors import BenchmarkError
from benchmarks.processes import Answer
from benchmarks.targets.cases import Side
from benchmarks.targets.checksum import check_epoch, record_hashes
from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.source import Batch, Source
from benchmarks.targets.workloads import WORKLOADS


@dataclass(frozen=True)
class Job:
    side: Side
    workload: str
    scale: float
    root: Path
    """The workload's datasets."""
    scratch: Path

    def loader(self) -> Loader:
        logging.getLogger("datalayer").setLevel(logging.WARNING)
        kind: type[Loader] = pkgutil.resolve_name(f"benchmarks.targets.loaders.{self.side.loader}")
        workload = WORKLOADS[self.workload].scaled(self.scale)
        return kind(workload, Source(workload, self.root), self.root / self.side.files, self.side.setting)


def store(job: Job) -> Answer:
    """The folder gets its name last, so that a kept one is complete."""
    loader = job.loader()
    with tempfile.TemporaryDirectory(dir=job.root) as parent:
        folder = Path(parent, "files")
        folder.mkdir()
        dataclasses.replace(loader, folder=folder).write(loader.source.records())
        page_cache.flush(folder)
        folder.rename(loader.folder)
    return {}


def check(job: Job) -> Answer:
    _check(job.loader())
    return {}


def read(job: Job, seconds: float) -> Answer:
    """Records a second, across epochs. The loop only counts records.

    The warm-up goes through the first epoch, in which files are mapped, unless that takes too long.
    """
    epochs = job.loader().epochs()
    first_epoch = iter(next(epochs))
    next(first_epoch)
    _rate(first_epoch, 2 * seconds)
    batches = itertools.chain(first_epoch, itertools.chain.from_iterable(epochs))
    _rate(batches, seconds / 4)
    return _rate(batches, seconds)


def first(job: Job) -> Answer:
    """Milliseconds from opening the storage to the first shuffled batch. It includes TensorFlow's start."""
    loader, began = job.loader(), time.perf_counter()
    batches = iter(next(loader.epochs()))
    next(batches)
    return {"value": 1e3 * (time.perf_counter() - began)}


def half_way(job: Job) -> Answer:
    """The state in the middle of an epoch, and what an unbroken pass gives next."""
    loader = job.loader()
    state, batch = loader.state_after(loader.workload.count // loader.workload.batch_size // 2)
    return {"state": state, "next": record_hashes(loader.workload, [batch]).tolist()}


def resume(job: Job, saved: Answer) -> Answer:
    """Milliseconds from opening the storage, through `load_state_dict`, to the next batch."""
    loader, began = job.loader(), time.perf_counter()
    batches = iter(loader.resume(saved["state"]))
    batch = next(batches)
    milliseconds = 1e3 * (time.perf_counter() - began)
    if record_hashes(loader.workload, [batch]).tolist() != saved["next"]:
        raise BenchmarkError("The batch after a resume is not the one that an unbroken pass gives.")
    return {"value": milliseconds}


def build(job: Job, share: float, is_checked: bool = False) -> Answer:
    """Records a second, from a Python iterator that gives a dict at a time, until the files are synced."""
    whole = job.loader()
    workload = whole.workload.scaled(share)
    with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
        loader = dataclasses.replace(
            whole, workload=workload, source=Source(workload, job.root), folder=Path(folder)
        )
        began, cpu_began = time.perf_counter(), _cpu_s()
        loader.write(loader.source.records())
        page_cache.flush(loader.folder)
        answer = _figures(workload.count, began, cpu_began)
        if is_checked:
            _check(loader)
    # The file system frees the blocks later, which would fall into the next side's time.
    descriptor = os.open(job.scratch, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
    return answer


def _check(loader: Loader) -> None:
    found = record_hashes(loader.workload, next(loader.epochs()))
    check_epoch(found, loader.source.array("hashes")[: loader.workload.count], *loader.epoch_size())


def _rate(batches: Iterable[Batch], seconds: float) -> Answer:
    count, began, cpu_began = 0, time.perf_counter(), _cpu_s()
    for batch in batches:
        count += len(next(iter(batch.values())))
        if time.perf_counter() - began > seconds:
            break
    return _figures(count, began, cpu_began)


def _figures(count: int, began: float, cpu_began: float) -> Answer:
    return {"value": count / (time.perf_counter() - began), "cpu_us": 1e6 * (_cpu_s() - cpu_began) / count}


def _cpu_s() -> float:
    """Of all threads, and of the workers that have ended."""
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime
