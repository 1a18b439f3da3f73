"""Puts a revision together from parts: old ones stay in their shards, and small new ones are repacked."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from datalayer.building.receipts import Receipt
from datalayer.building.writing import Writer
from datalayer.format.manifest import Fingerprint, Inputs, Manifest, Part, Segment, Shard
from datalayer.format.record_map import RecordMap
from datalayer.reading.reader import Reader
from datalayer.records.chunks import Chunk
from datalayer.records.selection.chunked import chunk_of
from datalayer.records.shaped_schema import ShapedSchema

_COPIED_AT_ONCE = 2**16


@dataclass(frozen=True)
class StoredParts:
    """Stored parts, end to end: a revision's, or a receipt's."""

    parts: Sequence[Part]
    shards: Sequence[Shard]
    segments: Sequence[Segment] | None
    shaped_schema: ShapedSchema | None
    inputs: Inputs
    fingerprint: Fingerprint | None
    compressed: bool

    @classmethod
    def of_manifest(cls, found: Manifest) -> "StoredParts":
        shaped_schema, compressed = ShapedSchema(found.record, found.common_shapes), "zstd" in found.features
        return cls(
            found.parts or (),
            found.shards,
            found.segments,
            shaped_schema,
            found.inputs,
            found.fingerprint,
            compressed,
        )

    @classmethod
    def of_receipt(cls, found: Receipt) -> "StoredParts":
        return cls(
            found.parts,
            found.shards,
            None,
            found.shaped_schema,
            found.inputs,
            found.fingerprint,
            found.compressed,
        )

    def each_part(self) -> Iterator["PartExtents"]:
        record_map, low = RecordMap(self.shards, self.segments) if self.shards else None, 0
        for part in self.parts:
            segments = record_map.segments(low, low + part.records) if record_map else ()
            yield PartExtents(
                part, self, [(self.shards[shard], row, count) for shard, row, count in segments]
            )
            low += part.records


@dataclass(frozen=True)
class PartExtents:
    """One part, and the (shard, first row, records) that hold it."""

    part: Part
    stored: StoredParts
    extents: list[tuple[Shard, int, int]]


def repack(small: Sequence[StoredParts], writer: Writer) -> list[PartExtents]:
    """Copy small groups of parts into full shards."""
    chunks = (
        chunk
        for stored in small
        if stored.shaped_schema
        for chunk in _chunks(stored, stored.shaped_schema, writer)
    )
    parts = [part for stored in small for part in stored.parts]
    packed = replace(small[0], parts=parts, shards=writer.write_chunks(chunks))
    owners = (stored for stored in small for _ in stored.parts)
    return [replace(each, stored=owner) for each, owner in zip(packed.each_part(), owners, strict=True)]


def arrange(parts: Sequence[PartExtents]) -> tuple[tuple[Shard, ...], tuple[Segment, ...] | None]:
    """The shards and segments of these parts, end to end. The segments are None if the shards are whole."""
    numbers: dict[Shard, int] = {}
    segments: list[Segment] = []
    for shard, row, count in itertools.chain.from_iterable(each.extents for each in parts):
        number = numbers.setdefault(shard, len(numbers))
        last = segments[-1] if segments else None
        if last and (last.shard, last.first_row + last.records) == (number, row):
            segments[-1] = Segment(number, last.first_row, last.records + count)
        else:
            segments.append(Segment(number, row, count))
    whole = [Segment(number, 0, shard.records) for shard, number in numbers.items()]
    return tuple(numbers), None if segments == whole else tuple(segments)


def _chunks(stored: StoredParts, shaped_schema: ShapedSchema, writer: Writer) -> Iterator[Chunk]:
    # As much of a manifest as a reader needs.
    manifest = Manifest.model_construct(
        **vars(writer.key),
        record=shaped_schema.schema,
        common_shapes=shaped_schema.common_shapes,
        shards=tuple(stored.shards),
    )
    reader = Reader(manifest, writer.provider)
    for low in range(0, manifest.records, _COPIED_AT_ONCE):
        selection = reader.select(np.arange(low, min(low + _COPIED_AT_ONCE, manifest.records)))
        chunk = chunk_of(selection)
        selection.unpin()
        yield chunk
