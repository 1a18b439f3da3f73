"""Turns batches of columns into chunks. Every kind of table comes through here."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from datalayer.errors import RecordError
from datalayer.records.chunks import Chunk, Column
from datalayer.records.encoder import CHUNK_BYTES, Encoder
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.sources.arrow_columns import check_names, encode_column

Batch = Mapping[Any, Any]
"""By column name, equally long Arrow arrays, or lists of values that Arrow cannot hold."""

_MOST_ROWS = 2**16


class BatchEncoder:
    """Encodes the batches of one table. A record is a dict by column name."""

    def __init__(self) -> None:
        self.count = 0
        self.form: ShapedSchema | None = None

    @property
    def schema(self) -> Schema:
        assert self.form
        return self.form.schema

    @property
    def common_shapes(self) -> tuple[tuple[int, ...] | None, ...]:
        assert self.form
        return self.form.common_shapes

    def encode(self, batches: Iterable[Batch]) -> Iterator[Chunk]:
        for batch in batches:
            if len(next(iter(batch.values()))):
                yield self._encode(batch)

    def _encode(self, batch: Batch) -> Chunk:
        spec, columns = {}, []
        for name, values in batch.items():
            if isinstance(values, list):
                spec[name], encoded = _encode_values(values, name, self.count)
            else:
                spec[name], encoded = encode_column(_in_one_piece(values), str(name), self.count)
            columns += encoded
        schema = Schema.from_spec(spec, lambda field: field)
        shapes: Any = tuple(field.shape if field.stacks else None for field in schema.fields)
        form = ShapedSchema(schema, shapes)
        try:
            self.form = self.form.merged(form) if self.form else form
        except RecordError as error:
            raise RecordError(f"from record {self.count:,} on, {error}") from None
        chunk = Chunk(columns)
        self.count += len(chunk)
        return chunk


def table_batches(tables: Iterable[Any]) -> Iterator[Batch]:
    """The rows of Arrow tables or record batches, in batches of about a chunk's size."""
    for table in tables:
        check_names(table.schema.names)
        step = rows_per_batch(table.nbytes, table.num_rows)
        for low in range(0, table.num_rows, step):
            yield dict(zip(table.schema.names, table.slice(low, step).columns, strict=True))


def rows_per_batch(size_bytes: int, rows: int) -> int:
    return max(1, min(_MOST_ROWS, CHUNK_BYTES * rows // max(size_bytes, 1)))


def _in_one_piece(values: Any) -> Any:
    if not isinstance(values, pa.ChunkedArray):
        return values
    pieces = values.chunks
    if pa.types.is_dictionary(values.type):
        # Each piece has a dictionary of its own, and their union may outgrow the type of the indices.
        pieces = [piece.dictionary_decode() for piece in pieces]
    return pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)


def _encode_values(values: list[Any], name: Any, first_record: int) -> tuple[Any, list[Column]]:
    encoder = Encoder()
    encoder.count = first_record
    chunks = list(encoder.encode_records({name: value} for value in values))
    columns = [
        Column(
            np.concatenate([each.data for each in pieces]), np.concatenate([each.lengths for each in pieces])
        )
        for pieces in zip(*(chunk.columns for chunk in chunks), strict=True)
    ]
    return encoder.schema.spec[name], columns
