"""Reads a Hugging Face dataset by columns, in the order of its index mapping."""

from collections.abc import Iterator
from typing import Any

from datasets.features.features import require_decoding

from datalayer.errors import RecordError
from datalayer.sources import iterables
from datalayer.sources.arrow import Batch, rows_per_batch, source_of
from datalayer.sources.arrow_columns import check_names
from datalayer.sources.base import Source

# The size of an image's file says little about that of its pixels.
_DECODED_ROWS = 16


def read(dataset: Any) -> Source:
    if isinstance(dataset, dict):
        raise RecordError(f"found Hugging Face's splits {list(dataset)}. Return one of them.")
    # A transform computes the rows as they are read, so the Arrow table does not hold them.
    if dataset.format["type"] == "custom" or dataset.format["format_kwargs"]:
        return iterables.read(dataset)
    return source_of(_batches(dataset), len(dataset))


def _batches(dataset: Any) -> Iterator[Batch]:
    shown = None if dataset.format["output_all_columns"] else dataset.format["columns"]
    names = [name for name in dataset.column_names if shown is None or name in shown]
    check_names(names)
    to_decode = [name for name in names if require_decoding(dataset.features[name])]
    # Slices of the dataset follow `shuffle`, `select` and `filter`. Its table, `dataset.data`, does not.
    tables = dataset.with_format("arrow", columns=names)
    decoded = dataset.with_format(None).select_columns(to_decode) if to_decode else None
    step = _DECODED_ROWS if to_decode else rows_per_batch(dataset.data.nbytes, dataset.data.num_rows)
    for low in range(0, len(dataset), step):
        table = tables[low : low + step]
        values = {} if decoded is None else decoded[low : low + step]
        yield {name: values[name] if name in values else table.column(name) for name in names}
