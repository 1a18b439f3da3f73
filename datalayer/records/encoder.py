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
# After a change of types so many records go the slow way, or frequent changes would make tiny chunks.
_RECORDS_IN_DOUBT = 100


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
        # A chain, because it stays at its end. Some iterators start again.
        rest = itertools.chain(records)
        odd = list(itertools.islice(rest, 1))
        while odd:
            yield from self._encode_each(itertools.chain(odd, itertools.islice(rest, _RECORDS_IN_DOUBT)))
            odd = yield from self._encode_alike(rest)

    def encode_batch(self, leaves: Sequence[Array]) -> Chunk:
        """Encode one array for each field, whose first axis counts records. The schema must be declared."""
        columns: list[Column] = []
        for encoder, batch in zip(self._fields, leaves, strict=True):
            try:
                columns += encoder.encode_batch(batch)
            except UsageError as error:
                raise self._refusal(encoder, error, len(encoder.data)) from None
        self.count += len(leaves[0])
        return Chunk(columns)

    def _encode_each(self, records: Iterable[Any]) -> Iterator[Chunk]:
        size = held = 0
        for record in records:
            leaves = self._leaves(record)
            try:
                for encoder, leaf in zip(self._fields, leaves, strict=True):
                    size += encoder.add(leaf)
            except UsageError as error:
                raise self._refusal(encoder, error) from None
            self.count += 1
            held += len(leaves)
            if size >= CHUNK_BYTES or held >= _CHUNK_VALUES:
                yield self._drain({})
                size = held = 0
        if held:
            yield self._drain({})

    def _encode_alike(self, records: Iterator[Any]) -> Generator[Chunk, None, list[Any]]:
        """Goes on while numbers keep their types, and returns the record where one does not."""
        assert self._tree is not None
        numbers = NumberRows(self._fields)
        others = [
            (place, encoder) for place, encoder in enumerate(self._fields) if place not in numbers.places
        ]
        flatten, pick, types, pack = self._tree.flattener, numbers.pick, numbers.types, numbers.pack
        most, odd = max(1, _CHUNK_VALUES // len(self._fields)), list[Any]()
        while not odd:
            size, rows = 0, list[bytes]()
            for record in itertools.islice(records, most):
                try:
                    leaves = flatten(record)
                    picked = pick(leaves)
                    row = pack(picked) if [*map(type, picked)] == types else None
                except (RecordError, struct.error):  # The slow way says what is wrong.
                    row = None
                if row is None:
                    odd.append(record)
                    break
                rows.append(row)
                try:
                    for place, encoder in others:
                        size += encoder.add(leaves[place])
                except UsageError as error:
                    raise self._refusal(encoder, error) from None
                self.count += 1
                if size >= CHUNK_BYTES:
                    break
            if not rows:
                break
            yield self._drain(numbers.columns(rows))
        return odd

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

    def _drain(self, ready: Mapping[int, tuple[Column, Column]]) -> Chunk:
        pairs = (ready.get(place) or encoder.drain() for place, encoder in enumerate(self._fields))
        return Chunk([column for pair in pairs for column in pair])

    def _refusal(self, encoder: FieldEncoder, error: UsageError, offset: int = 0) -> RecordError:
        assert self._tree is not None
        path = self._tree.paths()[self._fields.index(encoder)]
        return RecordError(f"record {self.count + offset:,}, {describe_path(path)}: {error}")
