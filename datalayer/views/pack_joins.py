"""Reads a mix or a concatenation of packs so that each row is written once, straight into its batch."""

from collections.abc import Iterable, Sequence

from datalayer.base.indices import Indices
from datalayer.reading.footprint import MAX_PINNED_SHARE
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.records.selection.packed import PackedSelection
from datalayer.views.base import View
from datalayer.views.subset import Subset

# While shards are still being fetched, a lazy read is held whole.
_MAX_LAZY_SCALE = 16


def can_join_packs(joined: View, sources: Sequence[RecordSource]) -> bool:
    """Whether these sources of the view are packs with its fields, and their shards can be held together."""
    are_packs = all(_is_a_pack(source) and source.schema == joined.schema for source in sources)
    return bool(sources) and are_packs and joined.footprint.fits_cache(MAX_PINNED_SHARE)


def lazy_read_size(sources: Sequence[RecordSource], records: int, scale: int) -> ReadSize:
    lazy_records = min(_MAX_LAZY_SCALE * records, *(source.read_size.lazy_records for source in sources))
    return ReadSize(records, max(records, lazy_records), scale, is_lazy=True)


def joined_packs(reads: Iterable[tuple[RecordSource, Indices, Indices]]) -> PackedSelection:
    """A read is a source, the places of its rows among all, and their indices in it."""
    groups, all_places = [], []
    for source, places, within in reads:
        selection = source.select(within)
        assert isinstance(selection, PackedSelection)
        groups.append(selection)
        all_places.append(places)
    return PackedSelection.joined(groups, all_places)


def _is_a_pack(source: RecordSource) -> bool:
    if isinstance(source, Subset):
        return _is_a_pack(source.source)
    return isinstance(source, View) and source.recipe[0] == "pack"
