"""Serves the reads of a pass by their numbers, as tf.data asks for them, and still reads ahead."""

from collections.abc import Callable, Iterator
from typing import Any, Generic

from datalayer.order.base import Span
from datalayer.records.selection.base import Selection
from datalayer.streaming.read_plan import ReadPlan
from datalayer.streaming.reads import Item, StreamReads

# Several iterators of one dataset may be in use at once. One that was abandoned is dropped in time.
_MAX_CURSORS = 3


class NumberedReads(Generic[Item]):
    """`make` copies an item out of each read. No call waits for another, so threads may share this."""

    def __init__(self, stream: StreamReads, plan: ReadPlan, make: Callable[[Selection], Item]) -> None:
        self._stream, self._plan, self._make = stream, plan, make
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

        def one_item(read: Any, _: list[int]) -> list[Item]:
            return [make(read)]

        return self._stream.make_ahead(span, self._plan.reads(span, number), one_item, with_schema=True)
