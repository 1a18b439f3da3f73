import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from datalayer import Field
from tests.support.records import Integers

pytestmark = pytest.mark.both_envs


def noisy(record, rng):
    return {"n": record, "noise": rng.random(3, "float32"), "name": f"record {record}"}


def test_a_mapped_stream_gives_tf_data_the_same_records():
    stream = Integers(50).stream(shuffle=True, with_position=True).random_map(noisy, threads=2)
    stream.set_epoch(1)
    expected, dataset = list(stream.batches(8)), stream.to_tf_dataset()
    assert dataset.element_spec[1]["noise"] == tf.TensorSpec([3], tf.float32)
    for batched in (dataset.batch(8), dataset.skip(0).batch(8)):
        for (positions, found), (wanted, batch) in zip(batched.as_numpy_iterator(), expected, strict=True):
            assert (positions.tolist(), found["noise"].tolist()) == (wanted.tolist(), batch["noise"].tolist())
            assert found["name"].tolist() == [name.encode() for name in batch["name"]]


def test_a_vector_that_a_map_cuts_may_be_shorter_later(storage):
    ref = storage.submit([{"tokens": [7] * (9 if n < 60 else 1)} for n in range(62)], "d", 1)
    dataset = ref.stream().map(lambda record: {"tokens": record["tokens"][:2]}).to_tf_dataset()
    *_, last = dataset.padded_batch(59).as_numpy_iterator()
    assert last["tokens"].tolist() == [[7, 7], [7, 0], [7, 0]]


def test_a_value_of_varying_shape_still_varies_under_another_name(storage):
    lengths = [4] * 40 + [2]
    ref = storage.submit([{"tokens": [7] * n, "frames": np.ones((n, 3))} for n in lengths], "d", 1)

    def inputs(record):
        return record["tokens"][1:], record["frames"], record["frames"][:1], np.ones(5, "int64")

    dataset = ref.stream().map(inputs).to_tf_dataset()
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[None], [None, 3], [1, 3], [5]]
    assert [len(record[1]) for record in dataset] == lengths


def test_a_result_unlike_the_first_ones_needs_a_spec():
    def lengths(spec):
        stream = Integers(41).stream().map(lambda n: np.ones(1 + n // 40, "int32"), spec=spec)
        return [len(row) for row in stream.to_tf_dataset()]

    with pytest.raises(tf.errors.OpError, match="spec="):
        lengths(None)
    assert lengths(Field("int32", (None,))) == lengths(tf.TensorSpec([None], tf.int32)) == [1] * 40 + [2]


def test_decoded_images_have_a_static_shape_only_with_a_size(storage):
    def png(level):
        Image.new("L", (9, 6 + level // 40), level).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    stream = storage.submit([(png(level), level) for level in range(42)], "d", 1).stream()
    sized = stream.decode_images(0, size=(4, 5)).to_tf_dataset().batch(21, drop_remainder=True)
    assert sized.element_spec[0] == tf.TensorSpec([21, 4, 5, 3], tf.uint8)
    assert [
        (images == levels[:, None, None, None]).all() for images, levels in sized.as_numpy_iterator()
    ] == [True] * 2
    assert [image.shape[0] for image, _ in stream.decode_images(0).to_tf_dataset()] == [6] * 40 + [7] * 2
