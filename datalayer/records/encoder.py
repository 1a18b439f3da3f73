"""Checks that records agree with each other, and turns them into chunks."""

import itertools
import struct
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from datalayer.errors import RecordError, UsageError
from datalayer.records.chunks import Chunk, Column
from datalayer.records.field_encoder import FieldEncoder
from datalayer.records.number_rows import NumberRows
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Node, Schema, describe_path
from datalayer.records.values import Array

CHUNK_BYTES = 2 * 2**20
_CHUNK_VALUES = 2**16
# After a change of types, this many records take the slow path. Otherwise frequent changes make tiny chunks.
_SLOW_RECORDS = 100


class Encoder:
    """Encodes the records of one dataset.

    Without a declared schema, the first record sets the structure, the dtypes and the ranks, and a
    dimension becomes None once two records differ in it.
    """

    def __init__(self, declared: Schema | None = None) -> None:
        self.count = 0
        self._tree = declared.tree if declared else None
        self._fields = [FieldEncoder(field) for field in declared.fields] if declared else []

    @property
    def schema(self) -> Schema:
        assert self._tree is not None
        return Schema(self._tree, tuple(encoder.field for encoder in self._fields))

    @property
    def shaped_schema(self) -> ShapedSchema | None:
        shapes = tuple(encoder.common_shape for encoder in self._fields)
        return ShapedSchema(self.schema, shapes) if self.count else None

    def encode_records(self, records: Iterable[Any]) -> Iterator[Chunk]:
        """Each record is copied before the next is asked for, so a generator may reuse its arrays."""
        # A chain stays exhausted, whereas some iterators start again.
        rest = itertools.chain(records)
        mismatch = list(itertools.islice(rest, 1))
        while mismatch:
            yield from self._encode_checked(itertools.chain(mismatch, itertools.islice(rest, _SLOW_RECORDS)))
            mismatch = yield from self._encode_same_types(rest)

    def encode_batch(self, leaves: Sequence[Array]) -> Chunk:
        """Encode one array for each field, whose first axis counts records. The schema must be declared."""
        columns: list[Column] = []
        for encoder, batch in zip(self._fields, leaves, strict=True):
            try:
                columns += encoder.encode_batch(batch)
            except UsageError as error:
                raise self._error(encoder, error, len(encoder.data)) from None
        self.count += len(leaves[0])
        return Chunk(columns)

    def _encode_checked(self, records: Iterable[Any]) -> Iterator[Chunk]:
        size = value_count = 0
        for record in records:
            leaves = self._leaves(record)
            try:
                for encoder, leaf in zip(self._fields, leaves, strict=True):
                    size += encoder.add(leaf)
            except UsageError as error:
                raise self._error(encoder, error) from None
            self.count += 1
            value_count += len(leaves)
            if size >= CHUNK_BYTES or value_count >= _CHUNK_VALUES:
                yield self._take_chunk({})
                size = value_count = 0
        if value_count:
            yield self._take_chunk({})

    def _encode_same_types(self, records: Iterator[Any]) -> Generator[Chunk, None, list[Any]]:
        """The fast path. It stops at a record whose numbers have other types, and returns [record]."""
        assert self._tree is not None
        numbers = NumberRows(self._fields)
        others = [
            (index, encoder) for index, encoder in enumerate(self._fields) if index not in numbers.indices
        ]
        flatten, pick, types, pack = self._tree.flattener, numbers.pick, numbers.types, numbers.pack
        max_records, mismatch = max(1, _CHUNK_VALUES // len(self._fields)), list[Any]()
        while not mismatch:
            size, rows = 0, list[bytes]()
            for record in itertools.islice(records, max_records):
                try:
                    leaves = flatten(record)
                    picked = pick(leaves)
                    row = pack(picked) if [*map(type, picked)] == types else None
                except (RecordError, struct.error):  # The slow path says what is wrong.
                    row = None
                if row is None:
                    mismatch.append(record)
                    break
                rows.append(row)
                try:
                    for index, encoder in others:
                        size += encoder.add(leaves[index])
                except UsageError as error:
                    raise self._error(encoder, error) from None
                self.count += 1
                if size >= CHUNK_BYTES:
                    break
            if not rows:
                break
            yield self._take_chunk(numbers.columns(rows))
        return mismatch

    def _leaves(self, record: Any) -> Sequence[Any]:
        try:
            if self._tree is None:
                self._tree = Node.of(record)
                self._fields = [FieldEncoder(None) for _ in self._tree.paths()]
                if not self._fields:
                    raise RecordError("the record holds no value. Give it at least one field.")
            return self._tree.flatten(record)
        except RecordError as error:
            raise RecordError(f"record {self.count:,}, {error}") from None

    def _take_chunk(self, ready: Mapping[int, tuple[Column, Column]]) -> Chunk:
        pairs = (ready.get(index) or encoder.take_columns() for index, encoder in enumerate(self._fields))
        return Chunk([column for pair in pairs for column in pair])

    def _error(self, encoder: FieldEncoder, error: UsageError, offset: int = 0) -> RecordError:
        assert self._tree is not None
        path = self._tree.paths()[self._fields.index(encoder)]
        return RecordError(f"record {self.count + offset:,}, {describe_path(path)}: {error}")
