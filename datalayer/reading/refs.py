"""The base classes of `DataRef`, and `source_of`, which gives the RecordSource behind any reference."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.base.indices import Indices, checked_indices
from datalayer.errors import UsageError
from datalayer.order.base import Order
from datalayer.order.windowed import WindowedShuffle
from datalayer.reading.footprint import Footprint
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.selection.user_batch import UserBatchSelection, schema_of_sample, schema_of_spec
from datalayer.records.spec import Schema


class BaseRef(ABC):
    """The part of `DataRef` that users implement. Code below `api` recognises a reference by this class."""

    spec: Any = None
    """The record's structure with a Field at each leaf. By default it is inferred from the first record."""

    revision: str | None = None
    """A digest of the content, where that is known."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Sequence[int] | Indices) -> Any:
        """The records at these indices, as one NumPy batch in the record's structure."""

    @functools.cached_property
    def _schema(self) -> Schema:
        # Cached here, because a UserSource lasts for only one call or stream.
        if self.spec is None:
            return schema_of_sample(self.take(np.zeros(1, np.int64)))
        return schema_of_spec(self.spec)


class SourceRef(BaseRef):
    """A reference that the library has made for one of its sources."""

    def __init__(self, source: RecordSource) -> None:
        self.source, self.spec, self.revision = source, source.schema.spec, source.revision

    def __len__(self) -> int:
        return len(self.source)

    def take(self, indices: Sequence[int] | Indices) -> Any:
        selection = self.source.select(checked_indices(indices, len(self)))
        return selection.batch(slice(0, selection.count))


class UserSource(RecordSource):
    """Adapts a user's subclass of `DataRef`. Reads are small, because the cost of its `take` is unknown."""

    is_thread_safe = False

    def __init__(self, ref: BaseRef, records_per_read: int = 64) -> None:
        self.ref, self._name, self._records_per_read = ref, type(ref).__name__, records_per_read

    def __len__(self) -> int:
        return len(self.ref)

    @functools.cached_property
    def revision(self) -> str | None:  # type: ignore[override]
        return self.ref.revision

    @functools.cached_property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.ref._schema

    @functools.cached_property
    def common_shapes(self) -> Shapes:  # type: ignore[override]
        return self.schema.static_shapes

    @property
    def footprint(self) -> Footprint:
        return Footprint(self._name, [])

    @property
    def read_size(self) -> ReadSize:
        return ReadSize(self._records_per_read, self._records_per_read)

    def select(self, indices: Indices) -> Selection:
        return UserBatchSelection(self.schema, self.ref.take(indices), len(indices), self._name)

    def windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        raise UsageError(
            f"A windowed shuffle needs the shards of a stored dataset, but a {self._name} has none. "
            "Use shuffle=True, or store it with submit()."
        )


def source_of(ref: BaseRef) -> RecordSource:
    return ref.source if isinstance(ref, SourceRef) else UserSource(ref)
