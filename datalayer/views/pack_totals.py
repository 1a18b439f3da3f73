"""How many tokens a dataset has, as far as its manifests tell."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.reading.source import RecordSource
from datalayer.reading.stored import StoredSource
from datalayer.views.concat import Concatenation
from datalayer.views.field_reads import holds_as_they_are
from datalayer.views.select import Selected
from datalayer.views.subset import Subset

Block = tuple[int, int | None]
"""A number of consecutive records, and the tokens that each of the fields has in them, if that is known."""

_FIXED_BLOCK_RECORDS = 2**16


def known_totals(source: RecordSource, fields: Sequence[int]) -> Iterator[Block]:
    """All the records. A block has no total if it may hold a null, or if its fields' totals differ."""
    for is_known, group in itertools.groupby(_blocks(source, fields), lambda block: block[1] is not None):
        blocks = list(group)
        yield from blocks if is_known else [(sum(count for count, _ in blocks), None)]


def _blocks(source: RecordSource, fields: Sequence[int]) -> Iterator[Block]:
    if isinstance(source, Selected):
        yield from _blocks(source.source, [source.numbers[field] for field in fields])
    elif isinstance(source, Concatenation):
        for each in source.used:
            yield from (
                _blocks(each, fields) if holds_as_they_are(each, source, fields) else [(len(each), None)]
            )
    elif isinstance(source, Subset) and isinstance(source.members, range) and source.members.step == 1:
        yield from _sliced(_blocks(source.source, fields), source.members)
    elif any(source.schema.fields[field].nullable for field in fields):
        yield len(source), None
    elif isinstance(source, StoredSource):
        yield from _stored_blocks(source, fields)
    elif len(shapes := {source.common_shapes[field] for field in fields}) == 1 and (shape := shapes.pop()):
        for low in range(0, len(source), _FIXED_BLOCK_RECORDS):
            count = min(_FIXED_BLOCK_RECORDS, len(source) - low)
            yield count, count * shape[0]
    else:
        yield len(source), None


def _sliced(blocks: Iterator[Block], members: range) -> Iterator[Block]:
    low = 0
    for count, total in blocks:
        if (inside := min(low + count, members.stop) - max(low, members.start)) > 0:
            yield inside, total if inside == count else None
        low += count


def _stored_blocks(source: StoredSource, fields: Sequence[int]) -> Iterator[Block]:
    layout, shards, paths = source.footprint.layout, source.manifest.shards, source.schema.paths
    assert layout
    named = [(paths[field], source.common_shapes[field]) for field in fields]
    # A key with a dot in it can spell the path of a nested field.
    is_clear = all(paths.count(path) == 1 for path, _ in named)
    is_whole = layout.counts == np.array([shard.records for shard in shards])[layout.shards]
    done = 0
    for segment in np.flatnonzero(is_whole & is_clear).tolist():
        shard, first = shards[layout.shards[segment]], int(layout.firsts[segment])
        if first > done:
            yield first - done, None
        counted = dict(shard.elements)
        totals = {shard.records * shape[0] if shape else counted.get(path) for path, shape in named}
        yield shard.records, totals.pop() if len(totals) == 1 else None
        done = first + shard.records
    if done < len(source):
        yield len(source) - done, None
