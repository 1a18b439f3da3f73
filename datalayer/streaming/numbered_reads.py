"""Serves the reads of a pass by their numbers, as tf.data asks for them, and still reads ahead."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic

from datalayer.order.base import Span
from datalayer.records.selection.base import Selection
from datalayer.streaming.read_plan import Batches, ReadPlan
from datalayer.streaming.reads import Item, StreamReads

# Several iterators of one dataset may be in use at once. One that was abandoned is dropped in time.
_MAX_CURSORS = 3


class NumberedReads(Generic[Item]):
    """`make` copies an item out of each read. No call waits for another, so threads may share this."""

    def __init__(
        self,
        stream: StreamReads,
        plan: ReadPlan,
        make: Callable[[Selection, slice], Item],
        reads_at_once: int,
    ) -> None:
        """`reads_at_once` reads are selected together, and each made on demand. With 0, all is made ahead."""
        self._stream, self._plan, self._make, self._reads_at_once = stream, plan, make, reads_at_once
        self._cursors: dict[tuple[Span, int], Iterator[Item]] = {}
        """The rest of each unfinished pass, under its next read. The one used last comes last."""

    def read(self, span: Span, number: int) -> Item:
        rest = self._cursors.pop((span, number), None) or self._reads_from(span, number)
        item = next(rest)
        if number + 1 < self._plan.count(span.count):
            self._cursors[span, number + 1] = rest
            for key in list(self._cursors)[:-_MAX_CURSORS]:
                self._cursors.pop(key, None)
        return item

    def _reads_from(self, span: Span, number: int) -> Iterator[Item]:
        make = self._make  # A cursor that referred to this object would outlive it.

        def items(selection: Any, bounds: list[int]) -> Iterator[Item]:
            return (make(selection, slice(low, high)) for low, high in itertools.pairwise(bounds))

        reads = _joined(self._plan.reads(span, number), self._reads_at_once or 1)
        return self._stream.make_ahead(
            span, reads, items, with_schema=True, on_demand=self._reads_at_once > 0
        )


def _joined(reads: Iterator[Batches], size: int) -> Iterator[Batches]:
    """The first read alone, and then `size` reads as one, with a bound between them."""
    for count in itertools.chain([1], itertools.repeat(size)):
        if not (group := [read.steps for read in itertools.islice(reads, count)]):
            return
        yield Batches.joined(group)
