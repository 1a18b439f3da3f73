"""Puts a revision together from parts: old ones stay in their shards, and small new ones are repacked."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.base.indices import Indices
from datalayer.building.part_places import ShardState, StoredParts
from datalayer.building.writing import Writer
from datalayer.format.manifest import Shard
from datalayer.format.record_map import RecordMap
from datalayer.order.arithmetic import starts_of
from datalayer.reading.reader import Reader, manifest_for_reading
from datalayer.records.chunks import Chunk
from datalayer.records.selection.chunked import chunk_of
from datalayer.records.shaped_schema import ShapedSchema

_COPIED_AT_ONCE = 2**16
_SMALL_SHARE_OF_A_SHARD = 0.25


def repack(groups: Sequence[StoredParts], rows: Indices, writer: Writer) -> list[StoredParts]:
    """The groups, with the records of small receipts copied together into full shards.

    `rows` are those of the dataset's parts, in the groups' tables end to end.
    """
    limit = writer.options.shard_bytes * _SMALL_SHARE_OF_A_SHARD
    owners = np.searchsorted(starts_of([len(stored.table) for stored in groups]), rows, side="right") - 1
    in_order = [groups[number] for number in _by_first_use(owners).tolist()]
    small = [
        each for each in in_order if each.build and each.starts[-1] and each.table.plain_bytes.sum() < limit
    ]
    if len(small) < 2:
        return list(groups)
    shaped = functools.reduce(ShapedSchema.merged, map(_schema_of, small))
    shards = writer.write_chunks(chunk for stored in small for chunk in _chunks(stored, writer))
    numbers = {shard: number for number, shard in enumerate(dict.fromkeys(shards))}
    tags = writer.stored_tags()
    states = {shard: ShardState(tags.get(writer.key.shard(shard)), shaped) for shard in numbers}
    record_map = RecordMap(list(numbers), [(numbers[shard], 0, shard.records) for shard in shards])
    bounds = starts_of([int(stored.starts[-1]) for stored in small]).tolist()
    moved = {
        stored: dataclasses.replace(
            stored,
            shards=states,
            segments=list(record_map.segments(low, high)),
            compressed=writer.options.compress,
            build=None,
        )
        for stored, low, high in zip(small, bounds, bounds[1:], strict=False)
    }
    return [moved.get(stored, stored) for stored in groups]


def arrange(groups: Sequence[StoredParts], rows: Indices) -> tuple[dict[Shard, ShardState], RecordMap]:
    """The shards that hold the parts at these rows, and where their records are in those."""
    states = {shard: each for stored in groups for shard, each in stored.shards.items()}
    numbers = {shard: number for number, shard in enumerate(states)}
    # All the groups' records end to end make one line, of which each part is a stretch.
    pieces, lows, offset = [], [], 0
    for stored in groups:
        lows.append(offset + stored.starts[:-1])
        if stored.shards:
            own, renumbered = stored.record_map, np.array([numbers[shard] for shard in stored.shards])
            pieces.append(np.stack([renumbered[own.shards], own.first_rows, own.counts], axis=1))
            offset += own.records
    line = RecordMap(list(states), np.concatenate(pieces))
    lengths = np.concatenate([stored.table.records for stored in groups])[rows]
    shards, first_rows, counts = line.stretches(np.concatenate(lows)[rows], lengths)
    used = _by_first_use(shards)
    new_numbers = np.zeros(len(states), np.int64)
    new_numbers[used] = np.arange(len(used))
    kept = list(map(list(states).__getitem__, used.tolist()))
    is_whole = counts.tolist() == [shard.records for shard in kept] if len(counts) == len(kept) else False
    segments = None if is_whole else np.stack([new_numbers[shards], first_rows, counts], axis=1)
    return {shard: states[shard] for shard in kept}, RecordMap(kept, segments)


def _by_first_use(numbers: Indices) -> Indices:
    distinct, firsts = np.unique(numbers, return_index=True)
    return distinct[np.argsort(firsts)]


def _schema_of(receipt: StoredParts) -> ShapedSchema:
    return next(iter(receipt.shards.values())).shaped_schema


def _chunks(stored: StoredParts, writer: Writer) -> Iterator[Chunk]:
    shaped, count = _schema_of(stored), int(stored.starts[-1])
    manifest = manifest_for_reading(writer.key, shaped, stored.shards, stored.segments)
    reader = Reader(manifest, writer.provider)
    for low in range(0, count, _COPIED_AT_ONCE):
        selection = reader.select(np.arange(low, min(low + _COPIED_AT_ONCE, count)))
        chunk = chunk_of(selection)
        selection.unpin()
        yield chunk
