"""Shuffled epochs from a distant bucket, through a cache that holds a tenth of the dataset."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import datalayer
from benchmarks import numbered
from benchmarks.bucket import Bucket, find_minio, serving
from benchmarks.errors import BenchmarkError
from benchmarks.heap import peak_heap
from benchmarks.jobs import Answer
from benchmarks.loaders import LOADERS, OURS, PLAIN, Entry
from benchmarks.loaders.base import Loader
from benchmarks.processes import Processes
from benchmarks.relay import Relay
from benchmarks.source import Batch, Source
from datalayer.base.progress import table

PEERS = ("LitData", "Mosaic")
_RECORDS, _HEAP_RECORDS, _RECORD_BYTES = 10_000, 4_000, 110_000
_DELAY_S, _RANKS = 0.03, 4
# The peers need several shards in their cache.
_LEAST_SHARDS, _MOST_SHARD_BYTES = 80, 64 * 2**20


@dataclass(frozen=True)
class _Dataset:
    count: int
    root: Path
    bucket: Bucket

    @property
    def cache_bytes(self) -> int:
        return self.count * _RECORD_BYTES // 10

    @property
    def shard_bytes(self) -> int:
        return min(_MOST_SHARD_BYTES, self.count * _RECORD_BYTES // _LEAST_SHARDS)

    def folder(self, entry: Entry) -> Path:
        return self.root / f"{entry.files}-{self.count}"

    def loader(self, entry: Entry, setting: str = "") -> Loader:
        workload = numbered.numbered(self.count, _RECORD_BYTES)
        source = Source(workload, self.root)
        return entry.load()(workload, source, self.folder(entry), setting, self.shard_bytes, self.cache_bytes)


class _Bench:
    def __init__(self, root: Path, bucket: Bucket, relay: Relay, processes: Processes) -> None:
        self._root, self._bucket, self._relay, self._processes = root, bucket, relay, processes

    def store(self, count: int, entries: Sequence[Entry]) -> _Dataset:
        distant = dataclasses.replace(self._bucket, endpoint_url=self._relay.url)
        dataset = _Dataset(max(4 * numbered.BATCH_SIZE, count), self._root, distant)
        for entry in entries:
            self._call(entry, "write", functools.partial(_write, dataset, entry))
            self._bucket.upload(dataset.folder(entry))
        os.sync()
        return dataset

    def epoch(self, dataset: _Dataset, entry: Entry, setting: str = "", rank: int | None = None) -> Answer:
        requests, size_bytes = self._relay.requests, self._relay.reply_bytes
        cache, server_s = Path(tempfile.mkdtemp(dir=self._root)), self._bucket.server_cpu_s()
        found = self._call(entry, "epoch", functools.partial(_epoch, dataset, entry, setting, rank, cache))
        shutil.rmtree(cache)
        share = (self._relay.reply_bytes - size_bytes) / (found["records"] * _RECORD_BYTES)
        found["server"] = self._bucket.server_cpu_s() - server_s
        return found | {"share": share, "requests": self._relay.requests - requests}

    def _call(self, entry: Entry, action: str, work: "functools.partial[Answer]") -> Answer:
        print(f"ranges: {entry.name}, {action}", file=sys.stderr)
        return self._processes.call(
            (entry if entry.is_peer else PLAIN).module, work, f"{entry.name}'s {action}"
        )


@contextlib.contextmanager
def _bench(parent: Path) -> Iterator[_Bench]:
    if not (minio := find_minio()):
        raise BenchmarkError("minio is not on PATH. Install it with `make minio`.")
    with (
        tempfile.TemporaryDirectory(dir=parent) as root,
        serving(minio, Path(root, "minio")) as bucket,
        Relay(bucket.endpoint_url, _DELAY_S) as relay,
        Processes(Path(root)) as processes,
    ):
        yield _Bench(Path(root), bucket, relay, processes)


def compare(scale: float, runs: int, parent: Path, peer_names: Iterable[str] = PEERS) -> str:
    peers = [LOADERS[name] for name in peer_names]
    with _bench(parent) as bench:
        dataset = bench.store(int(_RECORDS * scale), [OURS, *peers])
        ways = {"plain download": (PLAIN, ""), "datalayer, uniform": (OURS, "")}
        ways |= {f"{peer.name}, {n} workers": (peer, f"{n} workers") for peer in peers for n in (0, 2)}
        found: dict[str, list[Answer]] = {name: [] for name in ways}
        for run in range(runs):
            for name in reversed(ways) if run % 2 else ways:
                found[name].append(bench.epoch(dataset, *ways[name]))
        ranks = {f"rank {n} of {_RANKS}": [bench.epoch(dataset, OURS, rank=n)] for n in range(_RANKS)}
    return _table(f"{dataset.count:,} records", found | ranks, _median(found["plain download"], "rate"))


def compare_heaps(scale: float, parent: Path) -> str:
    rows = [["records", "MB/s", "first batch, s", "peak heap, MiB"]]
    with _bench(parent) as bench:
        for times in (1, 10):
            dataset = bench.store(max(4 * numbered.BATCH_SIZE, int(_HEAP_RECORDS * scale)) * times, [OURS])
            found = bench.epoch(dataset, OURS)
            figures = f"{found['rate']:,.0f}", f"{found['first']:.2f}", f"{found['heap']:.0f}"
            rows.append([f"{dataset.count:,}", *figures])
    return "\n".join(table(rows))


def _table(title: str, found: dict[str, list[Answer]], plain_rate: float) -> str:
    rows = [[title, "MB/s", "to plain", "first batch, s", "bytes to needed", "requests", "CPU s", "MinIO's"]]
    for name, runs in found.items():
        rate, first, share, requests, cpu = (
            _median(runs, measure) for measure in ("rate", "first", "share", "requests", "cpu")
        )
        first_s = "" if name == "plain download" else f"{first:.2f}"
        cpu_s = "" if name.endswith("2 workers") else f"{cpu:.1f}"
        ratio = f"{rate / plain_rate:.2f}"
        costs = f"{share:.2f}", f"{requests:,.0f}", cpu_s, f"{_median(runs, 'server'):.1f}"
        rows.append([name, f"{rate:,.0f}", ratio, first_s, *costs])
    return "\n".join(table(rows))


def _median(runs: Sequence[Answer], measure: str) -> float:
    return float(statistics.median(run[measure] for run in runs))


def _write(dataset: _Dataset, entry: Entry) -> Answer:
    records = numbered.records(dataset.count, _RECORD_BYTES)
    if entry.is_peer:
        dataset.folder(entry).mkdir()
        dataset.loader(entry).write(records)
    else:
        storage = datalayer.open_storage(dataset.folder(entry))
        storage.submit(records, "benchmark", "v1", shard_size=dataset.shard_bytes)
    return {}


def _epoch(dataset: _Dataset, entry: Entry, setting: str, rank: int | None, cache: Path) -> Answer:
    os.environ.update(dataset.bucket.variables)
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    with peak_heap() as peak_mib:
        began, cpu_began = time.perf_counter(), time.process_time()
        if entry == OURS:
            batches = iter(_uniform_batches(dataset, rank, cache))
        else:
            batches = iter(dataset.loader(entry, setting).read_bucket(dataset.bucket, cache))
        first = next(batches)
        first_s = time.perf_counter() - began
        if entry == PLAIN:
            labels = np.arange(dataset.count)
        else:
            rest = iter(functools.partial(next, batches, None), None)  # A DataLoader's `iter` may restart it.
            labels = np.concatenate(list(map(numbered.checked_labels, itertools.chain([first], rest))))
        seconds, cpu_s = time.perf_counter() - began, time.process_time() - cpu_began
    expected = dataset.count if rank is None else len(range(rank, dataset.count, _RANKS))
    if not len(labels) == len(np.unique(labels)) == expected:
        raise BenchmarkError(
            f"An epoch gave {len(labels):,} records, but should give {expected:,} once each."
        )
    rate = expected * _RECORD_BYTES / 1e6 / seconds
    return {"records": expected, "rate": rate, "first": first_s, "heap": peak_mib(), "cpu": cpu_s}


def _uniform_batches(dataset: _Dataset, rank: int | None, cache: Path) -> Iterable[Batch]:
    url = dataset.bucket.url(dataset.folder(OURS).name)
    storage = datalayer.open_storage(
        url, endpoint_url=dataset.bucket.endpoint_url, cache_dir=cache, cache_limit=dataset.cache_bytes
    )
    ref = storage.fetch("benchmark", "v1")
    stream = ref.stream(shuffle=True, rank=rank or 0, world_size=1 if rank is None else _RANKS)
    return stream.batches(numbered.BATCH_SIZE)
