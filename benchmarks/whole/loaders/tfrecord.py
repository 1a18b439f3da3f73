"""tf.data over uncompressed TFRecord files of bare byte strings, which parse faster than tf.train.Example."""

import itertools
from typing import Any

import tensorflow as tf

from benchmarks.whole.jobs import Photos
from benchmarks.whole.jobs.base import CORES, LABEL_BYTES, Batch
from benchmarks.whole.jobs.packed import EOS, LENGTH
from benchmarks.whole.jobs.photos import SIDE
from benchmarks.whole.jobs.table import FLOATS, INTEGERS
from benchmarks.whole.loaders.base import Epochs, Loader, Setting


class TfRecord(Loader):
    antialias = True

    def settings(self) -> list[Setting]:
        if isinstance(self.job, Photos):
            return [{"calls": "autotune"}, {"calls": CORES}]
        return [{"files": "serial"}, {"files": "parallel"}]

    def shuffle(self, setting: Setting) -> str:
        return f"{self.job.shards} files, then a buffer of {self.job.shuffle_buffer:,}"

    def write(self) -> None:
        for number, run in enumerate(self.job.runs(self.job.count // self.job.shards)):
            with tf.io.TFRecordWriter(str(self.folder / f"{number}.tfrecord")) as writer:
                for record in run:
                    writer.write(record)

    def read(self, files: str = "serial", calls: int | str = "autotune") -> Epochs:
        job = self.job
        free = {
            "num_parallel_calls": tf.data.AUTOTUNE if calls == "autotune" else calls,
            "deterministic": False,
        }
        dataset = tf.data.Dataset.list_files(str(self.folder / "*.tfrecord"), shuffle=True).interleave(
            tf.data.TFRecordDataset,
            cycle_length=job.shards,
            # With the default block of one record, readers spend more time on hand-overs than on reading.
            block_length=job.batch_size,
            **(free if files == "parallel" else {}),
        )
        dataset = dataset.shuffle(job.shuffle_buffer)
        if isinstance(job, Photos):
            dataset = dataset.map(self._photo, **free).batch(job.batch_size)
        else:
            dataset = dataset.batch(job.batch_size).map(_PARSERS[job.name], **free)
        batches = iter(dataset.repeat().prefetch(tf.data.AUTOTUNE))
        return (itertools.islice(batches, job.count // job.batch_size) for _ in itertools.count())

    def _photo(self, record: Any) -> Batch:
        label, file = _label_and_rest(record)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(file),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.image.decode_and_crop_jpeg(file, window, channels=3, dct_method="INTEGER_FAST")
        image = tf.cast(tf.image.resize(image, (SIDE, SIDE), antialias=self.antialias), tf.uint8)
        return {"image": tf.image.random_flip_left_right(image), "label": label}


class Aliased(TfRecord):
    """TensorFlow's default resize skips pixels. That is less work than the job asks for, but is common."""

    antialias = False


def _label_and_rest(records: Any) -> tuple[Any, Any]:
    labels = tf.io.decode_raw(records, tf.int64, fixed_length=LABEL_BYTES)[..., 0]
    return labels, tf.strings.substr(records, LABEL_BYTES, -1)


def _text(records: Any) -> Batch:
    labels, texts = _label_and_rest(records)
    longest = tf.reduce_max(tf.strings.length(texts))
    return {"tokens": tf.io.decode_raw(texts, tf.int32, fixed_length=longest), "label": labels}


def _table(records: Any) -> Batch:
    integers = tf.io.decode_raw(records, tf.int64)[:, : len(INTEGERS)]
    floats = tf.io.decode_raw(records, tf.float32)[:, -len(FLOATS) :]
    columns = tf.unstack(tf.transpose(integers), len(INTEGERS)) + tf.unstack(
        tf.transpose(floats), len(FLOATS)
    )
    return dict(zip(INTEGERS + FLOATS, columns, strict=True))


def _packed(records: Any) -> Batch:
    tokens = tf.io.decode_raw(records, tf.int32)
    begins = tf.pad(tokens[:, :-1] == EOS, [[0, 0], [1, 0]], constant_values=True)
    # The documents are numbered through the whole batch.
    numbers = tf.reshape(tf.cumsum(tf.cast(tf.reshape(begins, [-1]), tf.int32)), tf.shape(tokens))
    columns = tf.cast(tf.where(begins)[:, 1], tf.int32)
    return {
        "tokens": tokens,
        "segment_ids": numbers - (numbers[:, :1] - 1),
        "positions": tf.range(LENGTH) - tf.gather(tf.pad(columns, [[1, 0]]), numbers),
    }


_PARSERS = {"text": _text, "table": _table, "packed": _packed}
