"""Groups chunks into shards, and writes a shard as a single-file LMDB environment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from datalayer.base.files import write_pieces
from datalayer.format import compression
from datalayer.format.checksums import chunk_bytes_for, salted_checksums
from datalayer.format.lmdb_file import LmdbFile, Piece
from datalayer.format.manifest import HeaderSpan
from datalayer.format.shard_header import (
    CHECKSUMS_KEY,
    HEADER_KEY,
    ChecksumHeader,
    ColumnHeader,
    ShardHeader,
    schema_text,
)
from datalayer.records.casting import cast_chunk, cast_in_pieces
from datalayer.records.chunks import Chunk, Column

DEFAULT_SHARD_BYTES = 64 * 2**20
MAX_SHARD_BYTES = 2**29

# A column is compressed only if it is this share of the shard and shrinks by this much: unpacking takes time.
_MIN_SHARE_TO_COMPRESS = 0.01
_MIN_SAVING = 0.1
_MIN_TAIL_BYTES, _MAX_TAIL_BYTES, _MAX_SHARE_OF_THE_TAIL = 2**14, 3 * 2**18, 1 / 32
# The manifest has these counts for every shard.
_MAX_COUNTED_FIELDS = 8


@dataclass(frozen=True)
class WriteOptions:
    shard_bytes: int
    compress: bool


def group_into_shards(chunks: Iterable[Chunk], shard_bytes: int) -> Iterator[list[Chunk]]:
    slices = cut_into_shards(chunks, shard_bytes)
    while shard := list(iter(slices.__next__, None)):
        yield shard


def cut_into_shards(chunks: Iterable[Chunk], shard_bytes: int) -> Iterator[Chunk | None]:
    """Each shard's chunks, and then None.

    A shard ends with the record that fills it, so that its end does not depend on the chunks' sizes.
    """
    room, records, row_bytes = shard_bytes, 0, 0
    for chunk in _widening(chunks):
        growth = sum(chunk.shaped_schema.widths.values()) - row_bytes
        row_bytes += growth
        # Earlier records will get zeros for a new field. If those would overfill the shard, it ends here.
        room -= max(growth, 0) * records
        if room <= 0:
            yield None
            room, records = shard_bytes, 0
        ends = np.cumsum(chunk.record_sizes())
        low = used = 0
        while low < len(chunk):
            high = min(int(np.searchsorted(ends, used + room)) + 1, len(chunk))
            yield chunk.slice(low, high)
            records += high - low
            room -= int(ends[high - 1]) - used
            low, used = high, int(ends[high - 1])
            if room <= 0:
                yield None
                room, records = shard_bytes, 0
    if records:
        yield None


def _widening(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each chunk in a schema that also holds those before it."""
    shaped = None
    for chunk in chunks:
        shaped = shaped.merged(chunk.measured_schema) if shaped else chunk.measured_schema
        yield from cast_in_pieces(chunk, shaped)


@dataclass(frozen=True)
class EncodedShard:
    """A shard's file, in memory."""

    records: int
    pieces: list[Piece]
    elements: tuple[tuple[str, int], ...]
    header: HeaderSpan
    on_release: Callable[[], object] = lambda: None

    def release(self) -> None:
        """Give up the memory, once the file will not be written again."""
        self.pieces.clear()
        self.on_release()

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.pieces))

    def write(self, path: Path) -> str:
        """Returns the file's digest. Raises OSError if the write fails."""
        # In few calls: after each, this thread may wait 5 ms for a factory that holds the GIL.
        with path.open("wb", buffering=0) as file:
            write_pieces(file.fileno(), self.pieces)
        return digest_of_pieces(self.pieces)


def digest_of_pieces(pieces: Iterable[Piece]) -> str:
    hasher = xxhash.xxh3_128()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()


