"""A stored tf.data dataset gives the elements and batches that the original gives."""

import collections
import functools

import numpy as np
import pytest
import tensorflow as tf

from datalayer.frameworks.tensorflow.private.datasets import describe
from datalayer.reading.source import ReadSize
from datalayer.reading.stored import StoredSource
from tests.support.records import assert_same

pytestmark = pytest.mark.both_envs

Pair = collections.namedtuple("Pair", "z a")
Dataset = tf.data.Dataset


def plain(element):
    def to_numpy(tensor):
        array = np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
        return array.view(array.dtype[0]) if array.dtype.names else array

    return tuple(map(to_numpy, tf.nest.flatten(element, expand_composites=True)))


def assert_same_dataset(found, expected):
    assert found.element_spec == expected.element_spec
    assert_same(tuple(map(plain, found)), tuple(map(plain, expected)))


def through(storage, dataset, **options):
    return storage.submit(dataset, "d", 1, **options).stream().to_tf_dataset()


def every_dtype():
    """All that this TensorFlow can slice."""
    found = {}
    for module in (tf.dtypes, tf.dtypes.experimental):
        for dtype in vars(module).values():
            if isinstance(dtype, tf.DType) and dtype not in (tf.variant, tf.resource, tf.string):
                array = np.array([[0, 1], [1, 1], [1, 0]]).astype(dtype.as_numpy_dtype)
                try:
                    list(Dataset.from_tensor_slices(tf.constant(array, dtype)).batch(2))
                except (tf.errors.OpError, TypeError):
                    continue
                found[dtype.name] = tf.constant(array, dtype)
    assert {"bfloat16", "qint8", "complex128", "bool"} <= set(found)
    return found


def test_every_dtype_comes_back(storage):
    source = Dataset.from_tensor_slices(every_dtype())
    found = through(storage, source)
    assert_same_dataset(found, source)
    assert_same_dataset(found.batch(2), source.batch(2))


def test_every_dtype_comes_back_when_its_length_varies(storage):
    tensors = every_dtype()
    signature = {name: tf.TensorSpec([None], tensor.dtype) for name, tensor in tensors.items()}
    rows = [{name: tf.constant(t.numpy()[0, :n], t.dtype) for name, t in tensors.items()} for n in (2, 1)]
    source = Dataset.from_tensors(rows[0]).concatenate(Dataset.from_tensors(rows[1]))
    assert source.element_spec == signature
    found = through(storage, source)
    assert_same_dataset(found, source)
    source = source.map(lambda row: {name: row[name] for name in ("bool", "bfloat16", "uint8", "complex64")})
    found = storage.submit(source, "usual", 1).stream().to_tf_dataset()
    assert_same_dataset(found.padded_batch(2), source.padded_batch(2))


def unknown(tensor):
    return tf.numpy_function(lambda value: value, [tensor], tensor.dtype)


