"""Reads a Hugging Face dataset by columns, in the order of its index mapping."""

from collections.abc import Iterator
from typing import Any

from datasets import IterableDataset
from datasets.features.features import require_decoding

from datalayer.errors import RecordError
from datalayer.sources import iterables
from datalayer.sources.arrow import Batch, rows_per_batch, source_of
from datalayer.sources.arrow_types import check_names
from datalayer.sources.base import Source
from datalayer.sources.class_labels import Classes, classes_in_features, with_label_classes

# The size of an image's file says little about that of its pixels.
_DECODED_ROWS = 16


def read(dataset: Any) -> Source:
    if isinstance(dataset, dict):
        raise RecordError(f"found Hugging Face's splits {list(dataset)}. Return one of them.")
    # A transform computes the rows as they are read, so neither the table nor the features describe them.
    if not isinstance(dataset, IterableDataset) and dataset.format["type"] == "custom":
        return iterables.read(dataset)
    if isinstance(dataset, IterableDataset) or dataset.format["format_kwargs"]:
        source, classes = iterables.read(dataset), _classes(dataset)
        return Source((with_label_classes(chunk, classes) for chunk in source.chunks), source.length)
    return source_of(_batches(dataset), len(dataset))


def _classes(dataset: Any) -> Classes:
    return classes_in_features(dataset.features.to_dict()) if dataset.features else {}


def _batches(dataset: Any) -> Iterator[Batch]:
    shown = None if dataset.format["output_all_columns"] else dataset.format["columns"]
    names = [name for name in dataset.column_names if shown is None or name in shown]
    check_names(names)
    to_decode = [name for name in names if require_decoding(dataset.features[name])]
    # Slices of the dataset follow `shuffle`, `select` and `filter`. Its table, `dataset.data`, does not.
    tables = dataset.with_format("arrow", columns=names)
    decoded = dataset.with_format(None).select_columns(to_decode) if to_decode else None
    step = _DECODED_ROWS if to_decode else rows_per_batch(dataset.data.nbytes, dataset.data.num_rows)
    classes = _classes(dataset)
    for low in range(0, len(dataset), step):
        table = tables[low : low + step]
        values = {} if decoded is None else decoded[low : low + step]
        yield Batch({name: values[name] if name in values else table.column(name) for name in names}, classes)
