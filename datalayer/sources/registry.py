"""Chooses the reader for whatever a factory returned.

To add a kind of source, write a module in this package whose `read(value)` returns a `Source`, and add a
row to `_KINDS`. A reader is imported only when its kind turns up, so nobody needs another's library.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from types import GeneratorType
from typing import Any, NamedTuple

from datalayer.errors import MissingDependencyError
from datalayer.sources import iterables
from datalayer.sources.base import Source


class _Kind(NamedTuple):
    reader: str
    """The module of this package that reads it."""
    module: str
    classes: tuple[str, ...]
    """The names in `module` of the classes that it reads."""
    needs_arrow: tuple[str, str] | None = None
    """If its library works without pyarrow and the reader does not: what to call it, and the extra."""


_SPARK = _Kind("spark", "pyspark.sql", ("DataFrame",), ("A Spark DataFrame", "spark"))
_KINDS = (
    _Kind("tf_data", "tensorflow", ("data.Dataset",)),
    _SPARK,
    _Kind("pandas", "pandas", ("DataFrame",), ("A pandas DataFrame", "frames")),
    _Kind("arrow", "pyarrow", ("Table", "RecordBatch", "RecordBatchReader")),
    _Kind("arrow", "pyarrow.dataset", ("Dataset", "Scanner")),
    # By submodule, because many projects have a `datasets.py` of their own.
    _Kind("hugging_face", "datasets.arrow_dataset", ("Dataset",)),
    _Kind("hugging_face", "datasets.iterable_dataset", ("IterableDataset",)),
    _Kind("hugging_face", "datasets.dataset_dict", ("DatasetDict", "IterableDatasetDict")),
)


def open_source(value: Any) -> Source:
    """A value of no listed kind is read as an iterable of records, or of tables."""
    kind = _kind_of(value)
    if kind is None:
        return iterables.read(value, _read_tables)
    source: Source = _module(kind.reader).read(value)
    return source


def is_spark_frame(value: Any) -> bool:
    return _kind_of(value) is _SPARK


def _read_tables(first: Any, items: Iterator[Any]) -> Source | None:
    if _batches_of(first) is None:
        return None
    source: Source = _module("table_series").read(items, _batches_of)
    return source


def _batches_of(value: Any) -> Any:
    """The batches of an Arrow table or a pandas frame, and None for anything else."""
    kind = _kind_of(value)
    return _module(kind.reader).batches(value) if kind and kind.reader in ("arrow", "pandas") else None


def _module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


def _kind_of(value: Any) -> _Kind | None:
    if type(value) in (list, tuple, dict, GeneratorType):  # A build may ask this for each of a million parts.
        return None
    for kind in _KINDS:
        if any(_is_instance(value, kind.module, name) for name in kind.classes):
            if kind.needs_arrow and importlib.util.find_spec("pyarrow") is None:
                raise MissingDependencyError(kind.needs_arrow[0], "pyarrow", kind.needs_arrow[1])
            return kind
    return None


def _is_instance(value: Any, module: str, name: str) -> bool:
    """This imports nothing: a class whose module is not loaded has no instances."""
    found = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
    )
    return isinstance(found, type) and isinstance(value, found)
