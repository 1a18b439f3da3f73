"""What `concat` and `mix` share: a read is gathered from several sources."""

import contextlib
import functools
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.threads import map_in_parallel
from datalayer.errors import CacheLimitError
from datalayer.order.arithmetic import find_ranges, grouped, starts_of
from datalayer.order.members import Share
from datalayer.order.mix_order import Draws, MixOrder
from datalayer.reading.copied import CopiedSelection
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import ShardRef
from datalayer.reading.joint import JointDataset, Starts
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.reading.stored import StoredSource
from datalayer.records.casting import cast_selection
from datalayer.records.selection.base import Selection
from datalayer.records.selection.chunked import ChunkSelection, chunk_of
from datalayer.records.selection.lazy import interleaved
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.views.base import View, in_stored, stored_datasets_of
from datalayer.views.pack_joins import can_join_packs, joined_packs, lazy_read_size
from datalayer.views.subset import Subset

_SOURCES_PER_READ = 64
_MAX_READ_SCALE = 16
_SOURCES_AT_ONCE = 32

_Read = tuple[RecordSource, Indices, Indices]


class Joined(View):
    """An epoch has `counts` records from each source.

    In a shuffled mix, each epoch picks other records to come once more than the rest, and range(len(self))
    can describe only one such choice. So `select` also takes indices from len(self) on, which stand for all
    the indices of the sources, end to end.
    """

    def __init__(
        self, sources: Sequence[RecordSource], counts: Sequence[int], shaped: ShapedSchema, *recipe: str
    ) -> None:
        super().__init__(sources, sum(counts), shaped, *recipe)
        self.used = [source for source, count in zip(sources, counts, strict=True) if count]
        self.counts = [count for count in counts if count]
        self._source_starts = len(self) + starts_of([source.index_limit for source in self.used])
        self._shards_seen = 0

    @abstractmethod
    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """For indices in range(len(self)): the source among `used`, and the index there."""

    @property
    def index_limit(self) -> int:
        return int(self._source_starts[-1])

    def select(self, indices: Indices) -> Selection:
        if self._joint and self._first_absent() is None:
            with contextlib.suppress(CacheLimitError):  # Each source can still read by ranges.
                return self._joint.select(self.in_stored(indices, self._joint.starts))
        reads = list(self.by_source(indices))
        if len(reads) == 1 and reads[0][0].shaped_schema == self.shaped_schema:
            return reads[0][0].select(reads[0][2])
        if reads and self._joins_packs and self._first_absent() is None:
            with contextlib.suppress(CacheLimitError):
                return joined_packs(reads)
        if reads and self._expects_ranges():
            return self._select_by_ranges(reads)
        # One source at a time, so that none waits for cache room that another has pinned.
        copied = CopiedSelection(self.schema, self.common_shapes, len(indices))
        for source, places, within in reads:
            copied.copy_from(source.select(within), places)
        return copied

    def stored_datasets(self) -> list[StoredDataset]:
        each = list(map(stored_datasets_of, self.used))
        return list(dict.fromkeys(itertools.chain(*each))) if all(each) else []

    def in_stored(self, indices: Indices, starts: Starts) -> Indices:
        (sources, within), (used, sides) = self._find(indices), self._joined_sides
        if sides is not None:
            within = sides[self._source_starts[sources] - len(self) + within]
        shifts = [starts[each.dataset] if isinstance(each, StoredSource) else -1 for each in used]
        found: Indices = within + np.take(shifts, sources)
        for number, places in grouped(sources) if -1 in shifts else ():
            found[places] = in_stored(used[number], within[places], starts)
        return found

    @functools.cached_property
    def _joined_sides(self) -> tuple[list[RecordSource], Share | None]:
        """If the sources are one side of equal splits: what was split, and all their members end to end."""
        subsets = [source for source in self.used if isinstance(source, Subset)]
        shares = [subset.members for subset in subsets if isinstance(subset.members, Share)]
        sides = Share.joined(shares) if len(shares) == len(self.used) else None
        return self.used if sides is None else [subset.source for subset in subsets], sides

    @functools.cached_property
    def _joint(self) -> JointDataset | None:
        joint = JointDataset(datasets := self.stored_datasets(), self.shaped_schema)
        return joint if datasets and joint.can_read(self.footprint) else None

    @functools.cached_property
    def _joins_packs(self) -> bool:
        return can_join_packs(self, self.used)

    def _expects_ranges(self) -> bool:
        """Whether a shard has never been cached or in memory, and no stream is about to fetch it whole."""
        absent = self._first_absent()
        return absent is not None and not absent.dataset.reader.whole_shards.expected

    def _first_absent(self) -> ShardRef | None:
        """A shard that has never been cached or in memory."""
        shards = self.footprint.shards
        for place in range(self._shards_seen, len(shards)):
            dataset, number = shards[place]
            if dataset.manifest.shards[number].header and not dataset.reader.whole_shards.is_ready(number):
                return shards[place]
            self._shards_seen = place + 1
        return None

    def _select_by_ranges(self, reads: Sequence[_Read]) -> Selection:
        """The sources wait for the network together, and a field that is not used is not fetched."""
        shaped = self.shaped_schema

        def select(read: _Read) -> tuple[Selection, Indices]:
            source, places, within = read
            selection = cast_selection(source.select(within), shaped)
            if not _has_ranges(source):
                return ChunkSelection(chunk_of(selection)), places
            selection.unpin()
            return selection, places

        groups = [select(read) for read in reads if not _has_ranges(read[0])]
        groups += map_in_parallel(select, [read for read in reads if _has_ranges(read[0])], _SOURCES_AT_ONCE)
        return interleaved(shaped, groups, _SOURCES_AT_ONCE)

    def by_source(self, indices: Indices) -> Iterator[_Read]:
        """Each source that has some of the records, their places in `indices`, and their indices in it."""
        sources, within = self._find(indices)
        return ((self.used[number], places, within[places]) for number, places in grouped(sources))

    def _find(self, indices: Indices) -> tuple[Indices, Indices]:
        """As `locate`, for any index that `select` takes."""
        sources, within = find_ranges(self._source_starts, indices)
        if (is_own := sources < 0).any():
            sources[is_own], within[is_own] = self.locate(indices[is_own])
        return sources, within

    def describe(self, index: int) -> str:
        if index < len(self):
            return super().describe(index)
        ((source, _, within),) = self.by_source(np.array([index]))
        number = self.sources.index(source)
        return f"{source.describe(int(within[0]))} of dataset {number} in the {self.recipe[0]}"

    def mixed_order(self, draws: Sequence[Draws], seed: int, reshuffle: bool) -> MixOrder:
        return MixOrder(draws, self._source_starts[:-1], seed, reshuffle)

    def uniform_draws(self, seed: int) -> list[Draws]:
        orders = (source.shuffled_order(self.seed_of(n, seed), True) for n, source in enumerate(self.used))
        return [
            Draws(count, len(source), order if order.is_mix else None)
            for source, count, order in zip(self.used, self.counts, orders, strict=True)
        ]

    def seed_of(self, source: int, seed: int) -> int:
        return seed * len(self.used) + source

    @functools.cached_property
    def read_size(self) -> ReadSize:
        # Each source costs a fixed time in each read, so with many of them, a read must be larger.
        scale = min(1 + len(self.used) // _SOURCES_PER_READ, _MAX_READ_SCALE)
        sizes = (source.read_size for source in self.sources)
        records = scale * min(size.records // size.scale for size in sizes)
        if self._joins_packs:
            return lazy_read_size(self.used, records, scale)
        return ReadSize(records, records, scale)


def _has_ranges(source: RecordSource) -> bool:
    return source.is_thread_safe and bool(source.footprint.shards) and not source.footprint.version_1.shards
