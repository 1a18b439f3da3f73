"""Uncompressed TFRecord files of tf.train.Example, through a tuned tf.data pipeline."""

import contextlib
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks.workloads import Workload

_FILES = 8
_FEATURES = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}


def write(workload: Workload, folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        paths = [str(folder / f"{number}.tfrecord") for number in range(_FILES)]
        writers = [stack.enter_context(tf.io.TFRecordWriter(path)) for path in paths]
        for index, (image, label) in enumerate(workload.records()):
            example = tf.train.Example()
            # One byte string parses far faster than a list of numbers.
            example.features.feature["image"].bytes_list.value.append(image.tobytes())
            example.features.feature["label"].int64_list.value.append(int(label))
            writers[index % _FILES].write(example.SerializeToString())


def read(workload: Workload, folder: Path, parallel_files: bool = True) -> Any:
    def parse(examples: Any) -> tuple[Any, Any]:
        features = tf.io.parse_example(examples, _FEATURES)
        pixels = tf.io.decode_raw(features["image"], tf.uint8)
        return tf.reshape(pixels, (-1, *workload.image_shape)), features["label"]

    threads = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False} if parallel_files else {}
    return (
        tf.data.Dataset.list_files(str(folder / "*.tfrecord"), shuffle=True)
        # With the default block of one record, readers spend more time on hand-overs than on reading.
        .interleave(tf.data.TFRecordDataset, block_length=workload.batch_size, **threads)
        .shuffle(workload.shuffle_buffer)
        .batch(workload.batch_size)
        .map(parse, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
        .prefetch(tf.data.AUTOTUNE)
    )


def shuffle_quality(workload: Workload) -> str:
    return f"{_FILES} files, buffer of {workload.shuffle_buffer:,}"
