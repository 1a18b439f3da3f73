"""One worker's way through a dataset: records, NumPy batches, or a framework's dataset."""

import copy
import functools
import importlib.util
import itertools
import os
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from datalayer.arguments import whole_number
from datalayer.callers import calling_frame
from datalayer.cuts import Cuts
from datalayer.errors import MissingDependencyError, UsageError
from datalayer.format.spec import Field, Node, Schema
from datalayer.order import MAX_POSITION, Indices, Order, Span, StoredOrder
from datalayer.passes import Passes, PassPlan, SharedPasses
from datalayer.ranks import Ranks, loader_worker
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
        rank: int | Literal["auto"] | None = None,
        world_size: int | Literal["auto"] | None = None,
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
        self._ranks = Ranks(rank, world_size)
        self.start = whole_number("start", start, 0, MAX_POSITION // 2)
        self._most_epochs = max(1, MAX_POSITION // 4 // self._length)
        self.epochs = None if epochs is None else whole_number("epochs", epochs, 1, self._most_epochs)
        self.even, self.with_position = even, with_position
        self.order: Order = StoredOrder(self._length)
        if isinstance(shuffle, WindowedShuffle):
            self.order = ref._windowed_order(shuffle, self.seed, not skip_shuffle_at_epoch_end)
        elif shuffle:
            self.order = ref._shuffled_order(self.seed, not skip_shuffle_at_epoch_end)
        self._keeps_its_order = not shuffle or skip_shuffle_at_epoch_end
        self._checked_size = self._ranks.size_for_now()
        ref._check_order(self.order, self._checked_size)
        self._passes: Passes | SharedPasses = Passes()
        self._made_in = os.getpid()

    @property
    def rank(self) -> int:
        return self._ranks.get()[0]

    @property
    def world_size(self) -> int:
        return self._ranks.get()[1]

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

    def to_torch_loader(self, batch_size: int, **options: Any) -> Any:
        """A PyTorch `DataLoader` of tensors that can save and load its place. It takes DataLoader's options.

        loader = ref.stream(shuffle=True, rank="auto").to_torch_loader(64, num_workers=2)
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, path)
        """
        if importlib.util.find_spec("torch") is None:
            raise MissingDependencyError("to_torch_loader()", "torch", "torch")
        from datalayer.adapters.torch_loader import make_loader

        return make_loader(self, whole_number("batch_size", batch_size, 1), options)

    def to_torch(self, batch_size: int | None = None, drop_remainder: bool = False) -> Any:
        """A PyTorch `IterableDataset` of records or whole batches, to wrap in a dataset of your own.

        loader = DataLoader(Augmented(stream.to_torch(batch_size=256)), batch_size=None, num_workers=2)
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
    def _reshuffles(self) -> bool:
        """Whether the stream itself moves on to another order with each pass."""
        return not self._keeps_its_order and self.epochs is not None

    @property
    def _passes_differ(self) -> bool:
        """Whether the next two passes would give different records, side by side."""
        with self._passes.changing() as passes:
            is_fixed = passes.fixed_start is not None or self.epochs is None
        return not is_fixed and (self._reshuffles or self.start % self._length > 0)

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
        rank, size = self._ranks.get()
        if size != self._checked_size:
            self.ref._check_order(self.order, size)
            self._checked_size = size
        return PassPlan(self._length, self.start, self.epochs, rank, size, self.even)

    @property
    def _plan_of_all_ranks(self) -> PassPlan:
        """Tells where passes begin, even before this process knows its rank."""
        return PassPlan(self._length, self.start, self.epochs, 0, 1, False)

    def _share_out(self, rank: int, world_size: int) -> None:
        self._ranks = Ranks(rank, world_size)

    def _next_position(self) -> int:
        with self._passes.changing() as passes:
            return self._plan_of_all_ranks.next(passes).start

    def _first_span(self) -> Span:
        with self._passes.changing() as passes:
            return self._plan.next(Passes(0, passes.fixed_start))

    def _resume_at(self, position: int) -> None:
        with self._passes.changing() as passes:
            self._plan_of_all_ranks.resume_at(passes, position)

    def _catch_up(self, number: int) -> None:
        with self._passes.changing() as passes:
            self._plan_of_all_ranks.catch_up(passes, number)

    def _refuse_a_peek_that_would_count(self, passes: Passes) -> None:
        if passes.counts_a_peek and passes.fixed_start is None and self._ranks.has_peers:
            raise UsageError(
                f"{passes.peeks} loops in a row over this stream took only their first batch. Another would "
                "move this rank on, and the other ranks might not follow. Peek at a second stream, keep one "
                "iterator and call next() on it, or name each epoch with set_epoch()."
            )

    def _batches(self, batch_size: int, drop_remainder: bool) -> Iterator[Any]:
        for selection in self._selections(Cuts(batch_size, self.ref._records_at_hand, drop_remainder)):
            for low in range(0, selection.count, batch_size):
                selection.resume()
                batch = selection.batch(slice(low, min(low + batch_size, selection.count)))
                selection.rest()
                yield batch

    def _selections(self, cuts: Cuts) -> Iterator[Selection]:
        if loader_worker() or calling_frame("torch.utils.data._utils.fetch"):
            from datalayer.adapters.torch_own_datasets import check_bare_stream

            check_bare_stream(self)
        # The first read is one batch. A peek at it by one rank must not put that rank in another epoch.
        with self._passes.changing() as passes:
            mark, may_be_a_peek = passes.mark, passes.resume_at is not None or self._ranks.has_peers
            if self._reshuffles:
                self._refuse_a_peek_that_would_count(passes)
            begun = self._plan.begin(passes, True) if may_be_a_peek else None
        span = begun or self.begin_pass()
        count = cuts.count(span.count)
        reads = (self.select(span, *cuts.at(span.count, number)) for number in range(count))
        if begun:
            yield from itertools.islice(reads, int(count > 1))
            with self._passes.changing() as passes:
                passes.confirm(mark)
        yield from reads
