"""A uniform shuffle from a cold disk, with memory for a quarter of the dataset.

The baseline maps the same shards and waits for each page fault, which is how format version 1 is read.

The memory limit is emulated. The reader finds it in a file that stands in for its control group's, and a
thread evicts shards from the page cache. The heap does not count against the limit, and is reported. A
virtual disk may be cached by its host, and its speed can vary severalfold from run to run.
"""

import functools
import logging
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import datalayer
from benchmarks import page_cache
from benchmarks.heap import peak_heap
from benchmarks.options import Options
from benchmarks.processes import Answer, Processes, in_turns
from benchmarks.reading import numbered
from benchmarks.reading.memory_limit import disk_bytes, limited_page_cache
from datalayer.base import memory
from datalayer.base.progress import table
from datalayer.shards.in_place import InPlaceShards

_DATASET_BYTES = 2 * 10**9
_RECORD_SIZES = (110_000, 2_000)
_SHARDS = 32
# A run takes so many times `seconds`, unless its epoch ends sooner.
_PATIENCE = 5
_WAYS = {"mapped": False, "read ahead": True}


def compare(options: Options) -> str:
    rows = [["records", "read", "a second", "to mapped", "disk bytes to records' bytes", "peak heap, MiB"]]
    for record_bytes in _RECORD_SIZES:
        count = max(4 * numbered.BATCH_SIZE, int(_DATASET_BYTES * options.scale) // record_bytes)
        found: dict[str, list[Answer]] = {name: [] for name in _WAYS}
        with tempfile.TemporaryDirectory(dir=options.folder) as root, Processes(Path(root)) as processes:
            folder = Path(root, "storage").resolve()
            processes.call(__name__, functools.partial(_write, folder, count, record_bytes))
            for name in in_turns(list(_WAYS), options.runs or 3):
                most_s = _PATIENCE * options.seconds
                read = functools.partial(_read, folder, record_bytes, _WAYS[name], most_s)
                found[name].append(processes.call(__name__, read))
        mapped_rate = statistics.median(each["rate"] for each in found["mapped"])
        for name, answers in found.items():
            rate, share, heap = (
                statistics.median(a[key] for a in answers) for key in ("rate", "share", "heap")
            )
            figures = f"{rate:,.0f}", f"{rate / mapped_rate:.1f}", f"{share:.1f}", f"{heap:.0f}"
            rows.append([f"{count:,} of {record_bytes // 1000} kB", name, *figures])
    return "\n".join(table(rows))


def _write(folder: Path, count: int, record_bytes: int) -> Answer:
    records, shard_bytes = numbered.records(count, record_bytes), count * record_bytes // _SHARDS
    ref = datalayer.open_storage(folder).submit(records, "benchmark", "v1", shard_size=shard_bytes)
    # A shard is verified before it is first mapped, and that is remembered. No timed run should pay for it.
    for _ in ref.stream().batches(numbered.BATCH_SIZE):
        pass
    return {}


def _read(folder: Path, record_bytes: int, knows_limit: bool, most_s: float) -> Answer:
    """A reader that takes all to be in memory maps the shards, as it must for format version 1."""
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    shards = sorted(folder.rglob("*.mdb"))
    limit_bytes, limit_file = sum(path.stat().st_size for path in shards) // 4, folder.with_name("memory.max")
    limit_file.write_text(str(limit_bytes))
    told = mock.patch.object(memory, "_limit_files", return_value=[limit_file])
    misled = mock.patch.object(InPlaceShards, "is_ready", lambda *_: True)
    page_cache.drop(folder)
    with (
        told if knows_limit else misled,
        limited_page_cache(shards, limit_bytes),
        peak_heap() as peak_mib,
    ):
        count, began, read_before = 0, time.perf_counter(), disk_bytes()
        stream = datalayer.open_storage(folder).fetch("benchmark", "v1").stream(shuffle=True)
        for batch in stream.batches(numbered.BATCH_SIZE):
            count += len(numbered.checked_labels(batch))
            if (seconds := time.perf_counter() - began) > most_s:
                break
        share = (disk_bytes() - read_before) / (count * record_bytes)
        return {"rate": count / seconds, "share": share, "heap": peak_mib()}