def encode_shard(chunks: Sequence[Chunk], compress: bool) -> EncodedShard:
    """The last chunk's schema must hold them all, as it does in a group of `group_into_shards`."""
    shaped = chunks[-1].shaped_schema
    chunks = [cast_chunk(chunk, shaped) for chunk in chunks]
    total_bytes = sum(len(column.data) for chunk in chunks for column in chunk.columns)
    columns, blocks = [], dict[str, Sequence[Piece]]()
    for number, slices in enumerate(zip(*(chunk.columns for chunk in chunks), strict=True)):
        is_worthwhile = (
            compress and sum(len(each.data) for each in slices) >= total_bytes * _MIN_SHARE_TO_COMPRESS
        )
        column, own = _encode_column(slices, is_layout=number % 2 == 1, compress=is_worthwhile)
        columns.append(column)
        blocks |= {f"{number}{suffix}": block for suffix, block in own.items() if any(map(len, block))}
    file, records = LmdbFile(), sum(map(len, chunks))
    sizes = {key: sum(map(len, block)) for key, block in blocks.items()}
    starts = {key: file.add(key, blocks[key]) for key in sorted(blocks, key=lambda key: -sizes[key])}
    header = ShardHeader(
        records=records,
        columns=tuple(columns),
        blocks=sizes,
        starts=starts,
        checksums=_add_checksums(file, starts.values(), total_bytes // records),
        record=schema_text(shaped),
    )
    text = header.model_dump_json(exclude_defaults=True).encode()
    span = HeaderSpan(file.add(HEADER_KEY, [text]), len(text), xxhash.xxh3_64_hexdigest(text))
    return EncodedShard(records, file.pieces(), _count_elements(chunks), span)


def _add_checksums(file: LmdbFile, starts: Iterable[int], record_bytes: int) -> ChecksumHeader:
    low, chunk_bytes = file.first_offset, chunk_bytes_for(record_bytes)
    high = low + sum(map(len, file.values))
    checksums, salt = salted_checksums(file.values, chunk_bytes)
    room = min(_MAX_TAIL_BYTES, max(_MIN_TAIL_BYTES, (high - low) * _MAX_SHARE_OF_THE_TAIL))
    tail = min(
        (start - (start - low) % chunk_bytes for start in starts if high - start <= room), default=high
    )
    start = file.add(CHECKSUMS_KEY, [checksums])
    return ChecksumHeader(low=low, high=high, chunk_bytes=chunk_bytes, start=start, salt=salt, tail=tail)


def _count_elements(chunks: Sequence[Chunk]) -> tuple[tuple[str, int], ...]:
    shaped, counts = chunks[-1].shaped_schema, []
    for number, (path, field) in enumerate(zip(shaped.schema.paths, shaped.schema.fields, strict=True)):
        if field.is_vector and shaped.common_shapes[number] is None:
            size_bytes = sum(len(chunk.columns[2 * number].data) for chunk in chunks)
            counts.append((path, size_bytes // field.numpy_dtype.itemsize))
    return tuple(counts[:_MAX_COUNTED_FIELDS])


def _encode_column(
    slices: Sequence[Column], is_layout: bool, compress: bool
) -> tuple[ColumnHeader, dict[str, Sequence[Piece]]]:
    widths = {each.width for each in slices}
    width = widths.pop() if len(widths) == 1 else None
    pieces: list[Piece] = [np.ascontiguousarray(each.data).data for each in slices if len(each.data)]
    if (is_layout and width) or compress:
        # NumPy asks the kernel for huge pages, which makes this several times faster than `bytes.join`.
        joined = np.concatenate([each.data for each in slices])
        if is_layout and width and np.array_equal(joined[width:], joined[:-width]):
            return ColumnHeader(width=width, repeated=True), {"": [joined[:width].tobytes()]}
        pieces = [joined.data]
    blocks: dict[str, Sequence[Piece]] = {"": pieces}
    if width is None or compress:
        offsets = np.cumsum(np.concatenate([[0], *(each.lengths for each in slices)]), dtype="<i8")
        if width is None:
            blocks[".offsets"] = [offsets.view(np.uint8).data]
        if compress and offsets[-1]:
            frames, bounds = compression.compress(pieces[0], offsets)
            if len(frames) <= offsets[-1] * (1 - _MIN_SAVING):
                blocks |= {"": [frames], ".frames": [bounds.astype("<i8").tobytes()]}
    return ColumnHeader(width=width, compressed=".frames" in blocks), blocks
