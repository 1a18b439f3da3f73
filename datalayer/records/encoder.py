"""Checks that records agree with each other, and turns them into chunks."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from datalayer.errors import RecordError, UsageError
from datalayer.records import nulls
from datalayer.records.chunks import CHUNK_BYTES, Chunk, Column
from datalayer.records.field_encoder import FieldEncoder, field_of_leaf
from datalayer.records.flattening import SchemaMismatch, flatten
from datalayer.records.nesting import Node, describe_path
from datalayer.records.record_loop import RecordLoop
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.sparse_dicts import SparseDicts
from datalayer.records.spec import Schema
from datalayer.records.values import Array
from datalayer.records.widening import NULL, OBJECT

_CHUNK_VALUES, _FAST_CHUNK_VALUES = 2**16, 2**18
# After a change of types, this many records take the slow path. Otherwise frequent changes make tiny chunks.
_SLOW_RECORDS = 100
# Once this many records have each added fields, more are expected, and `SparseDicts` takes over.
_SPARSE_AFTER_ADDITIONS = 8


class Encoder:
    """Encodes the records of one dataset.

    Without a declared schema, the first record sets it, and it widens as later ones need. A chunk has the
    schema as it was when the chunk was made.
    """

    def __init__(self, declared: Schema | None = None) -> None:
        self._count = 0
        self._rows: list[bytes] = []
        """One for each record in the fast path's unfinished chunk."""
        self._declared = declared is not None
        self._tree = Node()
        self._fields: list[FieldEncoder] = []
        self._times_fields_added = 0
        self._merged_schema: ShapedSchema | None = None
        """The schema of all the chunks that were taken."""
        if declared:
            self._use(ShapedSchema(declared, declared.static_shapes))

    @property
    def count(self) -> int:
        """How many records have been encoded."""
        return self._count + len(self._rows)

    @count.setter
    def count(self, count: int) -> None:
        self._count = count

    def encode_records(self, records: Iterable[Any]) -> Iterator[Chunk]:
        """Each record is copied before the next is asked for, so a generator may reuse its arrays."""
        # A chain stays exhausted, whereas some iterators start again.
        rest = itertools.chain(records)
        mismatch = list(itertools.islice(rest, 1))
        while mismatch:
            yield from self._encode_checked(itertools.chain(mismatch, itertools.islice(rest, _SLOW_RECORDS)))
            encode = self._encode_sparse if self._is_sparse() else self._encode_same_types
            mismatch = yield from encode(rest)

    def encode_batch(self, leaves: Sequence[Array]) -> Chunk:
        """Encode one array for each field, whose first axis counts records. The schema must be declared."""
        columns: list[Column] = []
        for encoder, batch in zip(self._fields, leaves, strict=True):
            try:
                columns += encoder.encode_batch(batch)
            except UsageError as error:
                raise self._error(encoder, error, len(encoder.data.lengths)) from None
        self._count += len(leaves[0])
        return Chunk(columns, self._shaped_schema())

    def _encode_checked(self, records: Iterable[Any]) -> Iterator[Chunk]:
        size = count = 0
        for record in records:
            if not self._fields:
                self._use(self._schema_of(record))
            times_added = self._times_fields_added
            try:
                size += self._add(record)
            except SchemaMismatch as problem:
                if count:
                    yield self._take_chunk(count, {})
                self._widen_for(record, problem)
                count, size = 0, self._add_widened(record)
            self._count, count = self._count + 1, count + 1
            if size >= CHUNK_BYTES or count * len(self._fields) >= _CHUNK_VALUES:
                yield self._take_chunk(count, {})
                size = count = 0
            if self._times_fields_added > times_added and self._is_sparse():
                break
        if count:
            yield self._take_chunk(count, {})

    def _is_sparse(self) -> bool:
        return self._times_fields_added >= _SPARSE_AFTER_ADDITIONS and SparseDicts.holds(self._tree)

    def _encode_sparse(self, records: Iterator[Any]) -> Generator[Chunk, None, list[Any]]:
        """The fast path for records that keep adding keys. It ends as `_encode_same_types` does."""
        while True:
            dicts, mismatch = SparseDicts(self._tree, self._fields), list[Any]()
            for record in records:
                if not dicts.add(record):
                    mismatch.append(record)
                if mismatch or dicts.is_full:
                    break
            if dicts.count:
                self._tree, self._fields, columns = dicts.take()
                self._count += dicts.count
                yield self._take_chunk(dicts.count, dict(enumerate(columns)))
            for encoder in self._fields:
                encoder.discard()
            if mismatch or not dicts.count:
                return mismatch

    def _encode_same_types(self, records: Iterator[Any]) -> Generator[Chunk, None, list[Any]]:
        """The fast path. It stops at a record that needs the slow one, and returns [record]."""
        loop, mismatch = RecordLoop(self._tree, self._fields), list[Any]()
        max_records = max(1, min(_CHUNK_VALUES, _FAST_CHUNK_VALUES // len(self._fields)))
        while not mismatch:
            mismatch = loop.run(itertools.islice(records, max_records), self._rows)
            rows, self._rows = self._rows, []
            self._count += len(rows)
            if not rows:
                for encoder in self._fields:
                    encoder.discard()
                break
            yield self._take_chunk(len(rows), loop.columns(rows))
        return mismatch

    def _add(self, record: Any) -> int:
        if self._tree.kind == "field" and _is_empty_dict(record) and self._fields[0].field.dtype != "object":
            record = nulls.MISSING
        size = 0
        for encoder, leaf in zip(self._fields, flatten(self._tree, record), strict=True):
            try:
                size += encoder.add(leaf)
            except UsageError as error:
                described = self._error(encoder, error)
                raise (
                    SchemaMismatch(described) if isinstance(error, SchemaMismatch) else described
                ) from None
        return size

    def _widen_for(self, record: Any, problem: SchemaMismatch) -> None:
        if not self._declared:
            own, field_count = self._schema_of(record), len(self._fields)
            try:
                self._use(self._merged_schema.merged(own) if self._merged_schema else own)
                self._times_fields_added += len(self._fields) > field_count
                return
            except RecordError as error:
                if not problem.args:
                    raise self._structure_error(record, error) from None
        raise problem.args[0] if problem.args else self._structure_error(record, problem) from None

    def _add_widened(self, record: Any) -> int:
        try:
            return self._add(record)
        except SchemaMismatch as problem:
            raise problem.args[0] if problem.args else self._structure_error(record, problem) from None

    def _structure_error(self, record: Any, error: Exception) -> RecordError:
        if self._declared or isinstance(error, SchemaMismatch):
            try:
                self._tree.flatten(record)
            except RecordError as found:
                error = found
        return RecordError(f"record {self._count:,}, {error}")

    def _schema_of(self, record: Any) -> ShapedSchema:
        try:
            tree = Node.of(record)
            if tree.is_dict and not tree.depths:
                return ShapedSchema(Schema(Node(), (OBJECT if record else NULL,)), (None,))
            shapes = []

            def to_field(leaf: Any) -> Any:
                field, shape = field_of_leaf(leaf)
                shapes.append(shape)
                return field

            return ShapedSchema(Schema.from_spec(record, to_field), tuple(shapes))
        except RecordError as error:
            raise RecordError(f"record {self._count:,}, {error}") from None

    def _use(self, shaped: ShapedSchema) -> None:
        self._tree = shaped.schema.tree
        pairs = zip(shaped.schema.fields, shaped.common_shapes, strict=True)
        self._fields = [FieldEncoder(field, shape, self._declared) for field, shape in pairs]

    def _shaped_schema(self) -> ShapedSchema:
        schema = Schema(self._tree, tuple(encoder.field for encoder in self._fields))
        return ShapedSchema(schema, tuple(encoder.common_shape for encoder in self._fields))

    def _take_chunk(self, count: int, ready: Mapping[int, tuple[Column, Column]]) -> Chunk:
        pairs = (ready.get(index) or each.take_columns(count) for index, each in enumerate(self._fields))
        chunk = Chunk([column for pair in pairs for column in pair], self._shaped_schema())
        if not self._declared:
            measured = chunk.measured_schema
            self._merged_schema = self._merged_schema.merged(measured) if self._merged_schema else measured
        return chunk

    def _error(self, encoder: FieldEncoder, error: UsageError, offset: int = 0) -> RecordError:
        path = self._tree.paths()[self._fields.index(encoder)]
        return RecordError(f"record {self._count + offset:,}, {describe_path(path)}: {error}")


def _is_empty_dict(record: Any) -> bool:
    return isinstance(record, Mapping) and not record
