"""Gathers what the parts of a revision have read, from the revisions and receipts that they came from."""

from collections.abc import Sequence

import numpy as np

from datalayer.base.indices import Indices
from datalayer.building.part_places import StoredParts
from datalayer.format.manifest import SourceTable
from datalayer.format.part_table import texts_of
from datalayer.order.arithmetic import starts_of
from datalayer.revisions.call import Call
from datalayer.revisions.listed_parts import ListedParts
from datalayer.revisions.watching.recorder import recording
from datalayer.revisions.watching.sources import SHARED, Sources, merged


def sources_of(call: Call, groups: Sequence[StoredParts], rows: Indices) -> Sources:
    """`rows` are those of the revision's parts, in the groups' tables end to end."""
    if isinstance(call.parts, ListedParts):
        return Sources()
    starts = starts_of([len(stored.table) for stored in groups])
    is_used = np.zeros(starts[-1], bool)
    is_used[rows] = True
    owners: dict[SourceTable, set[str]] = {}
    watch, several, version1_parts = call.watch, list[Sources](), list[str]()
    for stored, is_own in zip(groups, np.split(is_used, starts[1:-1]), strict=True):
        ids = texts_of(stored.table.ids[is_own])
        if stored.fingerprint is None or stored.fingerprint.version == 1:
            version1_parts += ids
        for table in stored.fingerprint.sources if stored.fingerprint else ():
            owners.setdefault(table, {SHARED}).update(ids)
    if version1_parts:
        # Nothing noted what these read. Their sizes and times still match, so they count as they are now.
        inventory = watch.inventory
        with recording() as nothing:
            pass
        several += inventory.sources(nothing, b"", version1_parts)
    for table, parts in owners.items():
        found = watch.load([table])
        several.append(found.owned_by(parts) if found is not None else Sources(unsettled=[("", SHARED)]))
    return watch.at_the_end(merged(several))