def ragged(n, values=None, dtype=tf.int64):
    values = tf.range(n + 1) if values is None else values
    return tf.RaggedTensor.from_row_splits(values, tf.cast([0, n // 2, n + 1], dtype))


SOURCES = {
    "nested": lambda n: Pair({"b": n, "a": tf.fill([2, 3], n)}, (tf.as_string(n), tf.zeros([0, 2]))),
    "ordered": lambda n: collections.OrderedDict(z=n, a=tf.cast(n, tf.float32)),
    "unknown dimensions": lambda n: (tf.range(n), tf.ones([n, 2, n]), tf.as_string(tf.range(n))),
    "unknown but equal": lambda n: (unknown(tf.fill([2], n)), tf.range(n, n + 2), unknown(n)),
    "unknown rank": lambda n: unknown(tf.ones(tf.fill([n % 3], 2))),
    "string matrix": lambda n: tf.fill([2, 2], tf.as_string(n) + "\0"),
    "ragged": lambda n: (ragged(n, dtype=tf.int32), ragged(n, tf.as_string(tf.range(n + 1)))),
    "ragged twice": lambda n: (ragged(n, tf.ones([n + 1, 2])), tf.ragged.stack([ragged(n), ragged(n + 1)])),
    "sparse": lambda n: (tf.sparse.from_dense(tf.eye(n)), tf.SparseTensor([[n]], ["x"], [9])),
}


def outcome(dataset):
    try:
        return dataset.element_spec, tuple(map(plain, dataset))
    except tf.errors.OpError as error:
        return dataset.element_spec, type(error).__name__


@pytest.mark.parametrize("kind", [*SOURCES, "ragged rows"])
def test_elements_and_batches_are_those_of_tensorflow(storage, kind):
    if kind == "ragged rows":
        source = Dataset.from_tensor_slices(tf.ragged.constant([[1], [], [2, 3], [4]]))
    else:
        source = Dataset.range(5).map(SOURCES[kind])
    found = through(storage, source, shard_size=100)
    assert_same_dataset(found, source)
    for drop_remainder in (False, True):
        ours, theirs = (outcome(dataset.batch(3, drop_remainder)) for dataset in (found, source))
        assert ours[0] == theirs[0]
        assert_same(ours[1], theirs[1])


def sequences(n):
    lengths = (n * 37 % 11, n % 3)
    return {
        "tokens": tf.range(lengths[0]) + n,
        "frames": tf.ones([lengths[1], 3]) * tf.cast(n, tf.float32),
        "pair": tf.ensure_shape(tf.range(n, n + 2), [None]),
        "name": tf.as_string(n),
        "label": n,
    }


SHAPES = {"tokens": [12], "frames": [None, 3], "pair": [4], "name": [], "label": []}
VALUES = {"tokens": np.int64(-1), "frames": 0.5, "pair": np.int64(7), "name": "", "label": np.int64(0)}
BATCHINGS = {
    "padded": (True, lambda dataset: dataset.padded_batch(4)),
    "padded singly": (True, lambda dataset: dataset.padded_batch(1)),
    "padded as told": (True, lambda dataset: dataset.padded_batch(4, SHAPES, VALUES, drop_remainder=True)),
    "padded inside": (False, lambda dataset: dataset.padded_batch(4, SHAPES | {"frames": [None, 5]})),
    "ragged": (True, lambda dataset: dataset.ragged_batch(4)),
    "ragged, int32": (True, lambda dataset: dataset.ragged_batch(5, True, tf.int32)),
    "ragged, undone": (False, lambda dataset: dataset.ragged_batch(4).unbatch().batch(3)),
}


@pytest.mark.parametrize("options", [{"shard_size": 700}, {"compression": "zstd"}])
def test_padded_and_ragged_batches_are_those_of_tensorflow(storage, options):
    source = Dataset.range(83).map(sequences)
    found = through(storage, source, **options)
    for is_fused, batching in BATCHINGS.values():
        assert_same_dataset(batching(found), batching(source))
        assert (getattr(batching(found), "fused", None) is not None) == is_fused


def test_a_record_longer_than_its_padding_is_an_error(storage):
    found = through(storage, Dataset.range(5).map(tf.range))
    with pytest.raises(tf.errors.OpError, match="length 4, but padded_shapes allows 3"):
        list(found.padded_batch(2, [3]))


@pytest.mark.parametrize("kind", ["nested", "ordered", "unknown dimensions", "ragged"])
def test_a_pipeline_built_on_a_stream_gets_the_same_elements(storage, kind):
    source = Dataset.range(5).map(SOURCES[kind])
    assert_same_dataset(through(storage, source).skip(1), source.skip(1))


def test_int32_batches_pass_through_the_graph_rewrites_of_a_longer_pipeline(storage):
    source = Dataset.range(5).map(lambda n: tf.range(tf.cast(n, tf.int32)))
    assert_same_dataset(through(storage, source).padded_batch(2).skip(1), source.padded_batch(2).skip(1))


def test_an_iterator_serves_python_and_a_tf_function_in_turn(storage):
    source = Dataset.range(6).map(lambda n: {"z": n, "a": -n})
    iterator = iter(through(storage, source).batch(2))
    assert isinstance(iterator, tf.data.Iterator)
    batches = [next(iterator), tf.function(lambda rest: next(rest))(iterator), iterator.get_next()]
    assert [list(batch) for batch in batches[::2]] == [["z", "a"]] * 2
    assert [batch["a"].numpy().tolist() for batch in batches] == [[0, -1], [-2, -3], [-4, -5]]
    assert not iterator.get_next_as_optional().has_value()
    with pytest.raises(StopIteration):
        next(iterator)


MAPS = {
    "arithmetic": lambda image, label: (
        tf.cast(image, tf.float32) / 255,
        label + tf.constant([1, 2], tf.int64),
    ),
    "seeded noise": lambda image, label: tf.random.stateless_uniform([2], [label, 1]),
    "a branch": lambda image, label: tf.cond(label > 2, lambda: image, lambda: image * 2),
    "python": lambda image, label: tf.ensure_shape(unknown(label), []),
    "much work": lambda image, label: tf.reduce_sum(tf.tile(image, [10_000, 1])),
    "an error": lambda image, label: 1 // (label - 3),
}


@pytest.mark.parametrize("kind", MAPS)
def test_maps_give_what_they_give_on_any_dataset(storage, kind):
    source = Dataset.from_tensor_slices((np.arange(28, dtype=np.int32).reshape(7, 2, 2), np.arange(7)))
    found, expected = (
        dataset.map(MAPS[kind]).map(lambda *values: values).batch(2)
        for dataset in (through(storage, source), source)
    )
    assert [stage.op for stage in describe(found).walk()] == ["batch", "map", "map", "stream"]
    assert found.cardinality() == 4
    ours, theirs = outcome(found), outcome(expected)
    assert ours[0] == theirs[0]
    assert_same(ours[1], theirs[1])


@pytest.mark.parametrize("start", [0, 37])
def test_text_crosses_in_several_pieces_of_a_read(storage, monkeypatch, start):
    monkeypatch.setattr(StoredSource, "read_size", ReadSize(24, 50))
    rows = [{"name": b"\0x" * n, "tokens": np.arange(n % 7), "n": n} for n in range(131)]
    stream = functools.partial(storage.submit(rows, "d", 1).stream, shuffle=True, start=start)
    expected = [rows[record["n"]] for record in stream()]
    assert [plain(record)[1].item() for record in stream().to_tf_dataset()] == [
        row["name"] for row in expected
    ]
    batches = list(stream().to_tf_dataset().ragged_batch(4))
    assert [name for batch in batches for name in batch["name"].numpy()] == [row["name"] for row in expected]
    found = [tokens for batch in batches for tokens in batch["tokens"].to_list()]
    assert found == [row["tokens"].tolist() for row in expected]
