"""One worker's way through a dataset: records, NumPy batches, or a tf.data.Dataset."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from datalayer.arguments import whole_number
from datalayer.cuts import Cuts
from datalayer.errors import MissingDependencyError, UsageError
from datalayer.order import MAX_POSITION, Order, Span, StoredOrder, UniformShuffle
from datalayer.reading.selection import Selection
from datalayer.ref import DataRef
from datalayer.windowed import WindowedOrder, WindowedShuffle

_RECORDS_AT_ONCE = 1024


class Stream:
    """Made by `DataRef.stream`. Each pass over a finite stream goes on to the next epochs.

    stream = ref.stream(shuffle=True)
    for epoch in range(3):
        for batch in stream.batches(256): ...  # Another order each time.
    """

    def __init__(
        self,
        ref: DataRef,
        *,
        shuffle: bool | WindowedShuffle = False,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        epochs: int | None = 1,
        even: bool = False,
        skip_shuffle_at_epoch_end: bool = False,
    ) -> None:
        self.ref = ref
        self._length = len(ref)
        if not self._length:
            raise UsageError(f"{type(ref).__name__} has no records, but a stream needs at least one.")
        if not isinstance(shuffle, bool | np.bool_ | WindowedShuffle):
            raise UsageError(
                f"shuffle is {shuffle!r}, but must be True, False or a datalayer.WindowedShuffle."
            )
        self.shuffle = shuffle
        self.seed = whole_number("seed", seed)
        self.world_size = whole_number("world_size", world_size, 1, 2**31)
        self.rank = whole_number("rank", rank, 0, self.world_size - 1)
        self.start = whole_number("start", start, 0, MAX_POSITION // 2)
        self._most_epochs = max(1, MAX_POSITION // 4 // self._length)
        self.epochs = None if epochs is None else whole_number("epochs", epochs, 1, self._most_epochs)
        self.even = even
        self.order: Order = StoredOrder(self._length)
        if isinstance(shuffle, WindowedShuffle):
            self.order = WindowedOrder(shuffle, ref._layout, self.seed, not skip_shuffle_at_epoch_end)
        elif shuffle:
            self.order = UniformShuffle(self._length, self.seed, reshuffle=not skip_shuffle_at_epoch_end)
        ref._check_order(self.order, self.world_size)
        self._passes = 0
        self._fixed_start: int | None = None

    def __len__(self) -> int:
        """How many records the next pass gives."""
        if self.epochs is None:
            raise UsageError("A stream with epochs=None is endless, so it has no length.")
        return self.span(self._passes).count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        for selection in self._selections(Cuts(1, min(self.ref._records_a_read, _RECORDS_AT_ONCE))):
            records = selection.records(slice(0, selection.count))
            selection.rest()
            yield from records

    def batches(self, batch_size: int, drop_remainder: bool = False) -> Iterator[Any]:
        """One pass as NumPy batches in the record's structure. They run on across the ends of epochs."""
        return self._batches(whole_number("batch_size", batch_size, 1), drop_remainder)

    def to_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of records. Call its `batch` first and `map` after it, where you can."""
        if importlib.util.find_spec("tensorflow") is None:
            raise MissingDependencyError("to_tf_dataset()", "tensorflow", "tensorflow")
        from datalayer.adapters.tensorflow.dataset import as_dataset

        return as_dataset(self)

    def set_epoch(self, epoch: int) -> None:
        """Make every pass from now on begin with this epoch. The epoch that `start` is in begins there."""
        epoch = whole_number("epoch", epoch, 0, self._most_epochs)
        self._fixed_start = self.start if epoch == self.start // self._length else epoch * self._length

    def span(self, earlier_passes: int) -> Span:
        """The positions of a pass that has so many before it."""
        if self._fixed_start is not None:
            return self._span_from(self._fixed_start)
        if self.epochs is None or not earlier_passes:
            return self._span_from(self.start)
        return self._span_from((self.start // self._length + earlier_passes * self.epochs) * self._length)

    def begin_pass(self) -> Span:
        """Count a pass, at its first read, and give its positions."""
        self._passes += 1
        return self.span(self._passes - 1)

    def steady_length(self) -> int | None:
        """The length of a finite pass, if all passes have the same."""
        first, whole = self._span_from(self.start).count, self._span_from(0).count
        return first if self.epochs is not None and first == whole else None

    def select(self, span: Span, first: int, limit: int) -> Selection:
        """Up to `limit` of this rank's records in a pass, after the `first` ones."""
        self.ref._expect(self.order, span, first, limit)
        return self.ref._select(self.order.indices(span.positions(first, limit)))

    def _span_from(self, start: int) -> Span:
        if self.epochs is None:
            return Span(start, None, self.rank, self.world_size)
        stop = (start // self._length + self.epochs) * self._length
        if self.even:
            stop -= (stop - start) % self.world_size
        return Span(start, stop, self.rank, self.world_size)

    def _batches(self, batch_size: int, drop_remainder: bool) -> Iterator[Any]:
        for selection in self._selections(Cuts(batch_size, self.ref._records_at_hand, drop_remainder)):
            for low in range(0, selection.count, batch_size):
                selection.resume()
                batch = selection.batch(slice(low, min(low + batch_size, selection.count)))
                selection.rest()
                yield batch

    def _selections(self, cuts: Cuts) -> Iterator[Selection]:
        span = self.begin_pass()
        for number in range(cuts.count(span.count)):
            yield self.select(span, *cuts.at(span.count, number))
