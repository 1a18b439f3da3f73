"""Reads a Parquet file a few pages at a time, however large its row groups are."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from datalayer.records.chunks import Chunk
from datalayer.sources.files.problems import Report
from datalayer.sources.files.tables import explain_damage, read_table

_BATCH_BYTES = 2**23
_MAX_BATCH_ROWS = 2**16
_FIRST_BATCH_ROWS = 16
_COLUMN_BUFFER_BYTES = 2**16


def read(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return read_table(file, lambda plain: _batches(plain, columns, report), columns, report, is_mapped=False)


def _batches(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Any]:
    import pyarrow.parquet as pq  # After `tables` has explained that it is missing.

    from datalayer.sources.files.parquet_times import exact_unit

    def open_in(unit: str) -> Any:
        return pq.ParquetFile(
            file,
            pre_buffer=False,
            buffer_size=_COLUMN_BUFFER_BYTES,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=unit,
        )

    try:
        parquet = open_in("us")
    except Exception as error:
        report("", explain_damage(error, "Parquet"))
        return
    # By the paths of the leaves, since `ParquetFile` would take a dot in a name for a struct's field.
    paths = parquet.reader.column_paths
    leaves = [index for index, path in enumerate(paths) if columns is None or path[0] in columns]
    if (unit := exact_unit(open_in, parquet, leaves)) != "us":
        parquet = open_in(unit)
    groups, end = _RowGroups(parquet, leaves), 0
    with ThreadPoolExecutor(1, thread_name_prefix="datalayer-parquet") as pool:
        for number in range(parquet.num_row_groups):
            done, end = end, end + parquet.metadata.row_group(number).num_rows
            batches = groups.read(number)
            try:
                # The next batch is unpacked while this one is stored.
                coming = pool.submit(next, batches, None)
                while (batch := coming.result()) is not None:
                    coming = pool.submit(next, batches, None)
                    done += batch.num_rows
                    yield batch
            except Exception as error:
                report(f"rows {min(done + 1, end):,} to {end:,}", explain_damage(error, "Parquet"))
                continue
            if done < end:
                report(
                    f"rows {done + 1:,} to {end:,}",
                    "they are missing, so the file is damaged. Copy it again.",
                )


class _RowGroups:
    """Reads batches of about the same bytes, by what the last one took and what the file says."""

    def __init__(self, parquet: Any, leaves: list[int]) -> None:
        self._parquet, self._leaves, self._rows = parquet, leaves, _FIRST_BATCH_ROWS

    def read(self, number: int) -> Iterator[Any]:
        group, reader = self._parquet.metadata.row_group(number), self._parquet.reader
        if not group.num_rows:
            return
        # This is only a bound from below: a dictionary holds a repeated value once.
        size = sum(group.column(index).total_uncompressed_size for index in self._leaves)
        max_rows = _rows_that_fit(group.num_rows, size)
        for batch in reader.iter_batches(
            min(self._rows, max_rows), [number], self._leaves, use_threads=False
        ):
            self._rows = min(8 * self._rows, _rows_that_fit(batch.num_rows, batch.get_total_buffer_size()))
            reader.set_batch_size(min(self._rows, max_rows))
            yield batch


def _rows_that_fit(rows: int, size_bytes: int) -> int:
    return max(1, min(_MAX_BATCH_ROWS, _BATCH_BYTES * rows // max(size_bytes, 1)))
