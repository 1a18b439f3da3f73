"""A cache decorator's `group_by_length` and `transform`, and the views that a factory returns."""

import runpy

import numpy as np
import pytest
import tensorflow as tf

import datalayer
from harness import HarnessError
from tests.support.feeds import Ranks, cached, in_order

pytestmark = pytest.mark.both_envs


def sentences():
    return ({"id": n, "tokens": np.full(n * 7 % 11 + 1, n + 1, "int32")} for n in range(31))


def with_noise(stream):
    noisy = stream.random_map(lambda record, rng: record | {"noise": rng.integers(10**6)}, threads=2)
    return noisy.map(lambda record: np.append(record["tokens"], record["noise"]))


def data(decorator, **options):
    def make(context):
        options_ = {"shuffle": True, "group_by_length": "tokens", "group_size": 8, "transform": with_noise}
        cache = getattr(context.experimental, decorator)("sentences", "v1", **options_ | options)
        return cache(sentences)().padded_batch(context.get_per_slot_batch_size())

    return make


TRAINING, VALIDATION = data("cache_train_dataset"), data("cache_validation_dataset", shuffle=False)


def unpadded(rows):
    return [np.trim_zeros(list(row), "b") for row in rows]


def in_the_library(config, **options):
    ref = datalayer.open_storage(config["data_layer"]["host_storage_path"]).fetch("sentences", "v1")
    return unpadded(with_noise(ref.stream(group_by_length="tokens", group_size=8, **options)))


def test_grouped_and_mapped_records_are_exact_on_any_slots_and_across_resumes(config, warnings_logged):
    ranks, trained = None, []
    for slots in (2, 1, 3):
        ranks = ranks.resumed(slots) if ranks else Ranks(config, slots, TRAINING, VALIDATION)
        trained += unpadded(in_order(ranks.train(4)))
        for _ in range(2):
            validated = unpadded(row for batch in ranks.validate() for row in batch)
            assert sorted(validated) == sorted(in_the_library(config))
    assert trained == in_the_library(config, shuffle=True, epochs=3)[:72]
    assert warnings_logged() == []


def test_a_filtered_and_packed_ref_is_exact_too(config, warnings_logged):
    def rows(storage):
        ref = storage.cacheable("sentences", "v1")(sentences)()
        return ref.filter(lambda batch: batch["id"] % 3 > 0, ["id"]).pack("tokens", length=8).select("tokens")

    def training(context):
        cache = context.experimental.cache_train_dataset("rows", "v1", shuffle=True)
        return cache(lambda: rows(context.experimental.storage))().batch(context.get_per_slot_batch_size())

    ranks = Ranks(config, 3, training)
    trained = in_order(ranks.train(2)) + in_order(ranks.resumed(2).train(3))
    wanted = rows(ranks.contexts[0].experimental.storage).stream(shuffle=True, epochs=None)
    assert trained == next(wanted.batches(30)).tolist()
    assert warnings_logged() == []


def test_a_resume_with_other_groups_says_that_it_goes_back(config, warnings_logged):
    ranks = Ranks(config, 1, TRAINING)
    ranks.train(2)
    Ranks(config, 1, data("cache_train_dataset", group_size=16), None, 2, ranks.position())
    assert "from the start of epoch 1" in warnings_logged()[0]


def test_an_edit_of_the_transform_or_the_groups_builds_nothing(make_context, tmp_path, capsys):
    program = """
@context.experimental.cache_train_dataset(
    "edited", "v1", {option}, transform=lambda stream: stream.map(lambda row: row * {factor})
)
def make_dataset():
    print("The factory runs.")
    return [[1], [2]]
"""
    for factor, option in [(2, "group_by_length=None"), (30, "with_position=False")]:
        (tmp_path / "model_def.py").write_text(program.format(factor=factor, option=option))
        names = runpy.run_path(str(tmp_path / "model_def.py"), {"context": make_context()})
        assert [row.tolist() for row in names["make_dataset"]().as_numpy_iterator()] == [
            [factor],
            [2 * factor],
        ]
    assert capsys.readouterr().out.count("The factory runs.") == 1


@pytest.mark.parametrize(
    ("transform", "said"),
    [
        ("flip", "transform is an object of type str, but must be a function"),
        (lambda stream: None, "returned None, but must return a stream"),
        (lambda stream: stream.batches(2), "returned an object of type .*, but must return a stream"),
        (lambda stream: stream.to_tf_dataset(), "but must return a stream"),
        (lambda stream: stream.ref.stream(shuffle=True).map(abs), "not made from the one that it got"),
        (lambda record: record["image"], "not a record or a tf.data.Dataset"),
        (lambda dataset: dataset.batch(2), "not a record or a tf.data.Dataset"),
    ],
)
def test_a_transform_must_give_a_stream_that_comes_from_its_own(make_context, transform, said):
    with pytest.raises(HarnessError, match=said):
        make_context().experimental.cache_train_dataset("n", "v1", transform=transform)(lambda: range(5))()


def test_the_stream_of_another_call_is_refused(make_context):
    seen = []
    cache = make_context().experimental.cache_train_dataset
    make_dataset = cache("n", "v1", transform=lambda stream: seen.append(stream) or seen[0])(lambda: range(5))
    make_dataset()
    with pytest.raises(HarnessError, match="not made from the one that it got"):
        make_dataset()


@pytest.mark.parametrize(
    ("chain", "way"),
    [
        (lambda ds: ds.filter(lambda x: x > 0).batch(6), "ref.filter("),
        (lambda ds: ds.map(tf.range).bucket_by_sequence_length(tf.size, [4], [6, 6]), "group_by_length="),
    ],
)
def test_the_warning_for_a_filter_or_buckets_names_the_exact_way(config, warnings_logged, chain, way):
    Ranks(config, 1, lambda context: chain(cached(context)))
    (warning,) = warnings_logged()
    assert way in warning and warning.count("exact") == 1
