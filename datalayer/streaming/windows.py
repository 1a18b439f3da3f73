"""Fetches windows of a rank's coming records on background threads, for shards that are not at hand.

A window is read through the stream's views like any other selection, so its size changes no record.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.memory import memory_limit_bytes
from datalayer.base.threads import Task
from datalayer.reading.footprint import by_dataset
from datalayer.reading.range_fetcher import BUCKET_GAP_BYTES
from datalayer.reading.source import RecordSource
from datalayer.records.chunks import Chunk
from datalayer.records.selection.base import Selection
from datalayer.records.selection.chunked import ChunkSelection, chunk_of

_SHORT_WINDOW_BYTES = 32 * 2**20
_LONG_WINDOW_BYTES = 256 * 2**20
_WINDOWS_IN_MEMORY = 32
_SHORT_WINDOWS_AHEAD = 3
# Planning takes about 200 bytes for each record.
_MAX_WINDOW_RECORDS = 2**20
# A window has at most this many times the records that were read before it, whose sizes are known.
_GROWTH = 16
_MAX_OVERSHOOT = 2
# What a shard may hold besides its records.
_SHARD_OVERHEAD_BYTES = 2**16


class Read(NamedTuple):
    positions: Indices
    indices: Indices
    selection: Selection


class WindowSize(NamedTuple):
    records: int
    ahead: int
    growth: int
    """A window has at most this many times the records of the one before it."""


def window_size(record_bytes: float, is_in_a_bucket: bool) -> WindowSize:
    """Large records cost a request each in any window. Small ones share requests better in a longer one."""
    is_small = record_bytes < BUCKET_GAP_BYTES / 2
    is_long = is_in_a_bucket and is_small
    size_bytes = min(
        _LONG_WINDOW_BYTES if is_long else _SHORT_WINDOW_BYTES, memory_limit_bytes() // _WINDOWS_IN_MEMORY
    )
    records = min(_MAX_WINDOW_RECORDS, size_bytes / max(record_bytes, 1))
    # A window is used only once all of it has come, so short ones get the first batches out sooner.
    growth = _GROWTH if is_small else 2
    return WindowSize(max(1, int(records)), 1 if is_long else _SHORT_WINDOWS_AHEAD, growth)


def read_in_windows(
    source: RecordSource,
    reads: Iterator[Indices],
    locate: Callable[[Indices], tuple[Indices, Indices]],
    is_needed: Callable[[], bool],
    is_in_a_bucket: bool,
    is_uniform: bool,
) -> Iterator[Read]:
    """Serves `reads` while windows are needed. Nothing is fetched ahead before the first is used."""
    ahead: collections.deque[tuple[list[Indices], Task[_Window]]] = collections.deque()
    records = last_records = size_bytes = 0
    coming_bytes = 0.0

    def plan(size: WindowSize) -> None:
        nonlocal last_records
        while len(ahead) < size.ahead and is_needed():
            count = min(size.records, records * _GROWTH, last_records * size.growth)
            if not (steps := _take(reads, max(1, count))):
                return
            last_records = sum(map(len, steps))
            fetch = functools.partial(_fetch, source, locate, np.concatenate(steps))
            ahead.append((steps, Task(fetch, in_background=source.is_thread_safe)))

    try:
        plan(WindowSize(1, 1, 1))
        while ahead:
            steps, task = ahead[0]
            window = task.result()
            ahead.popleft()
            is_first, records = not records, records + len(window.chunk)
            size_bytes += sum(len(column.data) for column in window.chunk.columns)
            if is_first and not is_uniform:  # The records so far say little about those of other shards.
                coming_bytes = _largest_records_bytes(source) / _MAX_OVERSHOOT
            size = window_size(max(size_bytes / records, coming_bytes), is_in_a_bucket)
            if not is_first:
                plan(size)
            for low, high in itertools.pairwise(itertools.accumulate(map(len, steps), initial=0)):
                selection = ChunkSelection(window.chunk.slice(low, high))
                yield Read(window.positions[low:high], window.indices[low:high], selection)
            del window, task, selection
            if is_first:  # Alone, since later ones would delay it. A map needs it before its first batch.
                plan(size._replace(ahead=1))
    finally:
        for _, task in ahead:
            task.cancel()


def _largest_records_bytes(source: RecordSource) -> float:
    """About how much is read of a record, in the shard that has the largest ones."""
    if None not in source.common_shapes:
        return 0.0
    largest = 0.0
    for dataset, numbers in by_dataset(source.footprint.shards).items():
        manifest = dataset.manifest
        shards = (manifest.shards[number] for number in numbers)
        stored = max((shard.size_bytes - _SHARD_OVERHEAD_BYTES) / shard.records for shard in shards)
        largest = max(largest, stored * max(1, manifest.plain_bytes / manifest.size_bytes))
    return largest * source.share_read()


class _Window(NamedTuple):
    positions: Indices
    indices: Indices
    chunk: Chunk


def _fetch(
    source: RecordSource, locate: Callable[[Indices], tuple[Indices, Indices]], steps: Indices
) -> _Window:
    positions, indices = locate(steps)
    return _Window(positions, indices, chunk_of(source.select(indices)))


def _take(reads: Iterator[Indices], records: int) -> list[Indices]:
    taken = []
    while records > 0 and (steps := next(reads, None)) is not None:
        taken.append(steps)
        records -= len(steps)
    return taken
