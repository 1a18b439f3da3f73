"""Reads records by byte ranges, from shards that are neither cached nor in memory. Needs format version 2."""

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices, distinct
from datalayer.base.threads import reset_after_fork
from datalayer.format import compression
from datalayer.format.manifest import Manifest
from datalayer.format.shard_index import columns_of, parse_header
from datalayer.order.arithmetic import grouped
from datalayer.reading.checked_ranges import CheckedRanges
from datalayer.reading.range_fetcher import RangeFetcher
from datalayer.reading.range_plan import Ranges
from datalayer.reading.shard_schemas import ShardSchemas
from datalayer.reading.shard_table import DATA, DATA_BYTES, FRAMES, FRAMES_BYTES, OFFSETS, STRIDE, WIDTH
from datalayer.records.chunks import Column, Lengths
from datalayer.records.selection.base import Selection
from datalayer.records.selection.lazy import LazySelection, StringSlices
from datalayer.shards.base import ShardProvider

_HEADERS_AT_ONCE = 4096
_COMPRESSED_SHARDS_AT_ONCE = 256
_FRAME_BYTES_AT_ONCE = 32 * 2**20


class _FrameRead(NamedTuple):
    """The frames of one shard's compressed column that hold some records."""

    shard: int
    places: Indices
    frames: Ranges
    bounds: Lengths
    starts: Indices


