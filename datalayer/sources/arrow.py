"""Reads Arrow tables. The readers of all other tables hand their columns to this one too."""

import dataclasses
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from datalayer.errors import RecordError
from datalayer.records.casting import cast_chunk
from datalayer.records.chunks import CHUNK_BYTES, Chunk, Column
from datalayer.records.encoder import Encoder
from datalayer.records.nesting import Node
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.sources.arrow_columns import ColumnEncoder, Encoded, TooManyRowsError
from datalayer.sources.arrow_types import check_names, decoded
from datalayer.sources.arrow_values import first_bad_text
from datalayer.sources.base import Source
from datalayer.sources.class_labels import Classes, classes_in_metadata, with_label_classes

_MAX_BATCH_ROWS = 2**16
# NumPy asks for huge pages from 4 MiB on, which are much faster to fill.
_FILE_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Batch:
    """Some rows of a table."""

    columns: Mapping[Any, Any]
    """Equally long columns by name. Each is an Arrow array, or a list if Arrow cannot hold its values."""
    classes: Classes = dataclasses.field(default_factory=dict)
    from_pandas: bool = False
    """pandas guesses a dtype for a column without values, and may fill it with NaN."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def slice(self, low: int, high: int) -> "Batch":
        return dataclasses.replace(
            self, columns={name: each[low:high] for name, each in self.columns.items()}
        )


def read(table: Any) -> Source:
    is_whole = isinstance(table, pa.Table | pa.RecordBatch)
    return source_of(batches(table), table.num_rows if is_whole else None)


def batches(table: Any) -> Iterator[Batch]:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return table_batches([table])
    if isinstance(table, pa.RecordBatchReader):
        return table_batches(table)
    if hasattr(table, "scanner"):  # A `pyarrow.dataset`, which by default reads far ahead.
        table = table.scanner(batch_readahead=1, fragment_readahead=1)
    return table_batches(table.to_batches())


def file_chunks(
    tables: Iterable[Any], is_mapped: bool = False, has_checked_text: bool = False
) -> Iterator[Chunk]:
    """The chunks of the Arrow record batches or tables that one imported file holds."""
    batches = table_batches(tables if has_checked_text else _with_checked_text(tables), _FILE_CHUNK_BYTES)
    return _encode(batches, splits_structs=False, copies=is_mapped)


def source_of(batches: Iterable[Batch], length: int | None) -> Source:
    # Whoever gives the tables may reuse their memory.
    return Source(_encode(batches, splits_structs=True, copies=True), length)


def table_batches(tables: Iterable[Any], chunk_bytes: int = CHUNK_BYTES) -> Iterator[Batch]:
    """The rows of Arrow tables or record batches, in batches of about a chunk's size."""
    for table in tables:
        if not table.num_rows:
            continue
        names, classes = table.schema.names, classes_in_metadata(table.schema.metadata)
        check_names(names)
        step = rows_per_batch(sum(map(column_bytes, table.columns)), table.num_rows, chunk_bytes)
        for low in range(0, table.num_rows, step):
            yield Batch(dict(zip(names, table.slice(low, step).columns, strict=True)), classes)


def rows_per_batch(size_bytes: int, rows: int, chunk_bytes: int = CHUNK_BYTES) -> int:
    return max(1, min(_MAX_BATCH_ROWS, chunk_bytes * rows // max(size_bytes, 1)))


def column_bytes(column: Any) -> int:
    """About how much memory it takes."""
    if isinstance(column, list):
        first = next((value for value in column if value is not None), None)
        return int(getattr(first, "nbytes", sys.getsizeof(first)) * len(column))
    try:
        return int(column.nbytes)
    except pa.ArrowException:  # Arrow cannot measure a slice of every type.
        return int(column.get_total_buffer_size())


def contiguous(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    arrays = [array for array in column.chunks if len(array)]
    if pa.types.is_dictionary(column.type) or pa.types.is_run_end_encoded(column.type):
        # Joined as they are, the arrays may outgrow the type of their indices.
        arrays = list(map(decoded, arrays))
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def _encode(batches: Iterable[Batch], splits_structs: bool, copies: bool) -> Iterator[Chunk]:
    count = 0
    for batch in batches:
        pending = [batch] if len(batch) else []
        while pending:
            rows = pending.pop()
            try:
                chunk = _chunk(rows, count, ColumnEncoder(count, splits_structs, copies))
            except TooManyRowsError:
                pending += rows.slice(len(rows) // 2, len(rows)), rows.slice(0, len(rows) // 2)
                continue
            count += len(chunk)
            yield chunk


def _chunk(batch: Batch, first_record: int, encoder: ColumnEncoder) -> Chunk:
    Node.of(dict.fromkeys(batch.columns))  # Checks the names.
    members = {}
    for name, column in batch.columns.items():
        if isinstance(column, list):
            members[name] = _encode_values(column, name, first_record)
            continue
        try:
            members[name] = encoder.encode(contiguous(column), str(name))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid, OverflowError) as error:
            # Arrow cannot join the pieces of every type. Of a single row, the error names the record.
            if len(batch) > 1:
                raise TooManyRowsError from None
            raise RecordError(
                f"record {first_record:,}, column {name}: Arrow cannot read its value ({error}). Cast the "
                "column to a simpler type, or leave it out."
            ) from None
    record = Encoded.of_members(members)
    schema = Schema(record.node, tuple(record.fields))
    chunk = Chunk(record.columns, ShapedSchema(schema, schema.static_shapes))
    return with_label_classes(chunk, batch.classes)


def _encode_values(values: list[Any], name: Any, first_record: int) -> Encoded:
    encoder = Encoder()
    encoder.count = first_record
    chunks = list(encoder.encode_records({name: value} for value in values))
    shaped = functools.reduce(ShapedSchema.merged, (chunk.measured_schema for chunk in chunks))
    columns = [
        Column(
            np.concatenate([each.data for each in parts]), np.concatenate([each.lengths for each in parts])
        )
        for parts in zip(*(cast_chunk(chunk, shaped).columns for chunk in chunks), strict=True)
    ]
    return Encoded(shaped.schema.tree.children[0], list(shaped.schema.fields), columns)


def _with_checked_text(tables: Iterable[Any]) -> Iterator[Any]:
    """A file's reader does not check that text is UTF-8, and a record with other text could not be read."""
    count = 0
    for table in tables:
        for name, column in zip(table.schema.names, table.columns, strict=True):
            if "string" in str(column.type) and (row := first_bad_text(column)) is not None:
                raise RecordError(
                    f"record {count + row:,}, column {name}: its text is not UTF-8. Write the column as "
                    "binary, or leave it out with columns=."
                )
        count += table.num_rows
        yield table
