"""Which shard, and which row of it, holds each record."""

import base64
from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Segment, Shard
from datalayer.format.packing import pack, unpack

Segments = Sequence[tuple[int, int, int]] | Indices | str
"""Rows of a shard number, a first row and a record count; or such rows packed into a text."""

_MAX_LISTED_SEGMENTS = 256
_MAX_SEGMENTS_AHEAD = 4096


class RecordMap:
    """A dataset is its segments, end to end. Without any, each shard is one."""

    shards: Indices
    first_rows: Indices
    counts: Indices

    def __init__(self, shards: Sequence[Shard], segments: Segments | None) -> None:
        self._whole_shards = segments is None or not len(segments)
        if self._whole_shards:
            segments = [(number, 0, shard.records) for number, shard in enumerate(shards)]
        self.shards, self.first_rows, self.counts = (
            _unpacked(segments, shards)
            if isinstance(segments, str)
            else np.array(segments, np.int64).T.copy()
        )
        self.firsts = np.cumsum(self.counts) - self.counts
        self.sizes = np.array([shard.size_bytes for shard in shards], np.int64)
        self.records = int(self.counts.sum())
        even = (self.counts[:-1] == self.counts[0]).all() and self.counts[-1] <= self.counts[0]
        self._records_per_segment = int(self.counts[0]) if even else None

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """The shard number and the row of each record."""
        if self._records_per_segment:
            segments = indices // self._records_per_segment
        else:
            segments = np.searchsorted(self.firsts, indices, side="right") - 1
        rows = indices - self.firsts.take(segments)
        if self._whole_shards:
            return segments, rows
        return self.shards.take(segments), rows + self.first_rows.take(segments)

    def segments(self, low: int, high: int) -> Iterator[Segment]:
        """Where the records from `low` up to `high` are."""
        number = int(np.searchsorted(self.firsts, low, side="right")) - 1
        while low < high:
            skipped = low - int(self.firsts[number])
            count = min(int(self.counts[number]) - skipped, high - low)
            yield Segment(int(self.shards[number]), int(self.first_rows[number]) + skipped, count)
            low, number = low + count, number + 1

    def shards_between(self, low: int, high: int) -> list[int]:
        """The shards of the first segments of these records, in the order in which they are first needed."""
        first, end = np.searchsorted(self.firsts, [low + 1, high]).tolist()
        return list(dict.fromkeys(self.shards[first - 1 : min(end, first + _MAX_SEGMENTS_AHEAD)].tolist()))

    def stretches(self, lows: Indices, lengths: Indices) -> tuple[Indices, Indices, Indices]:
        """The shards, first rows and counts of the fewest segments that hold these stretches of records."""
        lows, highs = lows[lengths > 0], (lows + lengths)[lengths > 0]
        is_apart = lows[1:] != highs[:-1]
        lows, highs = lows[np.append(True, is_apart)], highs[np.append(is_apart, True)]
        first, last = np.searchsorted(self.firsts, [lows, highs - 1], side="right") - 1
        spans = last - first + 1
        numbers = ranges(first, spans)
        firsts, shards = self.firsts[numbers], self.shards[numbers]
        starts = np.maximum(np.repeat(lows, spans), firsts)
        counts = np.minimum(np.repeat(highs, spans), firsts + self.counts[numbers]) - starts
        rows = self.first_rows[numbers] + starts - firsts
        is_apart = (shards[1:] != shards[:-1]) | (rows[1:] != (rows + counts)[:-1])
        kept = np.flatnonzero(np.append(True, is_apart))
        return shards[kept], rows[kept], np.add.reduceat(counts, kept)

    def for_manifest(self) -> tuple[Segment, ...] | str | None:
        """The segments as a manifest stores them: a list if they are few, and otherwise a packed text."""
        if self._whole_shards:
            return None
        if len(self.counts) <= _MAX_LISTED_SEGMENTS:
            return tuple(self.segments(0, self.records))
        # A segment mostly starts where its shard's last one ended, so these differences compress well.
        by_shard = np.argsort(self.shards, kind="stable")
        counts = self.counts[by_shard]
        jumps = np.diff(self.first_rows[by_shard] + counts, prepend=0) - counts
        columns = {"shards": self.shards, "records": self.counts, "jumps": np.abs(jumps), "back": jumps < 0}
        return base64.b64encode(pack(columns)).decode()


def _unpacked(text: str, stored: Sequence[Shard]) -> tuple[Indices, Indices, Indices]:
    try:
        columns, _ = unpack(base64.b64decode(text))
        shards, counts, jumps = (columns[name].astype(np.int64) for name in ("shards", "records", "jumps"))
        by_shard, ends = np.argsort(columns["shards"], kind="stable"), np.empty_like(counts)
        ends[by_shard] = np.cumsum(np.where(columns["back"], -jumps, jumps) + counts[by_shard])
        limits = np.array([shard.records for shard in stored])[shards]
        if min(shards.min(), counts.min() - 1, (ends - counts).min(), (limits - ends).min()) < 0:
            raise ValueError("a segment lies outside its shard")
    except (ValueError, LookupError) as error:
        raise DamagedDataError(
            f"The segments in a manifest are damaged: {error}. Restore it from a backup, or delete it and "
            "build the dataset again."
        ) from None
    return shards, ends - counts, counts
