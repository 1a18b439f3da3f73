"""Which parts of earlier revisions and of receipts today's code would build just as they are stored."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.building.part_places import PartIndex, StoredParts
from datalayer.building.part_schemas import differ_only_in_sizes
from datalayer.building.receipts import Receipt
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Manifest
from datalayer.format.part_table import PartTable, digests_of, read_split_keys, split_keys_of, texts_of
from datalayer.records.values import Array
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.watching.comparison import Change
from datalayer.revisions.watching.sources import SHARED

# A call looks at the newest revisions whatever their size, and at older ones up to this many parts in all.
_MAX_OLDER_PARTS = 100_000


class ReusableParts(NamedTuple):
    """Stored parts, the place of each in the call's list, and whether it can serve there."""

    stored: StoredParts
    places: Indices
    is_usable: Array


class EarlierParts:
    """The parts in a dataset's revisions."""

    def __init__(self, catalog: Catalog, call: Call, index: PartIndex, newest_first: list[Manifest]) -> None:
        self._catalog, self._call, self._index = catalog, call, index
        self._revisions = [found for found in newest_first if found.part_count]
        self._fitting = call.with_inputs(self._revisions)
        self._tables: dict[int, tuple[PartTable, Indices] | None] = {}
        self.drifted: Manifest | None = None
        """The newest revision that has some of the parts, but from other code or values."""

    def reusables(self) -> Iterator[ReusableParts]:
        call, wanted = self._call, np.ones(len(self._index.ids), bool)
        is_first, bare = True, None
        for found in () if call.must_run else self._fitting:
            if not (is_first or self._is_recent(found)) or not (loaded := self._load(found)):
                continue
            table, places = loaded
            is_usable = self._index.is_current(table, places) & wanted[places]
            if not is_usable.any():
                continue
            if call.drift(found.fingerprint):
                self.drifted = self.drifted or found
                continue
            stored = StoredParts.of_manifest(found, table)
            # A manifest has one schema for all the shards whose headers have none.
            if bare and stored.bare_schema and not differ_only_in_sizes(bare, stored.bare_schema):
                continue
            bare = bare or stored.bare_schema
            is_usable &= ~_is_changed(table, call.source_differences(found.fingerprint).changes)
            wanted[places[is_usable]], is_first = False, False
            yield ReusableParts(stored, places, is_usable)

    def split_keys(self, digests: Array) -> Array:
        """A part that is built again keeps the key of its splits, so that its records keep their sides."""
        keys = split_keys_of(digests)
        for found in reversed(self._revisions):
            is_read = self._is_recent(found) or id(found) in self._tables
            if is_read and (loaded := self._load(found)):
                table, places = loaded
                try:
                    old, records = read_split_keys(found, self._catalog.store.read)
                except DamagedDataError:
                    continue
                # Parts that have always been empty all have one key.
                has_key = (places >= 0) & ((records > 0) | (old != split_keys_of(table.digests)))
                keys[places[has_key]] = old[has_key]
        return keys[self._index.first_places]

    def _is_recent(self, found: Manifest) -> bool:
        if self._fitting and found is self._fitting[0]:
            return True
        place = next(place for place, each in enumerate(self._revisions) if each is found)
        return sum(each.part_count or 0 for each in self._revisions[1 : place + 1]) <= _MAX_OLDER_PARTS

    def _load(self, found: Manifest) -> tuple[PartTable, Indices] | None:
        if id(found) not in self._tables:
            try:
                table = self._with_todays_ids(found, self._catalog.parts_of(found))
                self._tables[id(found)] = table, self._index.places(table.ids)
            except DamagedDataError:
                self._tables[id(found)] = None
        return self._tables[id(found)]

    def _with_todays_ids(self, found: Manifest, table: PartTable) -> PartTable:
        if found.fingerprint_version > 1 or not self._call.version1:
            return table
        today = dict(zip(self._call.version1.part_ids, texts_of(self._index.ids), strict=True))
        return dataclasses.replace(table, ids=digests_of(today.get(old, old) for old in texts_of(table.ids)))


def reusable_parts_of(receipt: Receipt, call: Call, index: PartIndex, is_own: bool) -> ReusableParts:
    """What this process has just built serves it, even if the files have changed again."""
    header, places = receipt.header, index.places(receipt.parts.ids)
    is_usable = places >= 0 if is_own else index.is_current(receipt.parts, places)
    if not is_own and is_usable.any():
        if call.has_inputs(header.inputs) and not call.code_changes(header.fingerprint):
            is_usable &= ~_is_changed(receipt.parts, call.watch.changes_since(header.fingerprint.sources))
        else:
            is_usable[:] = False
    return ReusableParts(StoredParts.of_receipt(receipt), places, is_usable)


def _is_changed(table: PartTable, changes: list[Change]) -> Array:
    owners = {change.owner for change in changes}
    if not owners or SHARED in owners:
        return np.full(len(table), bool(owners))
    return np.isin(table.ids, digests_of(owners))
