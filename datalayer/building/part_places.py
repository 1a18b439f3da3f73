"""Where the parts that a call wants are stored: in earlier revisions, or under receipts."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from datalayer.base.indices import Indices
from datalayer.building.receipts import Receipt
from datalayer.format.manifest import Fingerprint, Inputs, Manifest, Shard
from datalayer.format.part_table import PartTable, digests_of
from datalayer.format.record_map import RecordMap, Segments
from datalayer.order.arithmetic import starts_of
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.values import Array
from datalayer.revisions.listed_parts import ListedParts
from datalayer.revisions.parts import Parts


@dataclass(frozen=True)
class ShardState:
    tag: str | None
    """The store's, when the shard was last known to be whole."""
    shaped_schema: ShapedSchema
    """One that holds all its records."""


@dataclass(frozen=True, eq=False)
class StoredParts:
    """Stored parts, end to end: a revision's, or a receipt's."""

    table: PartTable
    shards: dict[Shard, ShardState]
    segments: Segments | None
    inputs: Inputs
    fingerprint: Fingerprint | None
    compressed: bool
    build: str | None = None
    """None for a revision."""
    bare_schema: ShapedSchema | None = None
    """The schema of those of its shards whose headers have none."""

    @classmethod
    def of_manifest(cls, found: Manifest, table: PartTable) -> "StoredParts":
        states = [ShardState(tag, found.held_schemas[number]) for tag, number in found.shard_states]
        unknown = [ShardState(None, found.shaped_schema)] * len(found.shards)
        shards = dict(zip(found.shards, states or unknown, strict=True))
        segments = _without_repeats(found.shards, found.segments)
        has_bare_shards = any(shard.header is None for shard in found.shards)
        bare = (found.bare_schema or found.shaped_schema) if has_bare_shards else None
        return cls(
            table, shards, segments, found.inputs, found.fingerprint, "zstd" in found.features, None, bare
        )

    @classmethod
    def of_receipt(cls, receipt: Receipt) -> "StoredParts":
        found, shaped = receipt.header, receipt.header.shaped_schema
        pairs = zip(found.shards, found.tags, strict=True)
        shards = {shard: ShardState(tag, shaped) for shard, tag in pairs} if shaped else {}
        segments = _without_repeats(found.shards, None)
        return cls(
            receipt.parts, shards, segments, found.inputs, found.fingerprint, found.compressed, found.build
        )

    @functools.cached_property
    def record_map(self) -> RecordMap:
        return RecordMap(list(self.shards), self.segments)

    @functools.cached_property
    def starts(self) -> Indices:
        """Where each part's records begin, and where the last one's end."""
        return starts_of(self.table.records)

    def lies_in(self, shards: Collection[Shard]) -> Array:
        """For each part, whether one of these shards holds some of its records."""
        is_named = np.array([shard in shards for shard in self.shards], bool)
        if not is_named.any():
            return np.zeros(len(self.table), bool)
        record_map = self.record_map
        is_hit = is_named[record_map.shards]
        segments = np.searchsorted(record_map.firsts, self.starts, side="right") - 1
        within = is_hit[segments] * (self.starts - record_map.firsts[segments])
        return np.asarray(np.diff(starts_of(record_map.counts * is_hit)[segments] + within) > 0)


def _without_repeats(shards: Sequence[Shard], segments: Segments | None) -> Segments | None:
    """The segments for a list that has each shard once. Equal records in one build make equal shards."""
    numbers = {shard: number for number, shard in enumerate(dict.fromkeys(shards))}
    if len(numbers) == len(shards):
        return segments
    record_map = RecordMap(shards, segments)
    rows = zip(
        record_map.shards.tolist(), record_map.first_rows.tolist(), record_map.counts.tolist(), strict=True
    )
    return [(numbers[shards[number]], first_row, count) for number, first_row, count in rows]


class PartIndex:
    """Finds parts in a call's list. One that is listed several times has the place of the first."""

    def __init__(self, parts: Parts | ListedParts) -> None:
        self.ids, self.stamps = parts.id_column, parts.stamp_column
        self._reuses_parts_with_notes = parts.reuses_parts_with_notes
        self._sorted, self._places, inverse = np.unique(self.ids, return_index=True, return_inverse=True)
        self.first_places: Indices = self._places[inverse]

    def places(self, ids: Array) -> Indices:
        """-1 for a part that is not listed."""
        found = np.minimum(np.searchsorted(self._sorted, ids), len(self._sorted) - 1)
        return np.where(self._sorted[found] == ids, self._places[found], -1)

    def is_current(self, table: PartTable, places: Indices) -> Array:
        """For each stored part, whether it is listed, and with the stamp that it was stored with."""
        is_current = (places >= 0) & (self.stamps[places] == table.stamps)
        if table.notes and not self._reuses_parts_with_notes:
            is_current &= ~np.isin(table.ids, digests_of(table.notes))
        return np.asarray(is_current)


class PartPlaces:
    """For each place in a call's list, the row of the stored parts that has been chosen for it."""

    def __init__(self, index: PartIndex) -> None:
        self._first_places = index.first_places
        self.is_missing = index.first_places == np.arange(len(index.ids))
        self._groups: list[StoredParts] = []
        self._numbers = np.zeros(len(index.ids), np.int64)
        self._rows = np.zeros(len(index.ids), np.int64)

    def fill(self, stored: StoredParts, places: Indices, is_usable: Array) -> None:
        """Take the usable parts that are still missing. `places` has the place of each stored part."""
        rows = np.flatnonzero(is_usable & self.is_missing[places])
        if len(rows):
            filled = places[rows]
            self._numbers[filled], self._rows[filled] = len(self._groups), rows
            self.is_missing[filled] = False
            self._groups.append(stored)

    def chosen(self) -> tuple[list[StoredParts], Indices]:
        """The groups, and each listed part's row in all their tables end to end. None may be missing."""
        starts = starts_of(np.array([len(stored.table) for stored in self._groups]))
        return self._groups, (starts[self._numbers] + self._rows)[self._first_places]
