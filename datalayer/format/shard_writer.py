"""Groups chunks into shards, and writes a shard as a single-file LMDB environment."""

import errno
import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from datalayer.format import compression
from datalayer.format.shard_header import (
    HEADER_KEY,
    PAGE_HEADER_BYTES,
    ColumnHeader,
    ShardHeader,
    schema_text,
)
from datalayer.records.casting import cast_chunk, cast_in_pieces
from datalayer.records.chunks import Chunk, Column

Block = bytes | memoryview

DEFAULT_SHARD_BYTES = 64 * 2**20
MAX_SHARD_BYTES = 2**29

# A column is compressed only if it is this share of the shard and shrinks by this much: unpacking takes time.
_MIN_SHARE_TO_COMPRESS = 0.01
_MIN_SAVING = 0.1


@dataclass(frozen=True)
class WriteOptions:
    shard_bytes: int
    compress: bool


def group_into_shards(chunks: Iterable[Chunk], shard_bytes: int) -> Iterator[list[Chunk]]:
    """End a shard with the record that fills it, so that its end does not depend on the chunks' sizes."""
    shard: list[Chunk] = []
    room, row_bytes = shard_bytes, 0
    for chunk in _widening(chunks):
        growth = sum(chunk.shaped_schema.widths.values()) - row_bytes
        row_bytes += growth
        # Earlier records will get zeros for a new field. If those would overfill the shard, it ends here.
        room -= max(growth, 0) * sum(map(len, shard)) if growth else 0
        if room <= 0:
            yield shard
            shard, room = [], shard_bytes
        ends = np.cumsum(chunk.record_sizes())
        low = used = 0
        while low < len(chunk):
            high = min(int(np.searchsorted(ends, used + room)) + 1, len(chunk))
            shard.append(chunk.slice(low, high))
            room -= int(ends[high - 1]) - used
            low, used = high, int(ends[high - 1])
            if room <= 0:
                yield shard
                shard, room = [], shard_bytes
    if shard:
        yield shard


def _widening(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each chunk in a schema that also holds those before it."""
    shaped = None
    for chunk in chunks:
        shaped = shaped.merged(chunk.measured_schema) if shaped else chunk.measured_schema
        yield from cast_in_pieces(chunk, shaped)


@dataclass(frozen=True)
class EncodedShard:
    """The keys and values of a shard, in memory."""

    records: int
    header: bytes
    blocks: dict[str, Block]

    @property
    def max_file_bytes(self) -> int:
        """An upper bound: each value is rounded up to pages, and LMDB has a few of its own."""
        values: list[Block] = [self.header, *self.blocks.values()]
        pages = sum((len(value) + PAGE_HEADER_BYTES) // mmap.PAGESIZE + 1 for value in values)
        return (pages + 4 + len(values) // 32) * mmap.PAGESIZE

    def write(self, path: Path) -> None:
        """Raises OSError if the write fails."""
        map_bytes = 2 * len(self.header) + sum(len(block) + 2**17 for block in self.blocks.values()) + 2**22
        # Made first because LMDB's own errors lose the error number.
        path.touch()
        try:
            # lib_version: otherwise an environment variable can select a format that older readers refuse.
            with lmdb.open(
                str(path), map_size=map_bytes, subdir=False, lock=False, sync=False, mode=0o666, lib_version=0
            ) as environment:
                # Half a page or less would be kept among the keys, where readers cannot map it as a block.
                min_bytes = environment.stat()["psize"] - PAGE_HEADER_BYTES
                with environment.begin(write=True) as transaction:
                    transaction.put(HEADER_KEY, self.header)
                    for key, block in self.blocks.items():
                        is_short = len(block) < min_bytes
                        transaction.put(
                            key.encode(), bytes(block).ljust(min_bytes, b"\0") if is_short else block
                        )
        except lmdb.Error as error:
            # LMDB reports a write that a full disk cut short as an I/O error. The next write says why.
            with path.open("ab", buffering=0) as file:
                for _ in range(16):
                    file.write(bytes(2**16))
            raise OSError(
                errno.ENOSPC if isinstance(error, lmdb.DiskError) else errno.EIO, str(error)
            ) from error


def encode_shard(chunks: Sequence[Chunk], compress: bool) -> EncodedShard:
    """The last chunk's schema must hold them all, as it does in a group of `group_into_shards`."""
    shaped = chunks[-1].shaped_schema
    chunks = [cast_chunk(chunk, shaped) for chunk in chunks]
    total_bytes = sum(len(column.data) for chunk in chunks for column in chunk.columns)
    blocks: dict[str, Any] = {}
    columns = []
    for number, slices in enumerate(zip(*(chunk.columns for chunk in chunks), strict=True)):
        is_worthwhile = (
            compress and sum(len(each.data) for each in slices) >= total_bytes * _MIN_SHARE_TO_COMPRESS
        )
        header, column_blocks = _encode_column(slices, is_layout=number % 2 == 1, compress=is_worthwhile)
        columns.append(header)
        blocks |= {f"{number}{suffix}": block for suffix, block in column_blocks.items() if len(block)}
    sizes = {key: len(block) for key, block in blocks.items()}
    shard = ShardHeader(
        records=sum(map(len, chunks)), columns=tuple(columns), blocks=sizes, record=schema_text(shaped)
    )
    return EncodedShard(shard.records, shard.model_dump_json(exclude_defaults=True).encode(), blocks)


def _encode_column(
    slices: Sequence[Column], is_layout: bool, compress: bool
) -> tuple[ColumnHeader, dict[str, Block]]:
    widths = {each.width for each in slices}
    width = widths.pop() if len(widths) == 1 else None
    # NumPy asks the kernel for huge pages, which makes this several times faster than `bytes.join`.
    joined = np.concatenate([each.data for each in slices])
    if is_layout and width and np.array_equal(joined[width:], joined[:-width]):
        return ColumnHeader(width=width, repeated=True), {"": joined[:width].tobytes()}
    data = joined.data
    blocks: dict[str, Block] = {"": data}
    if width is None or compress:
        offsets = np.cumsum(np.concatenate([[0], *(each.lengths for each in slices)]), dtype="<i8")
        if width is None:
            blocks[".offsets"] = offsets.tobytes()
        if compress and data:
            frames, bounds = compression.compress(data, offsets)
            if len(frames) <= len(data) * (1 - _MIN_SAVING):
                blocks |= {"": frames, ".frames": bounds.astype("<i8").tobytes()}
    return ColumnHeader(width=width, compressed=".frames" in blocks), blocks
