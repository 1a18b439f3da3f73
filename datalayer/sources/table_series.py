"""Reads tables that follow one another, such as the frames of `read_csv(chunksize=)`, as one table."""

import collections
import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from datalayer.errors import RecordError
from datalayer.sources.arrow import Batch, column_bytes, contiguous, source_of
from datalayer.sources.base import Source

_MAX_HELD_BYTES = 256 * 2**20
_COLUMN_OVERHEAD_BYTES = 512


def read(tables: Iterable[Any], batches_of: Callable[[Any], Iterator[Batch] | None]) -> Source:
    """`batches_of` gives the batches of a table, and None for anything else."""
    return source_of(_with_gaps_as_nulls(_batches(tables, batches_of)), None)


def _batches(tables: Iterable[Any], batches_of: Callable[[Any], Iterator[Batch] | None]) -> Iterator[Batch]:
    for number, table in enumerate(tables):
        batches = batches_of(table)
        if batches is None:
            raise RecordError(
                f"item {number:,} is a {type(table).__name__}, but those before it are tables. Give only "
                "tables, or only records."
            )
        yield from batches


def _with_gaps_as_nulls(batches: Iterable[Batch]) -> Iterator[Batch]:
    """pandas fills a column with NaN if a frame has no value for it, even where other frames hold text.

    So such a batch is held back until another shows whether the column holds numbers.
    """
    holds_numbers: dict[Any, bool] = {}
    held: collections.deque[tuple[Batch, set[Any]]] = collections.deque()
    held_bytes = 0
    for batch in batches:
        blank = {name for name, column in batch.columns.items() if batch.from_pandas and _all_nan(column)}
        for name in batch.columns.keys() - blank - holds_numbers.keys():
            if not _all_null(batch.columns[name]):
                holds_numbers[name] = _holds_numbers(batch.columns[name])
        if not held and holds_numbers.keys() >= blank:
            yield _resolved(batch, blank, holds_numbers)
            continue
        held.append((_copied(batch), blank))
        held_bytes += _size_bytes(held[-1][0])
        while held and (holds_numbers.keys() >= held[0][1] or held_bytes > _MAX_HELD_BYTES):
            held_bytes -= _size_bytes(held[0][0])
            yield _resolved(*held.popleft(), holds_numbers)
    yield from (_resolved(batch, blank, holds_numbers) for batch, blank in held)


def _all_null(column: Any) -> bool:
    return not isinstance(column, list) and column.null_count == len(column)


def _all_nan(column: Any) -> bool:
    if isinstance(column, list) or column.type != pa.float64() or column.null_count:
        return False
    return bool(pc.all(pc.is_nan(column)).as_py())


def _holds_numbers(column: Any) -> bool:
    return not isinstance(column, list) and (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    )


def _resolved(batch: Batch, blank: set[Any], holds_numbers: dict[Any, bool]) -> Batch:
    empty = [name for name in blank if not holds_numbers.get(name, True)]
    empty += [name for name, column in batch.columns.items() if batch.from_pandas and _all_null(column)]
    return replace(batch, columns={**batch.columns, **dict.fromkeys(empty, pa.nulls(len(batch)))})


def _copied(batch: Batch) -> Batch:
    """Whoever gives the tables may reuse their memory."""
    return replace(batch, columns={name: _copy(column) for name, column in batch.columns.items()})


def _copy(column: Any) -> Any:
    return copy.deepcopy(column) if isinstance(column, list) else pa.concat_arrays([contiguous(column)])


def _size_bytes(batch: Batch) -> int:
    return sum(_COLUMN_OVERHEAD_BYTES + column_bytes(column) for column in batch.columns.values())
