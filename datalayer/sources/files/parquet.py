"""Reads a Parquet file a few pages at a time, however large its row groups are."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from datalayer.records.chunks import Chunk
from datalayer.sources.files.problems import Report
from datalayer.sources.files.tables import explain_damage, read_table

_BATCH_BYTES = 2**22
_MAX_BATCH_ROWS = 2**16
_FIRST_BATCH_ROWS = 16
_COLUMN_BUFFER_BYTES = 2**16


def read(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return read_table(file, lambda plain: _batches(plain, columns, report), columns, report)


def _batches(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Any]:
    import pyarrow.parquet as pq  # After `tables` has explained that it is missing.

    try:
        parquet = pq.ParquetFile(
            file, pre_buffer=False, buffer_size=_COLUMN_BUFFER_BYTES, page_checksum_verification=True
        )
    except Exception as error:
        report("", explain_damage(error, "Parquet"))
        return
    # By the paths of the leaves, since `ParquetFile` would take a dot in a name for a struct's field.
    paths = parquet.reader.column_paths
    leaves = [index for index, path in enumerate(paths) if columns is None or path[0] in columns]
    end, rows = 0, _FIRST_BATCH_ROWS
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        done, end = end, end + group.num_rows
        if not group.num_rows:
            continue
        size = sum(group.column(index).total_uncompressed_size for index in leaves)
        most = max(1, min(_MAX_BATCH_ROWS, _BATCH_BYTES * group.num_rows // max(size, 1)))
        try:
            for batch in parquet.reader.iter_batches(min(rows, most), [number], leaves, use_threads=False):
                batch.validate(full=True)
                # The stored size is only a bound from below: a dictionary holds a repeated value once.
                fitting = _BATCH_BYTES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
                rows = max(1, min(fitting, 8 * rows, _MAX_BATCH_ROWS))
                parquet.reader.set_batch_size(min(rows, most))
                done += batch.num_rows
                yield batch
        except Exception as error:
            report(f"rows {done + 1:,} to {end:,}", explain_damage(error, "Parquet"))
            continue
        if done < end:
            report(
                f"rows {done + 1:,} to {end:,}", "they are missing, so the file is damaged. Copy it again."
            )
