"""One batch of a stream that has transforms: first a job for the threads, and then their results."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from datalayer.base.indices import Indices
from datalayer.errors import RecordError
from datalayer.reading.source import RecordSource
from datalayer.records.flattening import flatten
from datalayer.records.nulls import none_if_null
from datalayer.records.selection.base import Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.spec import Schema
from datalayer.streaming.positions import with_positions
from datalayer.streaming.read_plan import read_together
from datalayer.streaming.transforms.chain import Chain
from datalayer.streaming.transforms.collation import collate
from datalayer.streaming.windows import Read


@dataclasses.dataclass(frozen=True)
class MappedPass:
    """What all batches of one pass share."""

    source: RecordSource
    chain: Chain
    with_position: bool
    declared: Schema | None
    pool: BufferPool = dataclasses.field(default_factory=BufferPool)

    @functools.cached_property
    def irregular(self) -> dict[str, int]:
        """By path, the stored fields whose form in a batch their values alone would not tell."""
        schema = self.source.schema
        return {
            path: number
            for number, (path, field) in enumerate(zip(schema.paths, schema.fields, strict=True))
            if field.nullable or not (field.stacks or (field.is_text and field.shape == ()))
        }


class MappedBatch:
    """It offers the part of a Selection that does not need a schema. `collated` gives a whole one."""

    def __init__(self, mapping: MappedPass, positions: Indices, indices: Indices, records: list[Any]) -> None:
        self._mapping, self._positions, self._indices = mapping, positions, indices
        self.count, self._places = len(records), list(zip(positions.tolist(), indices.tolist(), strict=True))
        self._start_with(records)

    def reload(self) -> None:
        self._start_with(self._mapping.source.select(self._indices).records(slice(0, self.count)))

    def run(self, row: int) -> Any:
        mapping, record = self._mapping, self._records[row]
        if mapping.irregular:
            self._leaves[row] = flatten(mapping.source.schema.tree, record)
        position, index = self._places[row]
        outs = {number: array[row] for number, array in self._written.items()} if self._written else {}
        result = self._records[row] = mapping.chain.apply(
            record, position, index, mapping.source.describe, outs
        )
        return result

    def records(self, rows: slice) -> list[Any]:
        if self._mapping.with_position:
            return list(zip(self._positions[rows], self._records[rows], strict=True))
        return self._records[rows]

    def batch(self, rows: slice) -> Any:
        selection, rows = self.collated(rows)
        return selection.batch(rows)

    def collated(self, rows: slice) -> tuple[Selection, slice]:
        mapping, records, positions = self._mapping, self._records[rows], self._positions[rows]
        fields = mapping.source.schema.fields
        before = {
            path: (fields[number], [none_if_null(leaves[number]) for leaves in self._leaves[rows]])
            for path, number in mapping.irregular.items()
        }
        try:
            selection = collate(
                records, [each[rows] for each in self._written.values()], before, mapping.declared
            )
        except RecordError as error:
            hint = " Give map() a spec= that fits all its results." if mapping.declared else ""
            raise RecordError(
                f"Cannot make a batch of what {mapping.chain.steps[-1].name}() gave from position "
                f"{positions[0]:,} on: its {error}{hint}"
            ) from None
        selection = with_positions(selection, positions) if mapping.with_position else selection
        return selection, slice(0, selection.count)

    def pin(self) -> None:
        """It holds no shard."""

    unpin = pin

    def _start_with(self, records: list[Any]) -> None:
        mapping = self._mapping
        self._records = records
        self._leaves: list[Sequence[Any]] = [()] * self.count
        self._written = {
            number: mapping.pool.empty((self.count, *shape), np.dtype(np.uint8))
            for number, shape in mapping.chain.out_shapes.items()
        }


def read_batches(
    mapping: MappedPass,
    batches: Iterable[Indices],
    at_once: int,
    read: Callable[[Iterator[Indices]], Iterator[Read]],
) -> Iterator[MappedBatch]:
    """`read` selects a rank's records by their numbers."""
    for sizes, (positions, indices, selection) in read_together(batches, at_once, read):
        records, low = selection.records(slice(0, len(indices))), 0
        selection.unpin()
        for size in sizes:
            rows, low = slice(low, low + size), low + size
            yield MappedBatch(mapping, positions[rows], indices[rows], records[rows])
