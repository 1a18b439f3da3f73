"""Gives byte ranges of shards, each checked against its chunks' checksums before anybody sees it."""

import math
import threading
import weakref
from typing import ClassVar

import numpy as np

from datalayer.base import indices
from datalayer.base.indices import Indices, distinct
from datalayer.base.memory import fresh_bytes
from datalayer.base.threads import reset_after_fork
from datalayer.format.checksums import CHECKSUM_BYTES, checksums_of
from datalayer.format.shard_header import ChecksumHeader
from datalayer.reading.range_fetcher import LARGE_BYTES, RangeFetcher
from datalayer.reading.range_plan import Ranges, in_rounds
from datalayer.records.chunks import Column
from datalayer.records.selection.strings import Strings
from datalayer.records.values import Array

# For all datasets of a process.
MAX_KEPT_BYTES = 128 * 2**20
# A larger tail is fetched only once its shard has cost this much anyway.
_FREE_TAIL_BYTES = 2**16
# Gaps may add this share. With the rest of their chunks, large values then cost under 1.2 times their bytes.
_SHARE_FOR_GAPS = 1 / 16

_LOW, _HIGH, _CHUNK_BYTES, _CHECKSUMS, _SALT, _TAIL, _TAIL_BYTES = range(7)


class CheckedRanges:
    """Keeps each shard's tail, which has its small columns and its checksums, while there is room.

    A shuffle comes back to all shards equally often, so nothing is gained by replacing a tail.
    """

    _kept_by_all: ClassVar[dict[int, int]] = {}

    def __init__(self, fetcher: RangeFetcher, size_bytes: int) -> None:
        self._fetcher, count = fetcher, len(fetcher.spent_bytes)
        self._table = np.zeros((_TAIL_BYTES + 1, count), np.int64)
        # Its pages take memory only once they are written.
        self._kept = np.empty(min(MAX_KEPT_BYTES, size_bytes // 16 + 2**14 * count), np.uint8)
        self._kept_at = np.full(count, -1)
        self._kept_by_all[id(self)] = 0
        weakref.finalize(self, self._kept_by_all.pop, id(self))
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def add_shard(self, number: int, checks: ChecksumHeader) -> None:
        tail_bytes = checks.start + CHECKSUM_BYTES * checks.count - checks.tail
        entries = (
            checks.low,
            checks.high,
            checks.chunk_bytes,
            checks.start,
            checks.salt,
            checks.tail,
            tail_bytes,
        )
        self._table[:, number] = entries

    def read(self, ranges: Ranges) -> Column:
        """The ranges end to end. They lie within blocks of shards that were added, and may overlap."""
        result = Column(fresh_bytes(int(ranges.sizes.sum())), ranges.sizes)
        if not len(result.data):
            return result
        self._keep_tails(distinct(ranges.shards))
        kept_at = self._kept_at[ranges.shards]
        in_tail = ranges.starts - self._table[_TAIL, ranges.shards]
        is_kept = (kept_at >= 0) & (in_tail >= 0)
        kept = np.flatnonzero(is_kept)
        strings = Strings(self._kept.data, (kept_at + in_tail)[kept], ranges.sizes[kept])
        strings.copy_to(result.data, result.bounds[kept])
        rest = np.flatnonzero(~is_kept & (ranges.sizes > 0))
        if len(rest):
            rest = rest[ranges.at(rest).in_order()]
            extra_bytes = int(self._table[_CHUNK_BYTES, ranges.shards[rest]].max())
            for run in in_rounds(ranges.at(rest), self._fetcher.gap_bytes + 2 * extra_bytes, extra_bytes):
                self._checked(ranges.at(rest[run])).copy_to(result.data, result.bounds[rest[run]])
        return result

    def _checked(self, ranges: Ranges) -> Strings:
        low, size = self._table[_LOW, ranges.shards], self._table[_CHUNK_BYTES, ranges.shards]
        firsts, within = np.divmod(ranges.starts - low, size)
        counts = (within + ranges.sizes - 1) // size + 1
        firsts |= ranges.shards << 32
        names = distinct(indices.ranges(firsts, counts))
        spare_bytes = ranges.sizes.sum() * _SHARE_FOR_GAPS if ranges.sizes.mean() >= LARGE_BYTES else math.inf
        data, offsets = self._chunks(names >> 32, names & 0xFFFFFFFF, spare_bytes)
        return Strings(data.data, offsets[np.searchsorted(names, firsts)] + within, ranges.sizes)

    def _chunks(self, shards: Indices, numbers: Indices, spare_bytes: float) -> tuple[Array, Indices]:
        """Whole chunks, and the offset of each in the bytes."""
        entries, count = self._table[:, shards], len(shards)
        starts = entries[_LOW] + numbers * entries[_CHUNK_BYTES]
        chunks = Ranges(shards, starts, np.minimum(entries[_CHUNK_BYTES], entries[_HIGH] - starts))
        checksums = Ranges(
            shards, entries[_CHECKSUMS] + CHECKSUM_BYTES * numbers, np.full(count, CHECKSUM_BYTES)
        )
        kept_at = self._kept_at[shards]
        # The second try trusts neither the network's first reply, nor a local copy, nor a kept checksum.
        for is_kept in (kept_at >= 0, None):
            needed = np.arange(count) if is_kept is None else np.flatnonzero(~is_kept)
            wanted = Ranges(*map(np.concatenate, zip(chunks, checksums.at(needed), strict=True)))
            data, offsets = self._fetcher.fetch(wanted, is_kept is not None, spare_bytes)
            expected = np.empty(count, "<u4")
            expected[needed] = _words(data, offsets[count:])
            if is_kept is not None:
                expected[is_kept] = _words(self._kept, (kept_at + checksums.starts - entries[_TAIL])[is_kept])
            spans = map(slice, offsets[:count].tolist(), (offsets[:count] + chunks.sizes).tolist())
            is_wrong = checksums_of(map(data.data.__getitem__, spans)) != expected ^ entries[_SALT]
            if not is_wrong.any():
                return data, offsets[:count]
        first = int(np.argmax(is_wrong))
        raise self._fetcher.damaged(
            int(shards[first]), f"the bytes from {starts[first]:,} on fail their check"
        )

    def _keep_tails(self, numbers: Indices) -> None:
        sizes = self._table[_TAIL_BYTES, numbers]
        is_due = (self._kept_at[numbers] < 0) & (
            sizes <= np.maximum(_FREE_TAIL_BYTES, self._fetcher.spent_bytes[numbers] // 2)
        )
        if not is_due.any():
            return
        with self._lock:
            numbers = numbers[is_due & (self._kept_at[numbers] < 0)]
            used = self._kept_by_all[id(self)]
            room = min(len(self._kept) - used, MAX_KEPT_BYTES - sum(list(self._kept_by_all.values())))
            numbers = numbers[np.cumsum(self._table[_TAIL_BYTES, numbers]) <= room]
            tails = Ranges(numbers, self._table[_TAIL, numbers], self._table[_TAIL_BYTES, numbers])
            for run in in_rounds(tails, 0, 0) if len(numbers) else ():
                self._keep(tails.at(run))

    def _keep(self, tails: Ranges) -> None:
        data, offsets = self._fetcher.fetch(tails, use_copies=True)
        for number, offset, size_bytes in zip(
            *(each.tolist() for each in (tails.shards, offsets, tails.sizes)), strict=True
        ):
            tail, used = data[offset : offset + size_bytes], self._kept_by_all[id(self)]
            if self._is_sound(number, tail):  # Otherwise its ranges are fetched singly, and tried twice.
                self._kept[used : used + size_bytes] = tail
                self._kept_by_all[id(self)], self._kept_at[number] = used + size_bytes, used

    def _is_sound(self, number: int, tail: Array) -> bool:
        low, high, size, checksums, salt, start, _ = self._table[:, number].tolist()
        blocks = tail[: high - start].data
        found = checksums_of(blocks[first : first + size] for first in range(0, len(blocks), size))
        stored = np.frombuffer(tail[checksums - start :], "<u4")[(start - low + size - 1) // size :]
        return np.array_equal(found ^ np.uint32(salt), stored)


def _words(data: Array, offsets: Indices) -> Array:
    words: Array = data[offsets[:, None] + np.arange(CHECKSUM_BYTES)].view("<u4")
    return words[:, 0]
