"""A reference to a dataset: its length, its spec, and any of its records."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from datalayer.base.indices import Indices, checked_indices
from datalayer.errors import UsageError
from datalayer.format.record_map import RecordMap
from datalayer.order.permutation import Order, Span, UniformShuffle
from datalayer.order.windowed import WindowedOrder, WindowedShuffle
from datalayer.records.selection.base import Selection, Shapes
from datalayer.records.selection.user_batch import (
    UserBatchSelection,
    schema_of_sample,
    schema_of_spec,
    static_shapes,
)
from datalayer.records.spec import Schema

if TYPE_CHECKING:
    from datalayer.api.stream import Stream


class DataRef(ABC):
    """A dataset that can be read in any order.

    A storage gives you one. To stream data that you already have without copying it, write a subclass:

        class Squares(datalayer.DataRef):
            spec = datalayer.Field("int64")

            def __len__(self):
                return 10**9

            def take(self, indices):
                return np.asarray(indices) ** 2
    """

    spec: Any = None
    """The record's structure with a Field at each leaf. If a subclass has none, its first record tells."""

    revision: str | None = None
    """A digest of the content, where that is known."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Sequence[int] | Indices) -> Any:
        """The records at these indices, as one NumPy batch in the record's structure."""

    def __getitem__(self, index: int | slice) -> Any:
        """One record, or a batch for a slice."""
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self)), dtype=np.int64))
        if np.ndim(index):
            return self.take(checked_indices(index, len(self)))
        return self._select(checked_indices([index], len(self))).records(slice(0, 1))[0]

    def __getitems__(self, indices: Sequence[int] | Indices) -> list[Any]:
        """A list of records. PyTorch's DataLoader calls this for a batch, where it finds it."""
        checked = checked_indices(indices, len(self))
        return self._select(checked).records(slice(0, len(checked))) if len(checked) else []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.stream())

    def stream(
        self,
        shuffle: bool | WindowedShuffle = False,
        seed: int = 0,
        rank: int | Literal["auto"] | None = None,
        world_size: int | Literal["auto"] | None = None,
        start: int = 0,
        epochs: int | None = 1,
        *,
        even: bool = False,
        skip_shuffle_at_epoch_end: bool = False,
        with_position: bool = False,
    ) -> "Stream":
        """One worker's share of the records, in an order that does not depend on the number of workers.

        for images, labels in ref.stream(shuffle=True, rank=1, world_size=4).batches(64): ...
        """
        from datalayer.api.stream import Stream

        return Stream(
            self,
            shuffle=shuffle,
            seed=seed,
            rank=rank,
            world_size=world_size,
            start=start,
            epochs=epochs,
            even=even,
            skip_shuffle_at_epoch_end=skip_shuffle_at_epoch_end,
            with_position=with_position,
        )

    def subset(self, which: slice | Sequence[int] | Indices) -> "DataRef":
        """The records of a slice, or at some indices. Nothing is copied.

        first_thousand = ref.subset(slice(1000))
        """
        from datalayer.views.subset import subset

        return subset(self, which)

    def split(
        self, shares: Sequence[float], seed: int = 0, *, key: str | int | Sequence[str | int] | None = None
    ) -> list["DataRef"]:
        """Disjoint random sides, by fractions or counts. With fractions, growth moves no record.

        train, held_out = ref.split([0.9, 0.1], seed=1)
        train, held_out = ref.split([0.9, 0.1], seed=1, key="user")  # All of a user's records share a side.
        """
        from datalayer.views.split import split

        return split(self, shares, seed, key)

    def select(self, fields: str | int | Sequence[str | int]) -> "DataRef":
        """The same records with only these keys, in this order. A key on its own gives the bare value.

        labelled = ref.select(["image", "label"])
        """
        from datalayer.views.select import Selected

        return Selected(self, fields)

    # The library reads through the members below. Their underscores keep them clear of a subclass's names.

    _made_of: tuple[Any, ...] = ()
    """For a view, its recipe and its sources."""

    @functools.cached_property
    def _schema(self) -> Schema:
        if self.spec is None:
            return schema_of_sample(self.take(np.zeros(1, np.int64)))
        return schema_of_spec(self.spec)

    @property
    def _common_shapes(self) -> Shapes:
        return static_shapes(self._schema)

    @property
    def _records_per_read(self) -> int:
        """How many records are worth selecting at once. What a subclass's `take` costs is unknown."""
        return 64

    @property
    def _records_at_hand(self) -> int:
        """Likewise, for a reader that copies them out of the selection only as they are wanted."""
        return self._records_per_read

    @property
    def _reads_at_once(self) -> int:
        """How many times larger than usual a read should be, because it is spread over many datasets."""
        return 1

    @property
    def _index_limit(self) -> int:
        """The indices that its orders give, and that `_select` takes, are below this."""
        return len(self)

    @property
    def _layout(self) -> RecordMap:
        raise UsageError(
            f"A windowed shuffle needs the shards of a stored dataset, but a {type(self).__name__} has none. "
            "Use shuffle=True, or store it with submit()."
        )

    def _shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        return UniformShuffle(len(self), seed, reshuffle)

    def _windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        return WindowedOrder(shuffle, self._layout, seed, reshuffle)

    def _warm(self) -> None:  # noqa: B027
        """Bring the shards into the local cache and check them: all, or the first ones if not all fit."""

    def _check_order(self, order: Order, world_size: int) -> None:  # noqa: B027
        """Raise if a stream in this order cannot be served."""

    def _expect(self, order: Order, span: Span, first: int, count: int) -> None:  # noqa: B027
        """A hint that a stream is about to read `count` records of a pass, after the `first` ones."""

    def _select(self, indices: Indices) -> Selection:
        return UserBatchSelection(self._schema, self.take(indices), len(indices), type(self).__name__)
