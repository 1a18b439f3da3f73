"""Reads Arrow tables. The readers of all other tables hand their columns to this one too."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from datalayer.errors import RecordError
from datalayer.records.chunks import CHUNK_BYTES, Chunk, Column
from datalayer.records.encoder import Encoder
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.sources.arrow_columns import check_names, encode_column
from datalayer.sources.base import Source

Batch = Mapping[Any, Any]
"""Equally long columns by name. Each is an Arrow array, or a list if Arrow cannot hold its values."""

_MAX_BATCH_ROWS = 2**16


class BatchEncoder:
    """Encodes the batches of one table. A record is a dict by column name."""

    def __init__(self) -> None:
        self.count = 0
        self.shaped_schema: ShapedSchema | None = None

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
                spec[name], encoded = encode_column(_contiguous(values), str(name), self.count)
            columns += encoded
        schema = Schema.from_spec(spec, lambda field: field)
        shapes: Any = tuple(field.shape if field.stacks else None for field in schema.fields)
        found = ShapedSchema(schema, shapes)
        try:
            self.shaped_schema = self.shaped_schema.merged(found) if self.shaped_schema else found
        except RecordError as error:
            raise RecordError(f"from record {self.count:,} on, {error}") from None
        chunk = Chunk(columns, found)
        self.count += len(chunk)
        return chunk


def read(table: Any) -> Source:
    length = getattr(table, "num_rows", None)  # A RecordBatchReader has none, and yields batches.
    return source_of(table_batches(table if length is None else [table]), length)


def file_chunks(batches: Iterable[Any]) -> Iterator[Chunk]:
    """The chunks of the Arrow record batches or tables that one imported file holds."""
    return BatchEncoder().encode(table_batches(batches))


def source_of(batches: Iterable[Batch], length: int | None) -> Source:
    encoder = BatchEncoder()
    return Source(encoder.encode(batches), length)


def table_batches(tables: Iterable[Any]) -> Iterator[Batch]:
    """The rows of Arrow tables or record batches, in batches of about a chunk's size."""
    for table in tables:
        check_names(table.schema.names)
        step = rows_per_batch(table.nbytes, table.num_rows)
        for low in range(0, table.num_rows, step):
            yield dict(zip(table.schema.names, table.slice(low, step).columns, strict=True))


def rows_per_batch(size_bytes: int, rows: int) -> int:
    return max(1, min(_MAX_BATCH_ROWS, CHUNK_BYTES * rows // max(size_bytes, 1)))


def _contiguous(values: Any) -> Any:
    if not isinstance(values, pa.ChunkedArray):
        return values
    arrays = values.chunks
    if pa.types.is_dictionary(values.type):
        # Each array has a dictionary of its own, and their union may outgrow the type of the indices.
        arrays = [array.dictionary_decode() for array in arrays]
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def _encode_values(values: list[Any], name: Any, first_record: int) -> tuple[Any, list[Column]]:
    encoder = Encoder()
    encoder.count = first_record
    chunks = list(encoder.encode_records({name: value} for value in values))
    columns = [
        Column(
            np.concatenate([each.data for each in parts]), np.concatenate([each.lengths for each in parts])
        )
        for parts in zip(*(chunk.columns for chunk in chunks), strict=True)
    ]
    return chunks[-1].shaped_schema.schema.spec[name], columns
