"""What is done with one loader in one fresh process. Each job returns figures by measure."""

import dataclasses
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import page_cache
from benchmarks.bucket import Bucket
from benchmarks.checksum import checksum
from benchmarks.errors import BenchmarkError
from benchmarks.heap import peak_heap
from benchmarks.loaders import LOADERS
from benchmarks.loaders.base import Loader
from benchmarks.source import Batch, Record, Source
from benchmarks.workloads import WORKLOADS

Answer = dict[str, Any]
# A build or a cold epoch that takes longer than so many times `seconds` is cut short, and its rate counts.
_PATIENCE = 2


@dataclass(frozen=True)
class Job:
    action: str
    loader: str
    workload: str
    scale: float
    seconds: float
    root: Path
    setting: str = ""
    bucket: Bucket | None = None


def do(job: Job) -> Answer:
    entry, workload = LOADERS[job.loader], WORKLOADS[job.workload].scaled(job.scale)
    loader = entry.load()(workload, Source(workload, job.root), job.root / entry.files, job.setting)
    return _ACTIONS[job.action](loader, job)


def _prepare(loader: Loader, job: Job) -> Answer:
    if not loader.folder.exists():
        loader.folder.mkdir()
        loader.write(loader.source.records())
        os.sync()  # Or the kernel would write the files out during somebody's timed run.
    size_bytes = sum(path.stat().st_size for path in page_cache.files_in(loader.folder))
    return {"size": size_bytes, "settings": loader.settings, "shuffle": loader.shuffle}


def _check(loader: Loader, job: Job) -> Answer:
    return {"checksum": checksum(loader.workload, loader.read()) if loader.gives_records else None}


def _save_position(loader: Loader, job: Job) -> Answer:
    loader.save_position(*_half_way(loader))
    return {}


def _build(loader: Loader, job: Job) -> Answer:
    given = 0

    def runs() -> Iterator[Iterable[Record]]:
        nonlocal given
        records, step = loader.source.records(), loader.workload.batch_size
        while given < loader.workload.count:
            given = min(given + step, loader.workload.count)
            yield itertools.islice(records, step)
            # Looked at afterwards, since a loader may use up its time before it asks for the first record.
            if time.perf_counter() - began > _PATIENCE * job.seconds:
                break

    page_cache.fill(loader.source.folder)
    with tempfile.TemporaryDirectory(dir=job.root) as folder:
        os.sync()
        began = time.perf_counter()
        own_count = dataclasses.replace(loader, folder=Path(folder)).write(
            itertools.chain.from_iterable(runs())
        )
        os.sync()
        return {"build": (own_count or given) / (time.perf_counter() - began)}


def _cold(loader: Loader, job: Job) -> Answer:
    page_cache.drop(loader.folder)
    began = time.perf_counter()
    return {"cold": _rate(loader.read(), began, _PATIENCE * job.seconds)}


def _warm(loader: Loader, job: Job) -> Answer:
    page_cache.fill(loader.folder)
    with peak_heap() as peak_mib:
        began = time.perf_counter()
        batches = itertools.chain.from_iterable(itertools.repeat(loader.read()))
        next(batches)
        first_s = time.perf_counter() - began
        # Untimed, while tuners settle and files are mapped.
        _rate(batches, time.perf_counter(), job.seconds / 3)
        return {
            "first": first_s,
            "warm": _rate(batches, time.perf_counter(), job.seconds),
            "heap": peak_mib(),
        }


def _resume(loader: Loader, job: Job) -> Answer:
    began = time.perf_counter()
    batches = iter(loader.resume(*_half_way(loader)))
    next(batches)
    return {"resume": time.perf_counter() - began}


def _bucket(loader: Loader, job: Job) -> Answer:
    assert job.bucket
    os.environ.update(job.bucket.variables)
    os.sync()
    cache = Path(tempfile.mkdtemp(dir=job.root / "downloads"))
    began = time.perf_counter()
    count = sum(map(_length, loader.read_bucket(job.bucket, cache)))
    if count != loader.workload.count:
        raise BenchmarkError(f"An epoch gave {count:,} records, but {loader.workload.count:,} were stored.")
    return {"bucket": count / (time.perf_counter() - began)}


def _rate(batches: Iterable[Batch], began: float, most_s: float) -> float:
    count, now = 0, began
    for batch in batches:
        count, now = count + _length(batch), time.perf_counter()
        if now - began > most_s:
            break
    return count / (now - began)


def _length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _half_way(loader: Loader) -> tuple[int, Path]:
    return loader.workload.count // loader.workload.batch_size // 2, loader.folder.with_suffix(".position")


_ACTIONS: dict[str, Callable[[Loader, Job], Answer]] = {
    "prepare": _prepare,
    "check": _check,
    "save position": _save_position,
    "build": _build,
    "cold": _cold,
    "warm": _warm,
    "resume": _resume,
    "bucket": _bucket,
}
