import collections
import functools

import numpy as np
import pytest
import tensorflow as tf

import datalayer
from datalayer.frameworks.tensorflow.private.datasets import describe
from datalayer.reading.source import ReadSize
from datalayer.reading.stored import StoredSource
from tests.support.records import Integers, assert_same, read, writable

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


@pytest.mark.parametrize(("length", "size"), [(1, 1), (3, 5), (10, 5), (700, 7), (1000, 64), (1000, 300)])
def test_fused_batches_are_the_numpy_batches(length, size):
    for drop_remainder in (False, True):
        options = {"shuffle": True, "rank": 1 % length, "world_size": min(2, length), "epochs": 2}
        dataset = Integers(length).stream(**options).to_tf_dataset().batch(size, drop_remainder)
        expected = tuple(Integers(length).stream(**options).batches(size, drop_remainder))
        assert describe(dataset).inputs[0].op == "stream" and len(dataset) == len(expected)
        assert_same(tuple(dataset.as_numpy_iterator()), expected)


def test_a_rank_without_records_gets_an_empty_dataset():
    assert list(Integers(1).stream(rank=1, world_size=2).to_tf_dataset().batch(2)) == []


def test_a_bad_batch_size_is_tensorflow_s_error():
    with pytest.raises(tf.errors.InvalidArgumentError, match="greater than zero"):
        list(Integers(3).stream().to_tf_dataset().batch(0))


def test_repeat_and_new_loops_go_on_to_the_next_epoch():
    expected = read(Integers(10).stream(shuffle=True, start=4, epochs=4))
    dataset = Integers(10).stream(shuffle=True, start=4).to_tf_dataset()
    iter(dataset)
    assert read(dataset) + read(dataset.repeat(2)) + read(dataset.batch(4).unbatch()) == expected


def test_an_endless_stream_is_known_to_be():
    dataset = Integers(3).stream(epochs=None).to_tf_dataset().batch(2).map(lambda batch: batch)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert read(dataset.take(3).unbatch()) == [0, 1, 2, 0, 1, 2]


def test_fit_reshuffles_each_epoch(storage):
    seen = []

    class Spy(tf.keras.Model):
        def call(self, batch):
            return batch

        def train_step(self, batch):
            tf.numpy_function(lambda found: seen.extend(found.tolist()), [batch], [])
            return {"loss": 0.0}

    ref, model = storage.submit(range(100), "d", 1), Spy()
    model.compile(jit_compile=False)
    model.fit(ref.stream(shuffle=True).to_tf_dataset().batch(8), epochs=3, verbose=0, shuffle=False)
    assert seen == read(ref.stream(shuffle=True, epochs=3))
    assert seen[:100] != seen[100:200] != seen[200:]


def test_it_works_in_a_graph(storage):
    ref = storage.submit(range(5), "d", 1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(ref.stream().to_tf_dataset().batch(3))
        session.run(iterator.initializer)
        assert session.run(iterator.get_next()).tolist() == [0, 1, 2]


def test_a_tensor_spec_serves_as_a_spec():
    ref = Integers(3)
    ref.spec = tf.TensorSpec([], tf.int64)
    assert read(ref.stream().to_tf_dataset()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.range(3).repeat(), "infinite"),
        (lambda: Dataset.range(3).repeat().filter(lambda n: n > 0).shuffle(2), "infinite"),
        (lambda: Dataset.range(0), "no record"),
        (lambda: Dataset.range(4).window(2).map(lambda window: {"w": window}), "record 0, field w"),
    ],
)
def test_a_dataset_that_cannot_be_stored_is_refused(storage, make, message):
    with pytest.raises(datalayer.RecordError, match=message):
        storage.submit(make(), "d", 1)


def test_a_damaged_shard_is_named_in_tensorflow_s_error(storage, root):
    dataset = through(storage, Dataset.range(5)).batch(2)
    (path,) = root.rglob("*.mdb")
    writable(path).write_bytes(b"")
    with pytest.raises(tf.errors.OpError, match=path.name):
        list(dataset)


def test_a_batch_that_is_kept_is_not_overwritten_by_later_ones(storage):
    images = np.random.default_rng(0).integers(0, 255, (240, 2**17), "u1")
    dataset = storage.submit(images, "d", 1).stream().to_tf_dataset().batch(4)
    kept = [batch for _ in range(3) for number, batch in enumerate(dataset) if number % 30 == 0]
    assert_same(tuple(batch.numpy() for batch in kept), (images[:4], images[120:124]) * 3)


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
