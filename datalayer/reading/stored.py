"""The DataRef of a stored revision."""

import math
from collections.abc import Sequence
from typing import Any

from datalayer.api.ref import DataRef
from datalayer.base.indices import Indices, checked_indices
from datalayer.base.progress import warn
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.format.record_map import RecordMap
from datalayer.order.permutation import Order, Span, UniformShuffle
from datalayer.order.windowed import WindowedOrder
from datalayer.reading.mapped_shards import MAX_MAPPED_SHARDS
from datalayer.reading.reader import Reader
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.selection.copied import groups
from datalayer.shards.base import ShardProvider
from datalayer.shards.cached import CachedShards

_READ_BYTES = 8 * 2**20
_AT_HAND_BYTES = 64 * 2**20
_READ_RECORDS = 16384


class StoredRef(DataRef):
    """Stays on the revision that it opened. Shards are checked and mapped when they are first read."""

    def __init__(self, manifest: Manifest, provider: ShardProvider) -> None:
        self.manifest = manifest
        self.spec = manifest.record.spec
        self.revision = manifest.revision
        self._schema = manifest.record
        self._provider = provider
        self._made_reader: Reader | None = None

    def __len__(self) -> int:
        return self.manifest.records

    def __repr__(self) -> str:
        found = self.manifest
        return (
            f"<DataRef {found.name!r} {found.version!r} {found.split!r}: {len(self):,} records, "
            f"revision {found.revision[:12]}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRef, (self.manifest, self._provider)

    def take(self, indices: Sequence[int] | Indices) -> Any:
        selection = self._select(checked_indices(indices, len(self)))
        return selection.batch(slice(0, selection.count))

    def _warm(self) -> None:
        self._warm_shards(range(len(self.manifest.shards)))

    def _warm_shards(self, shards: Sequence[int]) -> None:
        room = self._provider.cache.limit_bytes if isinstance(self._provider, CachedShards) else math.inf
        sizes = ((number, self.manifest.shards[number].size_bytes) for number in shards)
        fitting = groups(sizes, room, len(shards))[0]
        for low in range(0, len(fitting), MAX_MAPPED_SHARDS):
            self._reader.mapped_shards.hold(fitting[low : low + MAX_MAPPED_SHARDS])
        self._reader.mapped_shards.release(only_idle=False)
        if len(fitting) < len(shards):
            warn(
                f"The local cache holds only {len(fitting):,} of the {len(shards):,} shards of "
                f"{DatasetKey.of_manifest(self.manifest)}. The rest will be downloaded as they are read."
            )

    @property
    def _common_shapes(self) -> Shapes:
        return self.manifest.common_shapes

    @property
    def _records_per_read(self) -> int:
        most = MAX_MAPPED_SHARDS // 4 if len(self.manifest.shards) > MAX_MAPPED_SHARDS else _READ_RECORDS
        read_bytes = _READ_BYTES
        if isinstance(self._provider, CachedShards):  # A read should move a window on by only a little.
            read_bytes = min(read_bytes, self._provider.cache.limit_bytes // 16)
        return max(1, min(most, read_bytes * len(self) // self.manifest.plain_bytes))

    @property
    def _records_at_hand(self) -> int:
        if isinstance(self._provider, CachedShards) or len(self.manifest.shards) > MAX_MAPPED_SHARDS:
            return self._records_per_read
        return max(1, min(_READ_RECORDS, _AT_HAND_BYTES * len(self) // self.manifest.plain_bytes))

    @property
    def _layout(self) -> RecordMap:
        return self._reader.layout

    def _check_order(self, order: Order, world_size: int) -> None:
        needed_bytes = order.bytes_needed(world_size) if isinstance(order, WindowedOrder) else 0
        if isinstance(order, UniformShuffle):
            needed_bytes = sum({shard.digest: shard.size_bytes for shard in self.manifest.shards}.values())
        self._require_room(
            needed_bytes, str(DatasetKey.of_manifest(self.manifest)), isinstance(order, UniformShuffle)
        )

    def _require_room(self, needed_bytes: int, what: str, is_uniform: bool) -> None:
        self._require_room_for_a_shard()
        if not isinstance(self._provider, CachedShards):
            return
        if is_uniform:
            remedy = "use a datalayer.WindowedShuffle (data_layer.shuffle_window in an experiment file)"
            self._provider.require_room(needed_bytes, f"A full shuffle of {what}", remedy)
        else:
            self._provider.require_room(needed_bytes, f"The shuffle of {what}", "use a smaller window")

    def _expect_shards(self, now: list[int], following: list[int], needed_bytes: int, goes_on: bool) -> None:
        """As `_expect`, from a view. Its shuffle needs so many bytes, of all its datasets together."""
        if self._reader.read_ahead:
            self._reader.read_ahead.follow(now, following, needed_bytes, goes_on)

    def _expect(self, order: Order, span: Span, first: int, count: int) -> None:
        if self._reader.read_ahead:
            self._reader.read_ahead.advance(order, span, first, count)

    def _select(self, indices: Indices) -> Selection:
        return self._reader.select(indices)

    @property
    def _reader(self) -> Reader:
        # Not a cached_property, whose lock a forked child may inherit in a held state.
        if self._made_reader is None:
            self._require_room_for_a_shard()
            self._made_reader = Reader(self.manifest, self._provider)
        return self._made_reader

    def _require_room_for_a_shard(self) -> None:
        if isinstance(self._provider, CachedShards):
            largest = max(shard.size_bytes for shard in self.manifest.shards)
            what = f"A shard of {DatasetKey.of_manifest(self.manifest)}"
            self._provider.require_room(largest, what, "build it with a smaller shard_size")
