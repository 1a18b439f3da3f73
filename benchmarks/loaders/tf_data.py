"""tf.data's own two ways to store a dataset, and the steps that all tf.data pipelines here share."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.loaders.base import Loader
from benchmarks.source import Record, runs, stack
from benchmarks.workloads import Column, Workload

FILES = 8


def tensor_dtype(column: Column) -> Any:
    return tf.string if column.dtype == "bytes" else tf.as_dtype(column.dtype)


def batched(workload: Workload, records: Any) -> Any:
    return (records.padded_batch if workload.is_padded else records.batch)(workload.batch_size)


def brighten(workload: Workload, records: Any, setting: str) -> Any:
    """A map over single records, and then a batch. It leaves each value as it was, for the checksum."""

    def there_and_back(record: Record) -> Record:
        return record | {"image": tf.cast(tf.cast(record["image"], tf.float32) + 0.25, tf.uint8)}

    calls = tf.data.AUTOTUNE if "parallel map" in setting else None
    options = tf.data.Options()
    if "unfused" in setting:
        options.experimental_optimization.map_parallelization = False
        options.experimental_optimization.map_and_batch_fusion = False
    batches = batched(workload, records.map(there_and_back, calls))
    return batches.prefetch(tf.data.AUTOTUNE).with_options(options)


class TfDataLoader(Loader):
    """Resumes from a checkpoint of its iterator."""

    def save_position(self, batches: int, path: Path) -> None:
        iterator = iter(self.read())
        for _ in itertools.islice(iterator, batches):
            pass
        tf.train.Checkpoint(iterator=iterator).write(str(path))

    def resume(self, batches: int, path: Path) -> Any:
        iterator = iter(self.read())
        tf.train.Checkpoint(iterator=iterator).read(str(path)).assert_consumed()
        return iterator

    def _finished(self, records: Any) -> Any:
        shuffled = records.shuffle(self.workload.shuffle_buffer)
        return batched(self.workload, shuffled).prefetch(tf.data.AUTOTUNE)

    def _dataset_of(self, records: Iterator[Record]) -> Any:
        """Records cross into TensorFlow many at a time: `from_generator` is slow for each element."""
        columns = self.workload.columns

        def chunks() -> Iterator[Record]:
            for run in runs(records, self.workload.batch_size):
                yield {c.name: _as_chunk(c, [record[c.name] for record in run]) for c in columns}

        def restored(record: Record) -> Record:
            vectors = (column for column in columns if column.is_padded)
            return record | {c.name: tf.io.decode_raw(record[c.name], c.dtype) for c in vectors}

        specs = {
            c.name: tf.TensorSpec([None], tf.string)
            if c.shape is None
            else tf.TensorSpec([None, *c.shape], c.dtype)
            for c in columns
        }
        dataset = tf.data.Dataset.from_generator(chunks, output_signature=specs).unbatch()
        return dataset.map(restored) if self.workload.is_padded else dataset


class Saved(TfDataLoader):
    settings = ("serial files", "parallel files")
    shuffle = f"{FILES} files, then a buffer"

    def write(self, records: Iterator[Record]) -> None:
        numbered = self._dataset_of(records).enumerate()
        numbered.save(str(self.folder), shard_func=lambda number, _: number % FILES)

    def read(self) -> Any:
        calls = tf.data.AUTOTUNE if self.setting == "parallel files" else None

        def read_files(files: Any) -> Any:
            return files.shuffle(FILES).interleave(lambda file: file, FILES, self.workload.batch_size, calls)

        numbered = tf.data.Dataset.load(str(self.folder), reader_func=read_files)
        # After the batch, where dropping the numbers costs next to nothing.
        return self._finished(numbered).map(lambda _, batch: batch)


class Cached(TfDataLoader):
    shuffle = "a buffer"

    def write(self, records: Iterator[Record]) -> None:
        self._cached(records).reduce(0, lambda count, _: count)

    def read(self) -> Any:
        return self._finished(self._cached(iter(())))

    def _cached(self, records: Iterator[Record]) -> Any:
        return self._dataset_of(records).cache(str(self.folder / "cache"))


def _as_chunk(column: Column, values: list[Any]) -> Any:
    return np.array(list(map(bytes, values)), object) if column.shape is None else stack(column, values)
