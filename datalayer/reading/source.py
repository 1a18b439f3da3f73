"""`RecordSource`, the interface through which the library reads stored data, views and users' datasets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.order.base import Order
from datalayer.order.permutation import UniformShuffle
from datalayer.order.windowed import WindowedOrder, WindowedShuffle, default_shuffle
from datalayer.reading.footprint import Footprint
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema


class ReadSize(NamedTuple):
    """How many records are worth selecting at once."""

    records: int
    lazy_records: int
    """For a reader that copies them out of the selection a batch at a time."""
    scale: int = 1
    """How many times larger than usual these are, because a read is spread over many datasets."""
    is_lazy: bool = False
    """Whether batches are quickest made as they are asked for, from reads of `lazy_records`."""


class RecordSource(ABC):
    """Records that can be read by index. A mix, or a view of one, also overrides the `..._order` methods."""

    schema: Schema
    common_shapes: Shapes
    """For each numeric field, the shape that all its values have, if there is one."""
    revision: str | None
    is_thread_safe = True
    """False if reading runs a user's code, which may share a file's position or a connection."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select(self, indices: Indices) -> Selection:
        """The records at these indices, which the caller has checked."""

    @property
    @abstractmethod
    def footprint(self) -> Footprint:
        """The stored shards that hold the records."""

    @property
    @abstractmethod
    def read_size(self) -> ReadSize: ...

    @property
    def shaped_schema(self) -> ShapedSchema:
        return ShapedSchema(self.schema, tuple(self.common_shapes))

    @property
    def index_limit(self) -> int:
        """The indices that its orders give, and that `select` takes, are below this."""
        return len(self)

    def share_read(self, paths: Sequence[str] | None = None) -> float:
        """About how much of its shards' bytes an epoch needs, for these fields or for all."""
        return 1.0

    def describe(self, index: int) -> str:
        """What a message calls the record that `select` gives for this index."""
        return f"record {index:,}"

    def shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        return UniformShuffle(len(self), seed, reshuffle)

    def windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        if self.footprint.record_map is None:
            raise UsageError(
                "A windowed shuffle needs records that follow the order of stored shards, but "
                f"{self.footprint.name} has others. Sort a subset's indices, mix last, or use shuffle=True."
            )
        if shuffle == WindowedShuffle() and not self.footprint.is_version_1:
            shuffle = default_shuffle(self.footprint.record_map.sizes)
        return WindowedOrder(shuffle, self.footprint.record_map, seed, reshuffle)
