"""Shuffled epochs of 110 kB records from a distant bucket, through a cache that holds a tenth of them.

A relay holds each request for 30 ms, and counts requests and bytes. Each epoch has a fresh process and an
empty cache, and fails unless each record comes once. The plain download fetches the shards into files, 16 at
a time through boto3. It has no cache limit, and gives no records.

The relay shares the cores with the reader, and spends some time on each request. On few cores, that slows a
uniform shuffle more than a plain download.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import datalayer
from benchmarks.bucket import Bucket, require_minio, serving
from benchmarks.errors import BenchmarkError
from benchmarks.heap import peak_heap
from benchmarks.options import Options
from benchmarks.processes import Answer, Processes, in_turns
from benchmarks.reading import numbered
from benchmarks.relay import Relay
from datalayer.base.progress import table

_RECORDS, _HEAP_RECORDS, _RECORD_BYTES = 10_000, 4_000, 110_000
_DELAY_S, _RANKS, _DOWNLOADS = 0.03, 4, 16
_MIN_SHARDS, _MAX_SHARD_BYTES = 80, 64 * 2**20
_COLUMNS = {
    "rate": ("MB/s", ",.0f"),
    "first": ("first batch, s", ".2f"),
    "share": ("bytes to needed", ".2f"),
    "requests": ("requests", ",.0f"),
    "cpu": ("CPU s", ".1f"),
    "server": ("the server's", ".1f"),
    "heap": ("peak heap, MiB", ".0f"),
}


@dataclass(frozen=True)
class _Dataset:
    count: int
    folder: Path
    bucket: Bucket


_Read = Callable[[_Dataset, Path], Answer]


class _Bench:
    def __init__(self, root: Path, bucket: Bucket, relay: Relay, processes: Processes) -> None:
        self._root, self._bucket, self._relay, self._processes = root, bucket, relay, processes

    def store(self, count: int) -> _Dataset:
        folder = self._root / f"of-{count}"
        shard_bytes = min(_MAX_SHARD_BYTES, count * _RECORD_BYTES // _MIN_SHARDS)
        records = numbered.records(count, _RECORD_BYTES)
        datalayer.open_storage(folder).submit(records, "benchmark", "v1", shard_size=shard_bytes)
        self._relay.objects.update(self._bucket.upload(folder))
        os.sync()
        return _Dataset(count, folder, dataclasses.replace(self._bucket, endpoint_url=self._relay.url))

    def epoch(self, dataset: _Dataset, read: _Read) -> Answer:
        requests, size_bytes = self._relay.requests, self._relay.reply_bytes
        server_s = self._bucket.server_cpu_s()
        with tempfile.TemporaryDirectory(dir=self._root) as cache:
            work = functools.partial(_timed, read, dataset, Path(cache))
            found = self._processes.call(__name__, work)
        return found | {
            "share": (self._relay.reply_bytes - size_bytes) / (found["records"] * _RECORD_BYTES),
            "requests": self._relay.requests - requests,
            "server": self._bucket.server_cpu_s() - server_s,
        }


@contextlib.contextmanager
def _bench(root: Path) -> Iterator[_Bench]:
    with (
        serving(require_minio(), root / "minio") as bucket,
        Relay(bucket.endpoint_url, _DELAY_S) as relay,
        Processes(root) as processes,
    ):
        yield _Bench(root, bucket, relay, processes)


def compare(options: Options) -> str:
    """Beside a plain download. Then each of 4 ranks alone, with a cache of its own."""
    ways: dict[str, _Read] = {"plain download": _download, "datalayer": _shuffled}
    found: dict[str, list[Answer]] = {name: [] for name in ways}
    with _bench(options.folder) as bench:
        dataset = bench.store(max(4 * numbered.BATCH_SIZE, int(_RECORDS * options.scale)))
        for name in in_turns(list(ways), options.runs or 3):
            found[name].append(bench.epoch(dataset, ways[name]))
        for rank in range(_RANKS):
            read = functools.partial(_shuffled, rank=rank, ranks=_RANKS)
            found[f"rank {rank} of {_RANKS}"] = [bench.epoch(dataset, read)]
    return _table(f"{dataset.count:,} records", found)


def compare_heaps(options: Options) -> str:
    """At two sizes. The smaller epoch may end before all its windows are in use."""
    count = max(4 * numbered.BATCH_SIZE, int(_HEAP_RECORDS * options.scale))
    with _bench(options.folder) as bench:
        found = {f"{size:,}": [bench.epoch(bench.store(size), _shuffled)] for size in (count, 10 * count)}
    return _table("records", found)


def _table(title: str, found: dict[str, list[Answer]]) -> str:
    def cell(runs: list[Answer], key: str) -> str:
        return format(statistics.median(run[key] for run in runs), _COLUMNS[key][1]) if key in runs[0] else ""

    rows = [[name, *(cell(runs, key) for key in _COLUMNS)] for name, runs in found.items()]
    return "\n".join(table([[title, *(heading for heading, _ in _COLUMNS.values())], *rows]))


def _timed(read: _Read, dataset: _Dataset, cache: Path) -> Answer:
    dataset.bucket.put_in_environment()
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    with peak_heap() as peak_mib:
        began, cpu_began = time.perf_counter(), time.process_time()
        found = read(dataset, cache)
        rate = found["records"] * _RECORD_BYTES / 1e6 / (time.perf_counter() - began)
        return found | {"rate": rate, "cpu": time.process_time() - cpu_began, "heap": peak_mib()}


def _download(dataset: _Dataset, cache: Path) -> Answer:
    client = dataset.bucket.client()

    def download(path: Path) -> None:
        key = str(path.relative_to(dataset.folder.parent))
        with (cache / path.name).open("wb") as file:
            file.writelines(client.get_object(Bucket=dataset.bucket.name, Key=key)["Body"].iter_chunks(2**20))

    with ThreadPoolExecutor(_DOWNLOADS) as pool:
        list(pool.map(download, dataset.folder.rglob("*.mdb")))
    return {"records": dataset.count}


def _shuffled(dataset: _Dataset, cache: Path, rank: int = 0, ranks: int = 1) -> Answer:
    began, bucket = time.perf_counter(), dataset.bucket
    storage = datalayer.open_storage(
        bucket.url(dataset.folder.name),
        endpoint_url=bucket.endpoint_url,
        cache_dir=cache,
        cache_limit=dataset.count * _RECORD_BYTES // 10,
    )
    stream = storage.fetch("benchmark", "v1").stream(shuffle=True, rank=rank, world_size=ranks)
    batches = stream.batches(numbered.BATCH_SIZE)
    first = next(batches)
    first_s, expected = time.perf_counter() - began, len(range(rank, dataset.count, ranks))
    labels = np.concatenate(list(map(numbered.checked_labels, itertools.chain([first], batches))))
    if not len(labels) == len(np.unique(labels)) == expected:
        raise BenchmarkError(
            f"An epoch gave {len(labels):,} records, but should give {expected:,} once each."
        )
    return {"records": expected, "first": first_s}
