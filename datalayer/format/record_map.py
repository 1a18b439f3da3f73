"""Which shard, and which row of it, holds each record."""

from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.base.indices import Indices
from datalayer.format.manifest import Segment, Shard


class RecordMap:
    """A dataset is its segments, end to end. Without any, each shard is one."""

    def __init__(self, shards: Sequence[Shard], segments: Sequence[Segment] | None) -> None:
        whole = ((number, 0, shard.records) for number, shard in enumerate(shards))
        rows: Sequence[tuple[int, int, int]] = segments or list(whole)
        self.shards, self.first_rows, self.counts = np.array(rows, np.int64).T.copy()
        self.firsts = np.cumsum(self.counts) - self.counts
        self.sizes = np.array([shard.size_bytes for shard in shards], np.int64)
        self.records = int(self.counts.sum())
        self._whole_shards = not segments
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
