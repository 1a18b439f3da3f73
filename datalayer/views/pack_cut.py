"""Cut packing: the records lie end to end, and row r has the tokens from r * length on."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.base.indices import Indices, distinct, ranges
from datalayer.base.threads import map_in_parallel
from datalayer.order.arithmetic import find_ranges, grouped, starts_of
from datalayer.reading.source import RecordSource
from datalayer.views.pack_fields import PackedField
from datalayer.views.pack_rows import TO_THE_END, Pieces, lengths_between
from datalayer.views.pack_totals import Total, known_totals

_READING_THREADS = 16

_RowStarts = tuple[slice, Indices, npt.NDArray[np.uint32]]
"""Some rows, the record in which each begins, and where in that."""


class CutRows:
    """Works on blocks of records. One whose total is stored is not read until one of its rows is."""

    def __init__(self, source: RecordSource, fields: Sequence[PackedField], length: int) -> None:
        self._length, self._has_eos = length, fields[0].eos is not None
        self._blocks = list(known_totals(source, [field.number for field in fields]))
        lows, starts, row_starts = [0], [0], list[_RowStarts]()
        for count, total in self._blocks:
            low, start = lows[-1], starts[-1]
            if total is None:
                for first, lengths in lengths_between(source, fields, low, low + count):
                    row_starts.append(self._row_starts(first, start, starts_of(lengths)))
                    start += int(lengths.sum())
            else:
                start += total.tokens + count * self._has_eos
            lows.append(low + count)
            starts.append(start)
        self._lows, self._starts = np.array(lows), np.array(starts)
        self._first_rows = -(-self._starts // length)
        self._new_table(row_starts)

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_records", "_skips")}
        return state | {"row_starts": list(self._known_row_starts())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._new_table(vars(self).pop("row_starts"))

    def pieces(self, rows: Indices) -> Pieces:
        (firsts, lasts), (skips, stops) = self._beginnings(np.add.outer((0, 1), rows))
        counts = lasts - firsts + (stops > 0)
        bounds, records = starts_of(counts), ranges(firsts, counts)
        piece_starts, piece_stops = np.zeros(len(records), np.int64), np.full(len(records), TO_THE_END)
        piece_starts[bounds[:-1]] = skips
        piece_stops[bounds[1:] - 1] = np.where(stops, stops, TO_THE_END)
        totals = np.minimum(self._length, self._starts[-1] - rows * self._length)
        return Pieces(records, piece_starts, piece_stops, bounds, totals)

    def count_before(self, records: Indices) -> Indices:
        blocks = np.searchsorted(self._lows, records, side="right") - 1
        counts: Indices = self._first_rows[blocks]
        is_inside = records > self._lows[blocks]
        for block in distinct(blocks[is_inside]).tolist():
            places = np.flatnonzero(is_inside & (blocks == block))
            firsts = self._beginnings(np.arange(*self._first_rows[block : block + 2]))[0]
            counts[places] += np.searchsorted(firsts, records[places])
        return counts

    def _beginnings(self, rows: Indices) -> tuple[Indices, Indices]:
        records = self._records.take(rows)
        if not records.all():
            unknown = rows[records == 0]
            blocks = np.searchsorted(self._first_rows, unknown, side="right") - 1
            reads = [(block, unknown[places]) for block, places in grouped(blocks)]
            # Opening a shard may take a check of all its bytes, or a round trip to a bucket.
            are_open = all(self._total(block).is_open() for block, _ in reads)
            map_in_parallel(lambda read: self._read_block(*read), reads, 1 if are_open else _READING_THREADS)
            records = self._records.take(rows)
        return records - 1, self._skips.take(rows).astype(np.int64)

    def _total(self, block: int) -> Total:
        total = self._blocks[block].total
        assert total  # The others were read at the start.
        return total

    def _read_block(self, block: int, wanted: Indices) -> None:
        total, first, start = self._total(block), int(self._lows[block]), int(self._starts[block])
        was_open, bounds = total.is_open(), total.bounds()
        if self._has_eos:
            bounds += np.arange(len(bounds))
        if total.is_open() and not was_open:
            # A first batch opens many shards. Their other rows are cheap to find later.
            within, skips = find_ranges(bounds, wanted * self._length - start)
            self._set_rows(wanted, first + within, skips)
        else:
            self._set_rows(*self._row_starts(first, start, bounds))

    def _row_starts(self, first: int, start: int, bounds: Indices) -> _RowStarts:
        """For the rows that begin in a run of records, whose first token has the number `start`."""
        within, skips = find_ranges(bounds, np.arange(-start % self._length, bounds[-1], self._length))
        first_row = -(-start // self._length)
        return slice(first_row, first_row + len(skips)), first + within, skips.astype(np.uint32)

    def _new_table(self, row_starts: list[_RowStarts]) -> None:
        # Zeros take no memory until they are written. Records count from 1 here, so 0 means "not read yet".
        self._records, self._skips = np.zeros(len(self) + 1, np.int64), np.zeros(len(self) + 1, np.uint32)
        self._records[-1] = self._lows[-1] + 1
        while row_starts:
            self._set_rows(*row_starts.pop())

    def _set_rows(self, rows: slice | Indices, records: Indices, skips: npt.ArrayLike) -> None:
        # In this order, since another thread takes a row for known once it has a record.
        self._skips[rows] = skips
        self._records[rows] = records + 1

    def _known_row_starts(self) -> Iterator[_RowStarts]:
        """Those that cannot be worked out again when they are needed."""
        for block, (low, high) in zip(
            self._blocks, itertools.pairwise(self._first_rows.tolist()), strict=True
        ):
            if block.total is None:
                yield slice(low, high), self._records[low:high] - 1, self._skips[low:high]
