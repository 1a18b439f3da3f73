"""What the readers of Parquet and Arrow files share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from datalayer.errors import MissingDependencyError

try:
    import pyarrow as pa
except ImportError as missing:
    raise MissingDependencyError("A Parquet or Arrow file", "pyarrow", "files") from missing

from datalayer.records.chunks import CHUNK_BYTES, Chunk
from datalayer.sources.arrow import file_chunks
from datalayer.sources.files.problems import CUT_OFF, Report, is_disk_error
from datalayer.sources.files.unpacking import seekable

_MAX_JOINED = 1024


def explain_damage(error: Exception, kind: str) -> str:
    """Raises the error again unless the file's bytes caused it."""
    parsing = isinstance(error, pa.ArrowException | OSError | UnicodeDecodeError)
    if not parsing or isinstance(error, MemoryError) or is_disk_error(error):
        raise error
    detail = " ".join(str(error).split())[:200].rstrip(".")
    return f"it is cut off or damaged, or is no {kind} file ({detail}). Copy or write it again."


def read_table(
    file: BinaryIO,
    batches_of: Callable[[BinaryIO], Iterable[Any]],
    columns: Sequence[str] | None,
    report: Report,
    is_mapped: bool,
) -> Iterator[Chunk]:
    with seekable(file) as (plain, cut_off):
        if cut_off:
            report("", CUT_OFF)
            return
        tables = _joined(batches_of(plain))
        yield from file_chunks(
            tables if columns is None else (_select(table, columns) for table in tables), is_mapped
        )


def _joined(batches: Iterable[Any]) -> Iterator[Any]:
    """A file that was written a row at a time would otherwise make a chunk of each row."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.get_total_buffer_size()
        if size >= CHUNK_BYTES // 4 or len(waiting) == _MAX_JOINED:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _select(table: Any, columns: Sequence[str]) -> Any:
    for name in set(columns) - set(table.column_names):
        table = table.append_column(name, pa.nulls(table.num_rows))
    # By number, so that a name that two columns have is refused as it is without `columns`.
    return table.select([index for name in columns for index in table.schema.get_all_field_indices(name)])
