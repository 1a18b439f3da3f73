"""Which shards a stream is reading from, and which come next."""

import itertools
from collections.abc import Iterator

from datalayer.format.record_map import RecordMap
from datalayer.order.permutation import Order, Span
from datalayer.order.windowed import WindowedOrder

_SHARDS_AHEAD = 6


def shards_around(order: Order, layout: RecordMap, span: Span, first: int) -> tuple[list[int], list[int]]:
    """For a rank that has read `first` records of a pass, in stored or windowed order."""
    if isinstance(order, WindowedOrder):
        return order.shards_around(span, first)
    numbers = _in_stored_order(layout, span, first)
    return [next(numbers)], list(itertools.islice(numbers, _SHARDS_AHEAD))


def _in_stored_order(layout: RecordMap, span: Span, first: int) -> Iterator[int]:
    length, position = layout.records, span.start + span.rank + first * span.world_size
    index = position % length
    end = index + (length if span.stop is None else min(span.stop - position, length))
    for low, high in ((index, min(end, length)), (0, end - length)):
        yield from (segment.shard for segment in layout.segments(low, high))
