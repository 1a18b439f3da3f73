"""Reads a stream's arguments `group_by_length` and `group_size`."""

from typing import Any

from datalayer.base.arguments import whole_number
from datalayer.errors import UsageError
from datalayer.order.base import Order
from datalayer.order.length_groups import DEFAULT_GROUP_SIZE, MAX_GROUP_SIZE, LengthGroups
from datalayer.reading.footprint import by_dataset
from datalayer.reading.source import RecordSource
from datalayer.views.field_lengths import FieldLengths

# Each read of a group may download its shards again, if the cache cannot keep them all.
_FEW_READS = 4


def with_length_groups(order: Order, source: RecordSource, name: Any, size: Any) -> Order:
    size = whole_number("group_size", size, 1, MAX_GROUP_SIZE)
    if name is None or name is False:
        if size != DEFAULT_GROUP_SIZE:
            raise UsageError(f"group_size is {size:,}, but group_by_length names no field. Give that too.")
        return order
    lengths = FieldLengths.named(source, name)
    return LengthGroups(order, len(source), size, lengths.path, lengths)


def room_for_a_group(order: Order, source: RecordSource) -> int:
    """The bytes of the shards that one group may need. Raises if they are of version 1, and do not fit.

    A group's records are read in any order. It may begin at the very end of a window, or of a shard.
    """
    footprint = source.footprint
    if not isinstance(order, LengthGroups) or order.is_uniform or not footprint.shards:
        return 0
    size = order.size
    if min(size, len(source)) <= _FEW_READS * source.read_size.records:
        return 0
    total = footprint.size_bytes()
    largest = max(dataset.manifest.shards[number].size_bytes for dataset, number in footprint.shards)
    window = order.bytes_needed(1) or largest
    needed = min(total, window * (1 + -(-total * size // (len(source) * window))))
    remedy = "use a smaller group_size" + " or window" * bool(order.bytes_needed(1))
    for dataset in by_dataset(footprint.version_1.shards):
        dataset.provider.require_room(
            needed, f"Sorting {size:,} records of {footprint.name} by length", remedy
        )
    return needed
