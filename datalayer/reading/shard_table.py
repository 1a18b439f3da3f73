"""Maps the shards of a dataset into an arena, and knows where each one's columns are in it."""

import itertools
import math
import mmap
import os
from collections.abc import Sequence

import numpy as np

from datalayer.base.files import wrap_os_errors
from datalayer.format import version1_index
from datalayer.format.lmdb_file import PAGE_HEADER_BYTES
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_header import ShardHeader
from datalayer.format.shard_index import Block, ColumnIndex, columns_of, parse_header
from datalayer.reading.arena import Arena
from datalayer.reading.shard_schemas import ShardSchemas
from datalayer.records.chunks import Lengths
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.shards.base import ShardFile

_SLACK_ALWAYS_ALLOWED_BYTES = 2**27

# What `ColumnTable.columns` holds for each column of each shard. Locations are arena offsets, or 0.
DATA, DATA_BYTES, WIDTH, STRIDE, OFFSETS, FRAMES, FRAMES_BYTES, GRID_ROW = range(8)


class ColumnTable:
    """Where the columns are in the shards that have one schema."""

    def __init__(self, shaped: ShapedSchema, arena: Arena, shard_count: int) -> None:
        self.shaped_schema, self.arena = shaped, arena
        self.widths = {2 * field: width for field, width in shaped.widths.items()}
        """The bytes per record of each column whose width is the same in all these shards."""
        self.columns = np.zeros((2 * len(shaped.common_shapes), GRID_ROW + 1, shard_count), np.int64)
        self.off_grid: set[int] = set()
        """The columns of `widths` whose rows do not all lie on the arena's grid of that width."""
        self.compressed: set[int] = set()

    def add_shard(self, number: int, index: Sequence[ColumnIndex], base: int, records: int) -> None:
        for column, found in enumerate(index):
            self.columns[column, :, number] = self._describe(column, found, base, records)

    def _describe(self, column: int, found: ColumnIndex, base: int, records: int) -> list[int]:
        """A column's entry in `columns`, once it is certain that no record reaches outside its block."""
        header, plain_bytes = found.header, found.data.size_bytes
        if header.compressed:
            bounds = self._integers(base, found.frames).reshape(-1, 2)
            _check_bounds(bounds[:, 1], found.data.size_bytes)
            plain_bytes = int(bounds[-1, 0])
            _check_bounds(bounds[:, 0], plain_bytes)
            self.compressed.add(column)
        if header.width is None:
            offsets = self._integers(base, found.offsets)
            _check_bounds(offsets, plain_bytes)
            whole = len(offsets) == records + 1
        else:
            whole = plain_bytes == header.width * (1 if header.repeated else records)
        if not whole:
            raise ValueError(f"its column {column} has the wrong size")
        grid_row, off_by = divmod(base + found.data.start - PAGE_HEADER_BYTES, self.widths.get(column) or 1)
        if off_by:
            self.off_grid.add(column)
        return [
            base + found.data.start,
            found.data.size_bytes,
            header.width or 0,
            0 if header.repeated else header.width or 0,
            base + found.offsets.start if header.width is None else 0,
            base + found.frames.start if header.compressed else 0,
            found.frames.size_bytes,
            grid_row,
        ]

    def _integers(self, base: int, block: Block) -> Lengths:
        return np.frombuffer(self.arena.view(base + block.start, block.size_bytes), "<i8").copy()


class ShardTable:
    """`tables[0]` has the shards whose bytes fit the dataset's schema. Each other schema has a table too."""

    def __init__(self, manifest: Manifest, schemas: ShardSchemas) -> None:
        self._manifest, count = manifest, len(manifest.shards)
        widths = {2 * field: width for field, width in manifest.shaped_schema.widths.items()}
        self._aligned_column, self._period = _alignment(widths, count, manifest.size_bytes)
        slots = [_round_up(shard.size_bytes, mmap.PAGESIZE) + self._period for shard in manifest.shards]
        self._slots = [0, *itertools.accumulate(slots)]
        with wrap_os_errors(
            "reserve address space (see `ulimit -v`) for", str(DatasetKey.of_manifest(manifest))
        ):
            self.arena = Arena(self._slots[-1])
        self.tables = {0: ColumnTable(manifest.shaped_schema, self.arena, count)}
        self.table_numbers = np.zeros(count, np.int64)
        """For each mapped shard, its key in `tables`."""
        self._schemas = schemas

    def map(self, number: int, file: ShardFile, holder: object) -> None:
        """Map a shard for as long as `holder` lives. Raises ValueError if it does not fit the manifest."""
        shard = self._manifest.shards[number]
        if shard.header:
            header = parse_header(
                os.pread(file.descriptor, shard.header.size_bytes, shard.header.start), shard
            )
        else:
            header = version1_index.read_header(file.path)
        index, (table_number, table) = columns_of(header, shard), self._table_for(header)
        base = self._slots[number]
        if self._aligned_column is not None and table is self.tables[0]:
            start = base + index[self._aligned_column].data.start
            base += (PAGE_HEADER_BYTES - start) % self._period // mmap.PAGESIZE * mmap.PAGESIZE
        self.arena.map(base, shard.size_bytes, file.descriptor, holder)
        table.add_shard(number, index, base, shard.records)
        self.table_numbers[number] = table_number

    def _table_for(self, header: ShardHeader) -> tuple[int, ColumnTable]:
        number = self._schemas.number_of(header)
        if number not in self.tables:
            shaped = self._schemas.shaped[number]
            self.tables.setdefault(number, ColumnTable(shaped, self.arena, len(self.table_numbers)))
        return number, self.tables[number]


def _alignment(widths: dict[int, int], shard_count: int, size_bytes: int) -> tuple[int | None, int]:
    """The column whose rows are aligned by shifting each shard, and the period of that alignment in bytes.

    Rows whose width divides the page size lie on their grid at any address. Of the other columns, only the
    widest is aligned, and only if the gaps between the shards take little address space.
    """
    unaligned = [column for column, width in widths.items() if width and mmap.PAGESIZE % width]
    if unaligned:
        column = max(unaligned, key=widths.__getitem__)
        period = math.lcm(widths[column], mmap.PAGESIZE)
        if period * shard_count <= max(_SLACK_ALWAYS_ALLOWED_BYTES, size_bytes // 2):
            return column, period
    return None, 0


def _check_bounds(bounds: Lengths, end: int) -> None:
    if len(bounds) < 2 or bounds[0] != 0 or bounds[-1] != end or (bounds[1:] < bounds[:-1]).any():
        raise ValueError("the offsets of a column are out of order")


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step
