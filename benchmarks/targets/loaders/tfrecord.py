"""Uncompressed TFRecord files of tf.train.Example, parsed a batch at a time.

Its shuffle is not uniform: it takes turns among 8 files, and then has a buffer.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.source import Batch, Record
from benchmarks.targets.workloads import Column

_FILES = 8


class TfRecord(Loader):
    def write(self, records: Iterator[Record]) -> None:
        # One example is refilled, which is several times faster than making a new one.
        example = tf.train.Example()
        slots = [(column, _slot(example, column)) for column in self.workload.columns]
        with contextlib.ExitStack() as stack:
            paths = [str(self.folder / f"{number}.tfrecord") for number in range(_FILES)]
            writers = [stack.enter_context(tf.io.TFRecordWriter(path)) for path in paths]
            for index, record in enumerate(records):
                for column, slot in slots:
                    # An array as one byte string parses far faster than as a list of numbers.
                    slot[0] = record[column.name] if column.is_scalar else bytes(record[column.name])
                writers[index % _FILES].write(example.SerializeToString())

    def epochs(self) -> Iterator[Iterable[Batch]]:
        return itertools.repeat(self._parsed().prefetch(tf.data.AUTOTUNE))

    def _parsed(self) -> Any:
        free = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
        buffer_bytes = 0 if "unbuffered" in self.setting else None
        return (
            tf.data.Dataset.list_files(str(self.folder / "*.tfrecord"), shuffle=True)
            .interleave(
                lambda path: tf.data.TFRecordDataset(path, buffer_size=buffer_bytes),
                cycle_length=_FILES,
                # With the default block of one record, readers spend more time on hand-overs than on reading.
                block_length=self.workload.batch_size,
                **(free if "parallel" in self.setting else {}),
            )
            .shuffle(self.workload.shuffle_buffer)
            .batch(self.workload.batch_size)
            .map(self._parse, **free)
        )

    def _parse(self, examples: Any) -> Record:
        columns = self.workload.columns
        features = {c.name: tf.io.FixedLenFeature([], c.dtype if c.is_scalar else tf.string) for c in columns}
        parsed = tf.io.parse_example(examples, features)
        return {column.name: _decode(column, parsed[column.name]) for column in columns}


def _slot(example: Any, column: Column) -> Any:
    feature = example.features.feature[column.name]
    if not column.is_scalar:
        feature.bytes_list.value.append(b"")
        return feature.bytes_list.value
    values = (feature.int64_list if column.dtype == "int64" else feature.float_list).value
    values.append(0)
    return values


def _decode(column: Column, values: Any) -> Any:
    if column.is_padded:
        longest = tf.reduce_max(tf.strings.length(values))
        return tf.io.decode_raw(values, column.dtype, fixed_length=longest)
    return tf.reshape(tf.io.decode_raw(values, column.dtype), (-1, *column.shape)) if column.shape else values