class RangeReader:
    """Threads may share it."""

    def __init__(self, manifest: Manifest, provider: ShardProvider, schemas: ShardSchemas) -> None:
        self._shards, self._schemas = manifest.shards, schemas
        self.fetcher = RangeFetcher(manifest, provider)
        self._ranges = CheckedRanges(self.fetcher, manifest.size_bytes)
        self._tables: dict[int, Lengths] = {}
        """For each schema, a table like `ColumnTable.columns`, but with offsets in the files."""
        self._schema_numbers = np.full(len(manifest.shards), -1)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def select(self, shards: Indices, rows: Indices) -> Iterator[tuple[Selection, Indices]]:
        """For each schema among the shards: a selection in that schema, and the places of its records."""
        self._read_headers(distinct(shards))
        for number, places in grouped(self._schema_numbers[shards]):
            records = self._tables[number], shards[places], rows[places]
            load, sizes = functools.partial(self._column, *records), functools.partial(self._sizes, *records)
            cut = functools.partial(self._cut, *records)
            yield LazySelection(self._schemas.shaped[number], len(places), load, sizes, cut), places

    def share_of(self, number: int, paths: Sequence[str]) -> float:
        """How much of one shard these fields take."""
        self._read_headers(np.array([number]))
        schema = int(self._schema_numbers[number])
        sizes = self._tables[schema][:, DATA_BYTES, number].reshape(-1, 2).sum(axis=1)
        is_read = np.isin(self._schemas.shaped[schema].schema.paths, paths)
        return float(sizes[is_read].sum() / max(1, sizes.sum()))

    def vector_bounds(self, number: int, path: str) -> Lengths:
        """As `Reader.vector_bounds`, from one range."""
        self._read_headers(numbers := np.array([number]))
        table, count = int(self._schema_numbers[number]), self._shards[number].records + 1
        schema = self._schemas.shaped[table].schema
        field = schema.paths.index(path)
        entry = self._tables[table][2 * field, :, number]
        item_bytes = schema.fields[field].numpy_dtype.itemsize
        if not entry[OFFSETS]:
            return np.arange(count) * int(entry[WIDTH] // item_bytes)
        bounds = self._ranges.read(Ranges(numbers, entry[[OFFSETS]], np.array([8 * count]))).data.view("<i8")
        is_outside = bounds[0] != 0 or (bounds[-1] != entry[DATA_BYTES] and not entry[FRAMES])
        if is_outside or (bounds[1:] < bounds[:-1]).any():
            raise self.fetcher.damaged(number, "a record lies outside its block")
        return np.asarray(bounds // item_bytes)

    def _read_headers(self, numbers: Indices) -> None:
        if (self._schema_numbers[numbers] >= 0).all():
            return
        with self._lock:
            numbers = numbers[self._schema_numbers[numbers] < 0]
            for low in range(0, len(numbers), _HEADERS_AT_ONCE):
                unread = numbers[low : low + _HEADERS_AT_ONCE]
                # The first reply may have been damaged on its way, or have come from a damaged copy.
                if problems := self._fetch_headers(unread, use_copies=True):
                    problems = self._fetch_headers(np.array(list(problems)), use_copies=False)
                if problems:
                    raise self.fetcher.damaged(*problems.popitem())

    def _fetch_headers(self, numbers: Indices, use_copies: bool) -> dict[int, str]:
        """Fetch the headers of these shards. Returns what is wrong, by shard."""
        spans = np.array(
            [(self._shards[number].header or (0, 0))[:2] for number in numbers.tolist()], np.int64
        )
        data, offsets = self.fetcher.fetch(Ranges(numbers, spans[:, 0], spans[:, 1]), use_copies)
        problems = {}
        for number, start, size_bytes in zip(numbers.tolist(), offsets, spans[:, 1], strict=True):
            try:
                self._add_header(number, data[start : start + size_bytes].data)
            except ValueError as error:
                problems[number] = str(error)
        return problems

    def _add_header(self, number: int, data: memoryview) -> None:
        header = parse_header(data, self._shards[number])
        columns, schema = columns_of(header, self._shards[number]), self._schemas.number_of(header)
        if schema not in self._tables:
            self._tables[schema] = np.zeros((len(columns), FRAMES_BYTES + 1, len(self._shards)), np.int64)
        self._tables[schema][:, :, number] = [
            (
                column.data.start,
                column.data.size_bytes,
                column.header.width or 0,
                0 if column.header.repeated else column.header.width or 0,
                column.offsets.start,
                column.frames.start,
                column.frames.size_bytes,
            )
            for column in columns
        ]
        assert header.checksums
        self._ranges.add_shard(number, header.checksums)
        self._schema_numbers[number] = schema

    def _sizes(self, table: Lengths, shards: Indices, rows: Indices, column: int) -> Lengths:
        return self._extents(table[column], shards, rows).sizes

    def _extents(self, entries: Lengths, shards: Indices, rows: Indices) -> Ranges:
        """Where each record's string lies in its column's plain bytes."""
        starts, sizes = rows * entries[STRIDE, shards], entries[WIDTH, shards]
        offsets = entries[OFFSETS, shards]
        if len(varying := np.flatnonzero(offsets)):
            pairs = Ranges(shards[varying], offsets[varying] + 8 * rows[varying], np.full(len(varying), 16))
            bounds = self._ranges.read(pairs).data.view("<i8").reshape(-1, 2)
            starts[varying], sizes[varying] = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
        is_outside = (starts + sizes > entries[DATA_BYTES, shards]) & (entries[FRAMES, shards] == 0)
        if (is_wrong := is_outside | (starts < 0) | (sizes < 0)).any():
            raise self.fetcher.damaged(int(shards[np.argmax(is_wrong)]), "a record lies outside its block")
        return Ranges(shards, starts, sizes)

    def _column(self, table: Lengths, shards: Indices, rows: Indices, column: int) -> Column:
        return self._read(table[column], self._extents(table[column], shards, rows))

    def _cut(
        self, table: Lengths, shards: Indices, rows: Indices, column: int, slices: StringSlices
    ) -> Column:
        whole = self._extents(table[column], shards, rows).at(slices.rows)
        starts = whole.starts + slices.starts * (slices.sizes > 0)
        return self._read(table[column], Ranges(whole.shards, starts, slices.sizes))

    def _read(self, entries: Lengths, extents: Ranges) -> Column:
        shards = extents.shards
        is_packed = entries[FRAMES, shards] != 0
        plain = self._ranges.read(
            Ranges(shards, entries[DATA, shards] + extents.starts, extents.sizes * ~is_packed)
        )
        if not is_packed.any():
            return plain
        bounds = plain.bounds.tolist()
        strings: list[bytes | memoryview] = list(
            map(plain.data.data.__getitem__, map(slice, bounds, bounds[1:]))
        )
        packed = np.flatnonzero(is_packed & (extents.sizes > 0))
        groups = [(number, packed[places]) for number, places in grouped(shards[packed])]
        for low in range(0, len(groups), _COMPRESSED_SHARDS_AT_ONCE):
            for places, found in self._unpacked(
                entries, extents, groups[low : low + _COMPRESSED_SHARDS_AT_ONCE]
            ):
                for place, string in zip(places.tolist(), found, strict=True):
                    strings[place] = string
        return Column.of_strings(strings)

    def _unpacked(
        self, entries: Lengths, extents: Ranges, groups: Sequence[tuple[int, Indices]]
    ) -> Iterator[tuple[Indices, Sequence[bytes]]]:
        """The strings of a compressed column. A group is a shard, and the places of its records."""
        numbers = np.array([number for number, _ in groups])
        tables = self._ranges.read(Ranges(numbers, entries[FRAMES, numbers], entries[FRAMES_BYTES, numbers]))
        waiting: list[_FrameRead] = []
        for row, (number, places) in enumerate(groups):
            bounds = tables.slice(row, row + 1).data.view("<i8").reshape(-1, 2)
            starts, sizes, own_bounds, own_starts = compression.frames_for(bounds, extents.starts[places])
            frames = Ranges(np.full(len(starts), number), entries[DATA, number] + starts, sizes)
            waiting.append(_FrameRead(number, places, frames, own_bounds, own_starts))
            if row == len(groups) - 1 or sum(each.bounds[-1, 1] for each in waiting) >= _FRAME_BYTES_AT_ONCE:
                yield from self._extracted(waiting, extents)
                waiting = []

    def _extracted(
        self, waiting: Sequence[_FrameRead], extents: Ranges
    ) -> Iterator[tuple[Indices, Sequence[bytes]]]:
        wanted = Ranges(*map(np.concatenate, zip(*(each.frames for each in waiting), strict=True)))
        data, low = self._ranges.read(wanted).data, 0
        for number, places, _, bounds, starts in waiting:
            frames, low = data[low : low + bounds[-1, 1]].data, low + bounds[-1, 1]
            try:
                yield places, compression.extract(frames, bounds, starts, extents.sizes[places])
            except ValueError as error:
                raise self.fetcher.damaged(number, str(error)) from None
