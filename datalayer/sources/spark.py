"""Reads a Spark DataFrame through the driver. In `building/spark.py` the executors write it themselves."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import functions, types

from datalayer.errors import RecordError, StorageError, UsageError
from datalayer.sources.arrow import Batch, source_of, table_batches
from datalayer.sources.arrow_types import check_names
from datalayer.sources.base import Source

# Spark does not hand these to Python as Arrow.
_INTERVALS = (types.YearMonthIntervalType, types.CalendarIntervalType)
_OUR_ERROR = re.compile(r"datalayer\.errors\.(Record|Storage|Unreachable)Error: (.+)")
_NO_MODULE = re.compile(r"No module named '(datalayer|pyarrow)'")


def read(frame: Any) -> Source:
    return source_of(_batches(frame), None)


def _batches(frame: Any) -> Iterator[Batch]:
    """The rows, brought to the driver one partition at a time."""
    job = storable(frame).mapInArrow(functools.partial(_pack_partition, frame.columns), "batch binary")
    with translate_executor_errors():
        for row in job.toLocalIterator():
            yield from table_batches(pa.ipc.open_stream(row[0]))


def storable(frame: Any) -> Any:
    """The frame with numbered columns, and with arrays for ML vectors and text for variants and intervals."""
    check_names(frame.columns)
    # By position, because Spark reads dots and backticks in a name as syntax, and ignores its case.
    numbered = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
    pairs = zip(numbered.columns, frame.schema.fields, strict=True)
    return numbered.select(
        *(_converted(numbered[name], field.dataType, field.name).alias(name) for name, field in pairs)
    )


def _converted(column: Any, kind: Any, path: str) -> Any:
    """The column in types that mean the same outside Spark."""
    if not _needs_conversion(kind, path):
        return column
    if isinstance(kind, types.ArrayType):
        return functions.transform(column, lambda item: _converted(item, kind.elementType, path))
    if isinstance(kind, types.MapType):
        keyed = functions.transform_keys(column, lambda key, _: _converted(key, kind.keyType, path))
        return functions.transform_values(keyed, lambda _, value: _converted(value, kind.valueType, path))
    if isinstance(kind, types.StructType):
        value = functions.struct(
            *(_converted(column[f.name], f.dataType, f"{path}.{f.name}").alias(f.name) for f in kind.fields)
        )
    elif isinstance(kind, types.VariantType):
        value = functions.to_json(column)
    elif isinstance(kind, _INTERVALS):
        value = column.cast("string")
    else:
        from pyspark.ml.functions import vector_to_array  # Slow to load.

        # Dense and sparse vectors mix freely, so all become dense.
        value = vector_to_array(column)
    return functions.when(column.isNotNull(), value)


def _needs_conversion(kind: Any, path: str) -> bool:
    if isinstance(kind, types.ArrayType):
        return _needs_conversion(kind.elementType, path)
    if isinstance(kind, types.MapType):
        return _needs_conversion(kind.keyType, path) | _needs_conversion(kind.valueType, path)
    if isinstance(kind, types.StructType):
        check_names(kind.names, path)
        found = [_needs_conversion(field.dataType, f"{path}.{field.name}") for field in kind.fields]
        return any(found)
    return type(kind).__name__ == "VectorUDT" or isinstance(kind, (types.VariantType, *_INTERVALS))


def _pack_partition(names: list[str], batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        named, sink = batch.rename_columns(names), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, named.schema) as stream:
            stream.write_batch(named)
        yield one_value_batch("batch", sink.getvalue().to_pybytes())


def one_value_batch(name: str, value: bytes) -> Any:
    return pa.record_batch({name: pa.array([value], pa.binary())})


@contextlib.contextmanager
def translate_executor_errors() -> Iterator[None]:
    """Raise our own error again. Spark hands an executor's error to the driver only as text."""
    try:
        yield
    except Exception as error:
        if found := _OUR_ERROR.search(str(error)):
            raise (RecordError if found[1] == "Record" else StorageError)(found[2]) from None
        if found := _NO_MODULE.search(str(error)):
            raise UsageError(
                f"The Python of Spark's executors has no {found[1]}. Install this project there with its "
                "[spark] extra, and name that Python in PYSPARK_PYTHON before Spark starts."
            ) from None
        raise
