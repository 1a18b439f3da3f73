"""Reads Arrow's file format, which is also Feather 2, its stream format, and Feather 1."""

import mmap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from datalayer.records.chunks import Chunk
from datalayer.sources.files.problems import Report
from datalayer.sources.files.tables import explain_damage, read_table

_FILE_SIGNATURE = b"ARROW1"
_FEATHER_1_SIGNATURE = b"FEA1"
_END = b"\xff\xff\xff\xff\0\0\0\0"
_NO_END = "the stream has no end mark, so it is cut off or its writer was not closed. Copy or write it again."
_MORE_FOLLOWS = "more data follows the end of the stream. Keep one stream a file."


def read(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return read_table(file, lambda plain: _batches(plain, report), columns, report, is_mapped=True)


def _batches(file: BinaryIO, report: Report) -> Iterator[Any]:
    import pyarrow as pa  # After `tables` has explained that it is missing.

    head = file.read(8)
    has_index = head.startswith(_FILE_SIGNATURE)
    file.seek(0)
    mapped = _mapped(file)
    source = file if mapped is None else pa.BufferReader(mapped)
    if head.startswith(_FEATHER_1_SIGNATURE):
        yield from _of_feather_1(source, report)
        return
    try:
        reader = pa.ipc.open_file(source) if has_index else pa.ipc.open_stream(source)
    except Exception as error:
        report("", explain_damage(error, "Arrow"))
        return
    if has_index:
        yield from _of_file(reader, report)
    else:
        # Before Arrow 0.15, neither a message nor the end had the prefix.
        yield from _of_stream(reader, source, _END if head.startswith(_END[:4]) else _END[4:], report)


def _mapped(file: BinaryIO) -> mmap.mmap | None:
    """Arrow reads a whole batch at once, which may be the whole file. Mapped, that takes no heap."""
    try:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):  # It is not on a disk, or is empty.
        return None


def _of_feather_1(source: Any, report: Report) -> Iterator[Any]:
    """It is one batch, and never compressed."""
    import pyarrow.feather

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Ff]eather")  # That the format is deprecated.
            table = pyarrow.feather.read_table(source)
        table.validate(full=True)
    except Exception as error:
        report("", explain_damage(error, "Feather"))
    else:
        yield from table.to_batches()


def _of_file(reader: Any, report: Report) -> Iterator[Any]:
    for number in range(reader.num_record_batches):
        try:
            batch = reader.get_batch(number)
            batch.validate(full=True)
        except Exception as error:
            report(f"batch {number + 1:,}", explain_damage(error, "Arrow"))
        else:
            yield batch


def _of_stream(reader: Any, source: Any, end_mark: bytes, report: Report) -> Iterator[Any]:
    done = 0
    try:
        for batch in reader:
            batch.validate(full=True)
            done += batch.num_rows
            yield batch
    except Exception as error:
        report(f"from row {done + 1:,} on", explain_damage(error, "Arrow"))
        return
    # Arrow takes the end of the file for the end of the stream, so a killed writer would go unnoticed.
    source.seek(source.tell() - len(end_mark))
    rest = source.read(len(end_mark) + 1)
    if rest != end_mark:
        reason = _MORE_FOLLOWS if rest.startswith(end_mark) else _NO_END
        report(f"from row {done + 1:,} on", reason)
