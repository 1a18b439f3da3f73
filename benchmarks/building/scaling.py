"""How time and memory grow with the size of a dataset: 2 GB and 20 GB, many parts, many shards.

Each step is one run in a fresh process. The reads are windowed, from a cold disk, whose speed accounts for
most of the large steps' time.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import datalayer
from benchmarks import page_cache
from benchmarks.errors import BenchmarkError
from benchmarks.heap import peak_heap
from benchmarks.options import Options
from benchmarks.processes import in_new_interpreter
from datalayer.base.progress import table
from datalayer.format.manifest import Manifest, Shard
from datalayer.format.paths import DatasetKey
from datalayer.records.chunks import Chunk
from datalayer.revisions.factory import FactoryOptions, write_options
from datalayer.revisions.listed_parts import ListedParts
from datalayer.sources.registry import open_source

_RECORDS, _RECORD_BYTES = 20_000, 100_000
_PARTS = 100
_SHARDS = 100_000
_TINY_PARTS = 1_000_000


def records(first: int, count: int) -> Iterator[tuple[Any, int]]:
    image = np.random.default_rng(first).integers(0, 256, _RECORD_BYTES, np.uint8)
    return ((image, number) for number in range(first, first + count))


def build(folder: str, count: int) -> None:
    datalayer.open_storage(folder).submit(records(0, count), "sized", count)


def read(folder: str, count: int) -> None:
    stream = (
        datalayer.open_storage(folder).fetch("sized", count).stream(shuffle=datalayer.WindowedShuffle("1GiB"))
    )
    if sum(int(labels.sum()) for _, labels in stream.batches(64)) != count * (count - 1) // 2:
        raise BenchmarkError("An epoch did not give each record once.")


def build_parts(folder: str, parts: list[tuple[int, int]]) -> None:
    datalayer.open_storage(folder).cacheable("parts", 1, parts=parts)(lambda part: records(*part))()


class TinyParts:
    """Stands in for an import's reader, so that no file is needed. Each part is one number."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._numbers = np.array(numbers)

    def read(self, index: int, note: Any) -> Iterator[Chunk]:
        return open_source(self._numbers[[index]]).chunks

    def read_together(self, indices: Sequence[int], note: Any) -> tuple[Chunk, list[int]]:
        return next(open_source(self._numbers[list(indices)]).chunks), [1] * len(indices)


def build_tiny_parts(folder: str, count: int, is_grown: bool) -> None:
    """Every 21st part comes only with the growth."""
    numbers = [number for number in range(count * 21 // 20) if is_grown or number % 21]
    names, storage = list(map(str, numbers)), datalayer.open_storage(folder)
    options = FactoryOptions(DatasetKey("tiny", "1", "train"), write_options(None, "64MiB"))
    storage._answer(storage._setup.of_listed(ListedParts(names, names, TinyParts(numbers)), options))


def use_tiny_parts(folder: str, does_split: bool, does_read: bool) -> None:
    ref = datalayer.open_storage(folder).fetch("tiny", 1)
    ref = ref.split([0.9, 0.1])[0] if does_split else ref
    stream = ref.stream(shuffle=True)
    if does_read and sum(map(len, stream.batches(1024))) != len(ref):
        raise BenchmarkError("An epoch did not give each record once.")


def open_many_shards(folder: str) -> None:
    datalayer.open_storage(folder).fetch("many", 1).stream(shuffle=True)


def write_many_shards(folder: str) -> None:
    """Only the manifest: opening a dataset reads no shard."""
    datalayer.open_storage(folder).submit([1], "many", 1)
    path = Path(folder, "many", "1", "train", "manifests", "000001.json")
    shards = tuple(Shard("0" * 16, f"{number:032x}", 2**26, 2**23) for number in range(_SHARDS))
    path.write_bytes(
        Manifest.from_bytes(path.read_bytes(), "").model_copy(update={"shards": shards}).to_bytes()
    )


def measured(work: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    """Seconds, and the heap's peak growth in MiB."""
    with peak_heap() as peak_mib:
        began = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - began, peak_mib()


def compare(options: Options) -> str:
    count = max(_PARTS, round(_RECORDS * options.scale))
    tiny_parts = max(_PARTS, round(_TINY_PARTS * options.scale))
    rows = [["step", "seconds", "heap growth, MiB"]]

    def step(title: str, work: Callable[..., None], *arguments: Any) -> None:
        seconds, peak_mib = in_new_interpreter(measured, work, *arguments)
        rows.append([title, f"{seconds:.2f}", f"{peak_mib:.0f}"])

    for size in (count, 10 * count):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            step(f"build {size * _RECORD_BYTES / 1e9:g} GB", build, folder, size)
            # Otherwise the smaller dataset would be read from memory, and the larger from the disk.
            page_cache.drop(Path(folder))
            step(f"read {size * _RECORD_BYTES / 1e9:g} GB", read, folder, size)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        each = count // _PARTS
        parts = [(number * each, each) for number in range(_PARTS + 2)]
        step(f"build {_PARTS} parts", build_parts, folder, parts[:_PARTS])
        step("add one part and replace one", build_parts, folder, [*parts[:50], *parts[51:]])
        step(f"build {tiny_parts:,} parts", build_tiny_parts, folder, tiny_parts, False)
        step("read them", use_tiny_parts, folder, False, True)
        step("add 5% among them", build_tiny_parts, folder, tiny_parts, True)
        step("open them", use_tiny_parts, folder, False, False)
        step("open and split them", use_tiny_parts, folder, True, False)
        step("read them", use_tiny_parts, folder, False, True)
        write_many_shards(folder)
        step(f"open {_SHARDS:,} shards", open_many_shards, folder)
    return "\n".join(table(rows))
