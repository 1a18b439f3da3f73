"""Stores a Spark DataFrame. Executors write the shards, and the driver gets only their names."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic
import xxhash
from pyspark import TaskContext

from datalayer.building.content import Content, ContentMeter
from datalayer.building.spark_uploads import Uploads
from datalayer.errors import RecordError, StorageError
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import WriteOptions, encode_shard, group_into_shards
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.sources.arrow import source_of, table_batches
from datalayer.sources.spark import one_value_batch, storable, translate_executor_errors
from datalayer.stores.base import Store


@dataclass(frozen=True)
class _Partition:
    """What one partition held, and where it is now."""

    content: Content
    shards: list[Shard]


_PARTITION = pydantic.TypeAdapter(_Partition)


def write_frame(
    frame: Any, store: Store, key: DatasetKey, build: str, options: WriteOptions
) -> tuple[list[Shard], Content]:
    """The shards in record order. Spark reports one attempt of each task, and only its shards are kept."""
    uploads = Uploads(store, key, build)
    task = functools.partial(_write_partition, frame.columns, uploads, options)
    job = storable(frame).mapInArrow(task, "receipt binary")
    keep = uploads.open()
    try:
        with translate_executor_errors():
            partitions = [_PARTITION.validate_json(bytes(row[0])) for row in job.collect()]
        content = _combined(partitions)
    except BaseException:
        with contextlib.suppress(StorageError):
            uploads.close(keep)
        raise
    shards = [shard for written in partitions for shard in written.shards]
    uploads.close(keep | set(map(key.shard, shards)))
    return shards, content


def _write_partition(
    names: list[str], uploads: Uploads, options: WriteOptions, batches: Iterator[Any]
) -> Iterator[Any]:
    partition, meter = TaskContext.get().partitionId(), ContentMeter()
    source = source_of(table_batches(batch.rename_columns(names) for batch in batches), None)
    try:
        groups = group_into_shards(meter.measure(source.chunks), options.shard_bytes)
        shards = [uploads.put(encode_shard(group, options.compress)) for group in groups]
    except RecordError as error:
        raise RecordError(f"partition {partition}, {error}") from None
    if shards:
        written = _Partition(meter.content(), shards)
        yield one_value_batch("receipt", _PARTITION.dump_json(written))


def _combined(partitions: Sequence[_Partition]) -> Content:
    contents = [written.content for written in partitions]
    if len(contents) == 1:
        return contents[0]
    schemas = [content.shaped_schema for content in contents if content.shaped_schema]
    return Content(
        functools.reduce(ShapedSchema.merged, schemas) if schemas else None,
        sum(content.records for content in contents),
        sum(content.plain_bytes for content in contents),
        xxhash.xxh3_128_hexdigest("".join(content.digest for content in contents).encode()),
    )
