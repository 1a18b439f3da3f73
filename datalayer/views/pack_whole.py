"""Whole packing: first-fit decreasing, within each group of neighbouring records.

This arithmetic is frozen: checkpoints depend on it.
"""

import bisect
from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.errors import RecordError
from datalayer.order.arithmetic import starts_of
from datalayer.reading.source import RecordSource
from datalayer.views.pack_fields import PackedField
from datalayer.views.pack_rows import TO_THE_END, Pieces, lengths_between

# A group has the records that begin in one stretch of this many tokens, so a row's records are stored close
# together. Each group may leave a row half empty.
_GROUP_TOKENS = 2**22
_MIN_GROUP_ROWS = 256


class WholeRows:
    """Rows are in the order of their first records, and a row's records keep their order."""

    def __init__(self, source: RecordSource, fields: Sequence[PackedField], length: int) -> None:
        self._records = np.empty(len(source), np.min_scalar_type(len(source)))
        counts, totals, done = [np.zeros(0, np.uint32)], [np.zeros(0, np.uint32)], 0
        for records, lengths in _groups(source, fields, length):
            rows = first_fit_decreasing(lengths, length)
            firsts = np.full(rows.max() + 1, len(rows))
            np.minimum.at(firsts, rows, np.arange(len(rows)))
            by_first = np.argsort(firsts)
            self._records[done : done + len(rows)] = records[_stable_order(firsts[rows])]
            counts.append(np.bincount(rows)[by_first].astype(np.uint32))
            totals.append(np.bincount(rows, lengths)[by_first].astype(np.uint32))
            done += len(rows)
        self._records = self._records[:done]
        self._bounds, self._totals = starts_of(np.concatenate(counts)), np.concatenate(totals)

    def __len__(self) -> int:
        return len(self._totals)

    def pieces(self, rows: Indices) -> Pieces:
        firsts = self._bounds[rows]
        counts = self._bounds[rows + 1] - firsts
        records = self._records[ranges(firsts, counts)].astype(np.int64)
        stops = np.full(len(records), TO_THE_END)
        totals = self._totals[rows].astype(np.int64)
        return Pieces(records, np.zeros_like(records), stops, starts_of(counts), totals)

    def count_before(self, records: Indices) -> Indices:
        return np.searchsorted(self._records[self._bounds[:-1]], records.astype(self._records.dtype))


def first_fit_decreasing(lengths: Indices, length: int) -> Indices:
    """The row of each record. From the longest down, each goes into the first row that has room for it.

    That is the same as filling one row at a time with the longest records that fit, and a row's pattern of
    lengths repeats until one of them runs out. So the loop is over patterns, not records.
    """
    distinct, counts = np.unique(lengths, return_counts=True)
    sizes, left = distinct.tolist(), dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    uses, row = list[int](), 0
    while sizes:
        room, end, repeats, pattern = length, len(sizes), len(lengths), []
        while end:
            size = sizes[end - 1]
            copies = min(room // size, left[size])
            pattern.append((end - 1, size, copies))
            room, repeats = room - size * copies, min(repeats, left[size] // copies)
            end = bisect.bisect_right(sizes, room, 0, end - 1)
        for place, size, copies in pattern:
            uses += size, row, repeats, copies
            left[size] -= repeats * copies
            if not left[size]:
                del sizes[place]
        row += repeats
    table = np.array(uses).reshape(-1, 4)
    _, first_rows, repeated, copied = table[_stable_order(table[:, 0])].T
    rows = np.empty(len(lengths), np.int64)
    rows[_stable_order(lengths)] = np.repeat(ranges(first_rows, repeated), np.repeat(copied, repeated))
    return rows


def _stable_order(numbers: Indices) -> Indices:
    # NumPy sorts 16-bit numbers by radix, in linear time.
    return np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")


def _groups(
    source: RecordSource, fields: Sequence[PackedField], length: int
) -> Iterator[tuple[Indices, Indices]]:
    """Each group's records and their lengths, without the empty ones."""
    group_tokens, start = max(_GROUP_TOKENS, _MIN_GROUP_ROWS * length), 0
    pending: list[Indices] = []
    for first, lengths in lengths_between(source, fields, 0, len(source)):
        if len(too_long := np.flatnonzero(lengths > length)):
            with_eos = "" if fields[0].eos is None else " with its eos"
            raise RecordError(
                f"record {first + too_long[0]:,}, field {fields[0].name}: {lengths[too_long[0]]:,} tokens"
                f"{with_eos}, but whole=True needs it to fit a row of {length:,}. Raise the length, drop "
                "long records with filter(), or leave whole=True out to cut them."
            )
        kept = np.flatnonzero(lengths)
        run, bounds = np.stack([first + kept, lengths[kept]]), start + starts_of(lengths[kept])
        *finished, rest = np.split(run, np.flatnonzero(np.diff(bounds // group_tokens)) + 1, axis=1)
        for last in finished:
            records, sizes = np.concatenate([*pending, last], axis=1)
            yield records, sizes
            pending = []
        pending += [rest] if rest.size else []
        start = int(bounds[-1])
    if pending:
        records, sizes = np.concatenate(pending, axis=1)
        yield records, sizes
