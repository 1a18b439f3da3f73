"""Stores a Spark DataFrame. Executors write the shards, and the driver hears only their names."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pydantic
import xxhash
from pyspark import TaskContext
from pyspark.sql import functions, types

from datalayer.building.spark_uploads import Uploads
from datalayer.building.writing import Content, ContentDigest
from datalayer.errors import RecordError, StorageError, UsageError
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import encode_shard, group_into_shards
from datalayer.records.chunks import Chunk
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.revisions.factory import WriteOptions
from datalayer.sources.arrow import Batch, BatchEncoder, table_batches
from datalayer.sources.arrow_columns import check_names, unsupported
from datalayer.stores.base import Store

_PLAIN_TYPES = (
    *(types.BooleanType, types.IntegralType, types.FloatType, types.DoubleType),
    *(types.StringType, types.CharType, types.VarcharType, types.BinaryType),
    *(types.DateType, types.TimestampType, types.TimestampNTZType, types.DayTimeIntervalType),
)
_OUR_ERROR = re.compile(r"datalayer\.errors\.(Record|Storage|Unreachable)Error: (.+)")
_NO_MODULE = re.compile(r"No module named '(datalayer|pyarrow)'")


@dataclass(frozen=True)
class _Receipt:
    """What one partition held, and where it is now."""

    partition: int
    content: Content
    shards: list[Shard]


_RECEIPT = pydantic.TypeAdapter(_Receipt)


def write_frame(
    frame: Any, store: Store, key: DatasetKey, build: str, options: WriteOptions
) -> tuple[list[Shard], Content]:
    """The shards in record order. Spark reports one attempt of each task, and only its shards are kept."""
    uploads = Uploads(store, key, build)
    task = functools.partial(_write_partition, frame.columns, uploads, options)
    job = _storable(frame).mapInArrow(task, "receipt binary")
    keep = uploads.open()
    try:
        with _in_our_words():
            receipts = [_RECEIPT.validate_json(bytes(row[0])) for row in job.collect()]
        content = _combined(receipts)
    except BaseException:
        with contextlib.suppress(StorageError):
            uploads.close(keep)
        raise
    shards = [shard for receipt in receipts for shard in receipt.shards]
    uploads.close(keep | set(map(key.shard, shards)))
    return shards, content


def streamed_batches(frame: Any) -> Iterator[Batch]:
    """The rows, brought to the driver one partition at a time."""
    job = _storable(frame).mapInArrow(functools.partial(_pack_partition, frame.columns), "batch binary")
    with _in_our_words():
        for row in job.toLocalIterator():
            yield from table_batches(pa.ipc.open_stream(row[0]))


def _storable(frame: Any) -> Any:
    check_names(frame.columns)
    # By position, because Spark reads dots and backticks in a name as syntax, and ignores its case.
    numbered = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
    pairs = zip(numbered.columns, frame.schema.fields, strict=True)
    return numbered.select(
        *(_converted(numbered[name], field.dataType, field.name).alias(name) for name, field in pairs)
    )


def _converted(column: Any, kind: Any, path: str) -> Any:
    """The column with arrays for its ML vectors. Dense and sparse ones mix freely, so all become dense."""
    if not _holds_vectors(kind, path):
        return column
    if isinstance(kind, types.ArrayType):
        return functions.transform(column, lambda item: _converted(item, kind.elementType, path))
    if isinstance(kind, types.StructType):
        value = functions.struct(
            *(_converted(column[f.name], f.dataType, f"{path}.{f.name}").alias(f.name) for f in kind.fields)
        )
    else:
        from pyspark.ml.functions import vector_to_array

        value = vector_to_array(column)
    return functions.when(column.isNotNull(), value)


def _holds_vectors(kind: Any, path: str) -> bool:
    """Also refuses a type that cannot be stored, before any task runs."""
    if isinstance(kind, types.ArrayType):
        return _holds_vectors(kind.elementType, path)
    if isinstance(kind, types.StructType):
        check_names(kind.names, path)
        found = [_holds_vectors(field.dataType, f"{path}.{field.name}") for field in kind.fields]
        return any(found)
    if type(kind).__name__ == "VectorUDT":
        return True
    if not isinstance(kind, _PLAIN_TYPES):
        raise unsupported(path, kind.simpleString())
    return False


def _write_partition(
    names: list[str], uploads: Uploads, options: WriteOptions, batches: Iterator[Any]
) -> Iterator[Any]:
    partition, encoder, digest = TaskContext.get().partitionId(), BatchEncoder(), ContentDigest()
    plain_bytes = 0

    def chunks() -> Iterator[Chunk]:
        nonlocal plain_bytes
        for chunk in encoder.encode(table_batches(batch.rename_columns(names) for batch in batches)):
            plain_bytes += sum(len(column.data) for column in chunk.columns)
            digest.update(chunk)
            yield chunk

    try:
        groups = group_into_shards(chunks(), options.shard_bytes)
        shards = [uploads.put(encode_shard(group, options.compress)) for group in groups]
    except RecordError as error:
        raise RecordError(f"partition {partition}, {error}") from None
    if shards:
        content = Content(encoder.form, encoder.count, plain_bytes, digest.hexdigest(encoder.schema))
        yield _one_value("receipt", _RECEIPT.dump_json(_Receipt(partition, content, shards)))


def _pack_partition(names: list[str], batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        named, sink = batch.rename_columns(names), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, named.schema) as stream:
            stream.write_batch(named)
        yield _one_value("batch", sink.getvalue().to_pybytes())


def _one_value(name: str, value: bytes) -> Any:
    return pa.record_batch({name: pa.array([value], pa.binary())})


def _combined(receipts: Sequence[_Receipt]) -> Content:
    contents = [receipt.content for receipt in receipts]
    if len(contents) == 1:
        return contents[0]
    forms = [content.form for content in contents if content.form]
    return Content(
        functools.reduce(ShapedSchema.merged, forms) if forms else None,
        sum(content.records for content in contents),
        sum(content.plain_bytes for content in contents),
        xxhash.xxh3_128_hexdigest("".join(content.digest for content in contents).encode()),
    )


@contextlib.contextmanager
def _in_our_words() -> Iterator[None]:
    """Spark hands an executor's error to the driver as text."""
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
