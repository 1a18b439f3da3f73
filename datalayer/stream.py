"""One worker's way through a dataset: records, NumPy batches, or a framework's dataset."""

import copy
import functools
import importlib.util
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from datalayer.arguments import whole_number
from datalayer.cuts import Cuts
from datalayer.errors import MissingDependencyError, UsageError
from datalayer.format.spec import Field, Node, Schema
from datalayer.order import MAX_POSITION, Indices, Order, Span, StoredOrder
from datalayer.passes import Passes, PassPlan, SharedPasses
from datalayer.ranks import rank_and_size
from datalayer.reading.fields import JoinedFields
from datalayer.reading.selection import Selection, Shapes
from datalayer.reading.taken import TakenSelection
from datalayer.ref import DataRef
from datalayer.windowed import WindowedShuffle

_RECORDS_AT_ONCE = 1024
_POSITION = Schema(Node(), (Field("int64"),))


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
        rank: int | Literal["auto"] = 0,
        world_size: int | Literal["auto"] = 1,
        start: int = 0,
        epochs: int | None = 1,
        even: bool = False,
        skip_shuffle_at_epoch_end: bool = False,
        with_position: bool = False,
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
        if any(isinstance(value, str) and value == "auto" for value in (rank, world_size)):
            if rank not in ("auto", 0) or world_size not in ("auto", 1):
                raise UsageError('"auto" sets both rank and world_size. Give either that, or two numbers.')
            rank, world_size = rank_and_size()
        self.world_size = whole_number("world_size", world_size, 1, 2**31)
        self.rank = whole_number("rank", rank, 0, self.world_size - 1)
        self.start = whole_number("start", start, 0, MAX_POSITION // 2)
        self._most_epochs = max(1, MAX_POSITION // 4 // self._length)
        self.epochs = None if epochs is None else whole_number("epochs", epochs, 1, self._most_epochs)
        self.even, self.with_position = even, with_position
        self.order: Order = StoredOrder(self._length)
        if isinstance(shuffle, WindowedShuffle):
            self.order = ref._windowed_order(shuffle, self.seed, not skip_shuffle_at_epoch_end)
        elif shuffle:
            self.order = ref._shuffled_order(self.seed, not skip_shuffle_at_epoch_end)
        ref._check_order(self.order, self.world_size)
        self._passes: Passes | SharedPasses = Passes()

    def __len__(self) -> int:
        """How many records the next pass gives."""
        if self.epochs is None:
            raise UsageError("A stream with epochs=None is endless, so it has no length.")
        return self.next_span().count

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> "Stream":
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _passes=copy.deepcopy(self._passes))
        return copied

    def __iter__(self) -> Iterator[Any]:
        for selection in self._selections(Cuts(1, self._records_at_once)):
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

    def to_torch(self, batch_size: int | None = None, drop_remainder: bool = False) -> Any:
        """A PyTorch `IterableDataset` of records, or with `batch_size` of whole batches, which is faster.

        loader = DataLoader(stream.to_torch(batch_size=256), batch_size=None, num_workers=2)
        """
        if importlib.util.find_spec("torch") is None:
            raise MissingDependencyError("to_torch()", "torch", "torch")
        from datalayer.adapters.torch import TorchDataset

        if isinstance(self._passes, Passes):
            self._passes = SharedPasses(self._passes)
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        return TorchDataset(self, size, drop_remainder)

    def set_epoch(self, epoch: int) -> None:
        """Make every pass from now on begin with this epoch. The epoch that `start` is in begins there."""
        epoch = whole_number("epoch", epoch, 0, self._most_epochs)
        with self._passes.changing() as passes:
            passes.fixed_start = self.start if epoch == self.start // self._length else epoch * self._length

    def next_span(self) -> Span:
        """The positions of the next pass."""
        with self._passes.changing() as passes:
            return self._plan.next(passes)

    def begin_pass(self) -> Span:
        """Count a pass, at its first read, and give its positions."""
        with self._passes.changing() as passes:
            return self._plan.begin(passes)

    def select(self, span: Span, first: int, limit: int) -> Selection:
        """Up to `limit` of this rank's records in a pass, after the `first` ones."""
        return self._select_at(span, span.steps(first, limit))

    @functools.cached_property
    def _schema(self) -> Schema:
        record = self.ref._schema
        if not self.with_position:
            return record
        return Schema(Node("tuple", (0, 1), (_POSITION.tree, record.tree)), _POSITION.fields + record.fields)

    @property
    def _common_shapes(self) -> Shapes:
        return [()] * bool(self.with_position) + list(self.ref._common_shapes)

    @property
    def _records_at_once(self) -> int:
        """How many are worth turning into Python objects in one go."""
        return min(self.ref._records_a_read, _RECORDS_AT_ONCE * self.ref._reads_at_once)

    def _select_at(self, span: Span, steps: Indices) -> Selection:
        """The records that this rank reads after so many others. `steps` ascend."""
        self.ref._expect(self.order, span, int(steps[0]), int(steps[-1] - steps[0]) + 1)
        positions = span.at(steps)
        records = self.ref._select(self.order.indices(positions))
        if not self.with_position:
            return records
        position = TakenSelection(_POSITION, positions, len(positions), "Stream")
        fields = [(records, number) for number in range(len(records.common_shapes))]
        return JoinedFields(self._schema, [(position, 0), *fields])

    @property
    def _plan(self) -> PassPlan:
        return PassPlan(self._length, self.start, self.epochs, self.rank, self.world_size, self.even)

    def _first_span(self) -> Span:
        with self._passes.changing() as passes:
            return self._plan.next(Passes(0, passes.fixed_start))

    def _resume_at(self, position: int) -> None:
        with self._passes.changing() as passes:
            self._plan.resume_at(passes, position)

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
