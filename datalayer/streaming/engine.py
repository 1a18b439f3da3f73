"""A stream without the frameworks: its options, and the passes that give its records."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any, Literal, TypeVar

import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.base.indices import MAX_POSITION
from datalayer.errors import UsageError
from datalayer.order.base import Order, Span, StoredOrder
from datalayer.order.length_groups import DEFAULT_GROUP_SIZE
from datalayer.order.windowed import WindowedShuffle
from datalayer.reading.refs import BaseRef, source_of
from datalayer.records.selection.base import Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.streaming.grouping import room_for_a_group, with_length_groups
from datalayer.streaming.handed_out import HandedOut, Loop
from datalayer.streaming.lookahead import Lookahead
from datalayer.streaming.padding import Padding
from datalayer.streaming.passes import Passes, PassPlan, SharedPasses
from datalayer.streaming.ranks import Ranks
from datalayer.streaming.read_plan import ReadPlan
from datalayer.streaming.reads import Item, StreamReads
from datalayer.streaming.transforms.base import Transform
from datalayer.streaming.transforms.chain import Chain
from datalayer.streaming.transforms.mapped import MappedBatch

AnyStream = TypeVar("AnyStream", bound="StreamEngine")


class StreamEngine(StreamReads):
    """The base of `Stream`. The frameworks' adapters read through it, and the harness directs its passes."""

    def __init__(
        self,
        ref: BaseRef,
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
        group_by_length: str | int | None = None,
        group_size: int = DEFAULT_GROUP_SIZE,
    ) -> None:
        self.ref, self.source = ref, source_of(ref)
        self._length = len(ref)
        if not self._length:
            raise UsageError(
                f"A stream needs at least one record, but {self.source.footprint.name} has no records."
            )
        if not isinstance(shuffle, bool | np.bool_ | WindowedShuffle):
            raise UsageError(
                f"shuffle is {shuffle!r}, but must be True, False or a datalayer.WindowedShuffle."
            )
        self.shuffle = shuffle
        self.seed = whole_number("seed", seed)
        self.ranks = Ranks(rank, world_size)
        self.start = whole_number("start", start, 0, MAX_POSITION // 2)
        self._max_epochs = max(1, MAX_POSITION // 4 // self._length)
        self.epochs = None if epochs is None else whole_number("epochs", epochs, 1, self._max_epochs)
        self.even, self.with_position = even, with_position
        self.order: Order = StoredOrder(self._length)
        if isinstance(shuffle, WindowedShuffle):
            self.order = self.source.windowed_order(shuffle, self.seed, not skip_shuffle_at_epoch_end)
        elif shuffle:
            self.order = self.source.shuffled_order(self.seed, not skip_shuffle_at_epoch_end)
        self.order = with_length_groups(self.order, self.source, group_by_length, group_size)
        self._keeps_its_order = not shuffle or skip_shuffle_at_epoch_end
        self._checked_size = self.ranks.size_for_now()
        self.lookahead = Lookahead(self.source, self.order, room_for_a_group(self.order, self.source))
        self.lookahead.require_room(self._checked_size)
        self.passes: Passes | SharedPasses = Passes()
        self.handed_out = HandedOut()
        self.buffers = BufferPool()
        self.made_in_pid = os.getpid()

    @property
    def rank(self) -> int:
        return self.ranks.get()[0]

    @property
    def world_size(self) -> int:
        return self.ranks.get()[1]

    def __len__(self) -> int:
        """How many records the next pass gives."""
        if self.epochs is None:
            raise UsageError("A stream with epochs=None is endless, so it has no length.")
        return self.next_span().count

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> "StreamEngine":
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), passes=copy.deepcopy(self.passes))
        copied.handed_out = self.handed_out.for_a_copy()
        return copied

    def __iter__(self) -> Iterator[Any]:
        return self.handed_out.count(self._records(), self._next_loop)

    def _records(self) -> Generator[Any, None, None]:
        plan = ReadPlan(1, 1 if self.chain else self.records_at_once)

        def read(span: Span) -> Iterator[Any]:
            for selection in self.read(span, (each.steps for each in plan.reads(span))):
                records = selection.records(slice(0, selection.count))
                selection.unpin()
                yield from records

        yield from self.read_pass(plan, read)

    def batches(self, batch_size: int, drop_remainder: bool = False, *, pad: Any = None) -> Iterator[Any]:
        """One pass as NumPy batches in the record's structure. They run on across the ends of epochs.

        With `pad`, fields of varying shape are dense arrays: batches(64, pad={"tokens": 0, "labels": -100})
        """
        size = whole_number("batch_size", batch_size, 1)
        next_loop = functools.partial(self._next_loop, size, drop_remainder)
        return self.handed_out.count(self._batches(size, drop_remainder, self.padding(pad)), next_loop)

    def padding(self, pad: Any) -> Padding:
        padding = Padding(pad, self.with_position)
        if not self.chain:  # What a transform gives is known only when it has run.
            padding.values(self.schema)
        return padding

    def set_epoch(self, epoch: int) -> None:
        """Make every pass from now on begin with this epoch. The epoch that `start` is in begins there."""
        epoch = whole_number("epoch", epoch, 0, self._max_epochs)
        with self.passes.changing() as passes:
            passes.fixed_start = self.start if epoch == self.start // self._length else epoch * self._length
            self.handed_out.forget(passes.begun)

    def next_span(self) -> Span:
        """The positions of the next pass."""
        with self.passes.changing() as passes:
            return self.plan.next(passes)

    def begin_pass(self) -> Span:
        """Count a pass, at its first read, and give its positions."""
        with self.passes.changing() as passes:
            return self.plan.begin(passes)

    @property
    def reshuffles(self) -> bool:
        """Whether the stream itself moves on to another order with each pass."""
        return not self._keeps_its_order and self.epochs is not None

    @property
    def passes_differ(self) -> bool:
        """Whether the next two passes would differ in their records or their order."""
        with self.passes.changing() as passes:
            is_fixed = passes.fixed_start is not None or self.epochs is None
        return not is_fixed and (self.reshuffles or self.start % self._length > 0)

    def with_transform(self: "AnyStream", transform: Transform) -> "AnyStream":
        copied = copy.copy(self)
        copied.set_chain(Chain([*(self.chain.steps if self.chain else ()), transform], self.seed))
        return copied

    @property
    def plan(self) -> PassPlan:
        rank, size = self.ranks.get()
        if size != self._checked_size:
            self.lookahead.require_room(size)
            self._checked_size = size
        return PassPlan(self._length, self.start, self.epochs, rank, size, self.even)

    @property
    def plan_of_all_ranks(self) -> PassPlan:
        """The plan without ranks. It tells where passes begin, even before this process knows its rank."""
        return PassPlan(self._length, self.start, self.epochs, 0, 1, False)

    def set_rank(self, rank: int, world_size: int) -> None:
        self.ranks = Ranks(rank, world_size)

    def next_position(self) -> int:
        with self.passes.changing() as passes:
            return self.plan_of_all_ranks.next(passes).start

    def first_span(self) -> Span:
        with self.passes.changing() as passes:
            return self.plan.next(Passes(0, passes.fixed_start))

    def resume_at(self, position: int) -> None:
        with self.passes.changing() as passes:
            self.plan_of_all_ranks.resume_at(passes, position)
            self.handed_out.forget(passes.begun)

    def catch_up(self, number: int) -> None:
        with self.passes.changing() as passes:
            self.plan_of_all_ranks.catch_up(passes, number)

    def refuse_a_peek_that_would_count(self, passes: Passes) -> None:
        if passes.counts_a_peek and passes.fixed_start is None and self.ranks.has_peers:
            raise UsageError(
                f"{passes.peeks} loops in a row over this stream took only their first batch. Another would "
                "move this rank on, and the other ranks might not follow. Peek at a second stream, keep one "
                "iterator and call next() on it, or name each epoch with set_epoch()."
            )

    def _next_loop(self, batch_size: int = 1, drop_remainder: bool = False) -> Loop:
        with self.passes.changing() as passes:
            span = self.plan.next(passes)
            return Loop(span, self.plan.end_of(span), passes.begun + 1, batch_size, drop_remainder)

    def _batches(self, batch_size: int, drop_remainder: bool, padding: Padding) -> Generator[Any, None, None]:
        def make(read: Selection | MappedBatch, bounds: list[int]) -> Iterator[Any]:
            selection = padding.over(read)
            return selection.batches(bounds, self.buffers)

        plan = self.plan_ahead(batch_size, drop_remainder, padding)
        read = functools.partial(self.make_ahead, make=make, on_demand=self.gives_objects(padding))
        yield from self.read_pass(plan, lambda span: read(span, plan.reads(span)))

    def read_pass(self, plan: ReadPlan, read: Callable[[Span], Iterator[Item]]) -> Iterator[Item]:
        """Begin a pass, and give the item that `read` has for each of the plan's batches."""
        # A peek at the first batch by one rank must not put that rank in another epoch.
        with self.passes.changing() as passes:
            mark, may_be_a_peek = passes.mark, passes.resume_at is not None or self.ranks.has_peers
            if self.reshuffles:
                self.refuse_a_peek_that_would_count(passes)
            begun = self.plan.begin(passes, True) if may_be_a_peek else None
        span = begun or self.begin_pass()
        items = read(span)
        if begun:
            yield from itertools.islice(items, int(plan.count(span.count) > 1))
            with self.passes.changing() as passes:
                passes.confirm(mark)
        yield from items
