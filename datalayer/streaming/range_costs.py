"""Tells the user when a uniform shuffle from a bucket downloads far more than it delivers."""

import math

from datalayer.base.arguments import format_size
from datalayer.base.progress import warn
from datalayer.format.checksums import chunk_bytes_for
from datalayer.reading.footprint import Footprint
from datalayer.reading.range_fetcher import BUCKET_GAP_BYTES
from datalayer.streaming.windows import window_size

_MAX_WASTE = 3
_LARGEST_REQUEST_BYTES = 2**21


def epoch_cost(size_bytes: int, records: int, world_size: int) -> tuple[float, float]:
    """About how many bytes and requests all ranks together need for one epoch."""
    record_bytes = size_bytes / records
    in_a_window = min(window_size(record_bytes, True).records, max(1, records // world_size))
    spacing = size_bytes / in_a_window
    # The gaps between a window's records are close to exponential. The short ones are downloaded too.
    gap = max(1, spacing - record_bytes)
    alone = math.exp(-BUCKET_GAP_BYTES / gap)
    joined_bytes = gap * (1 - alone) - BUCKET_GAP_BYTES * alone
    each_bytes = min(spacing, record_bytes + joined_bytes + alone * chunk_bytes_for(int(record_bytes)))
    return records * each_bytes, records * max(alone, each_bytes / _LARGEST_REQUEST_BYTES)


def warn_if_wasteful(footprint: Footprint, world_size: int) -> None:
    size_bytes = footprint.size_bytes()
    records = sum(dataset.manifest.shards[number].records for dataset, number in set(footprint.shards))
    fetched_bytes, requests = epoch_cost(size_bytes, records, world_size)
    if fetched_bytes > _MAX_WASTE * size_bytes:
        warn(
            f"The records of {footprint.name} are small, and do not fit the local cache. An epoch of a full "
            f"shuffle delivers {format_size(size_bytes)}, but downloads about {format_size(fetched_bytes)} "
            f"in {math.ceil(requests):,} requests. A datalayer.WindowedShuffle (data_layer.shuffle_window "
            "in an experiment file) downloads each shard once."
        )
