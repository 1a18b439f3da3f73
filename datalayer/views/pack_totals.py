"""How many tokens a dataset has, as far as its manifests tell."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.source import RecordSource
from datalayer.reading.stored import StoredSource
from datalayer.views.concat import Concatenation
from datalayer.views.field_reads import has_same_fields
from datalayer.views.select import Selected
from datalayer.views.subset import Subset

_FIXED_BLOCK_RECORDS = 2**16


class Total(NamedTuple):
    tokens: int
    """In each of the fields."""
    bounds: Callable[[], Indices]
    """Reads how many of them come before each record, and then their total."""
    is_open: Callable[[], bool]
    """Whether `bounds` has no shard to open or fetch."""


class Block(NamedTuple):
    """Consecutive records. Their total is unknown if they may hold a null, or if it differs by field."""

    records: int
    total: Total | None = None


def known_totals(source: RecordSource, fields: Sequence[int]) -> Iterator[Block]:
    """All the records. Neighbours without a total make one block."""
    for is_known, group in itertools.groupby(_blocks(source, fields), lambda block: block.total is not None):
        blocks = list(group)
        yield from blocks if is_known else [Block(sum(block.records for block in blocks))]


def _blocks(source: RecordSource, fields: Sequence[int]) -> Iterator[Block]:
    if isinstance(source, Selected):
        yield from _blocks(source.source, [source.numbers[field] for field in fields])
    elif isinstance(source, Concatenation):
        for each in source.used:
            yield from (
                _blocks(each, fields) if has_same_fields(each, source, fields) else [Block(len(each))]
            )
    elif isinstance(source, Subset) and isinstance(source.members, range) and source.members.step == 1:
        yield from _sliced(_blocks(source.source, fields), source.members)
    elif any(source.schema.fields[field].nullable for field in fields):
        yield Block(len(source))
    elif isinstance(source, StoredSource):
        yield from _stored_blocks(source, fields)
    elif len(shapes := {source.common_shapes[field] for field in fields}) == 1 and (shape := shapes.pop()):
        for low in range(0, len(source), _FIXED_BLOCK_RECORDS):
            yield _of_one_length(min(_FIXED_BLOCK_RECORDS, len(source) - low), shape[0])
    else:
        yield Block(len(source))


def _sliced(blocks: Iterator[Block], members: range) -> Iterator[Block]:
    low = 0
    for block in blocks:
        if (inside := min(low + block.records, members.stop) - max(low, members.start)) > 0:
            yield block if inside == block.records else Block(inside)
        low += block.records


def _stored_blocks(source: StoredSource, fields: Sequence[int]) -> Iterator[Block]:
    record_map, shards, paths = source.footprint.record_map, source.manifest.shards, source.schema.paths
    assert record_map
    named = [(paths[field], source.common_shapes[field]) for field in fields]
    # A key with a dot in it can spell the path of a nested field.
    is_clear = all(paths.count(path) == 1 for path, _ in named)
    is_whole = record_map.counts == np.array([shard.records for shard in shards])[record_map.shards]
    (first_path, first_shape), done = named[0], 0
    for number, first in np.stack([record_map.shards, record_map.firsts], 1)[is_whole & is_clear].tolist():
        if first > done:
            yield Block(first - done)
        records, counted = shards[number].records, dict(shards[number].elements)
        total, *others = {records * shape[0] if shape else counted.get(path) for path, shape in named}
        if total is None or others:
            yield Block(records)
        elif first_shape:
            yield _of_one_length(records, first_shape[0])
        else:
            bounds = functools.partial(_stored_bounds, source.dataset, number, first_path)
            yield Block(records, Total(total, bounds, functools.partial(_is_mapped, source.dataset, number)))
        done = first + records
    if done < len(source):
        yield Block(len(source) - done)


def _of_one_length(records: int, length: int) -> Block:
    bounds = functools.partial(_even_bounds, records, length)
    return Block(records, Total(records * length, bounds, _needs_no_shard))


def _needs_no_shard() -> bool:
    return True


def _even_bounds(records: int, length: int) -> Indices:
    return np.arange(records + 1) * length


def _stored_bounds(dataset: StoredDataset, shard: int, path: str) -> Indices:
    return dataset.reader.vector_bounds(shard, path)


def _is_mapped(dataset: StoredDataset, shard: int) -> bool:
    return shard in dataset.reader.mapped_shards
