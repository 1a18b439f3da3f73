import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datalayer
from datalayer import WindowedShuffle
from datalayer.format.manifest import Segment, Shard
from datalayer.format.record_map import RecordMap
from datalayer.order.windowed import WindowedOrder, default_shuffle
from tests.support.records import Integers, read


def order_of(counts, shards_held, lanes=None, seed=0, segments=None):
    layout = RecordMap([Shard("0" * 16, "0" * 32, 100, count) for count in counts], segments)
    return WindowedOrder(WindowedShuffle(100 * shards_held, lanes), layout, seed, reshuffle=True), layout


def test_the_order_never_changes():
    assert order_of([10] * 30, 8)[0].indices(np.arange(295, 305)).tolist() == [
        86,
        157,
        85,
        70,
        87,
        13,
        82,
        192,
        85,
        49,
    ]
    assert order_of([9000] * 9, 4, 2, seed=5)[0].indices(np.arange(10**9, 10**9 + 4)).tolist() == [
        51709,
        15548,
        50707,
        9512,
    ]


@settings(max_examples=150)
@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=40), st.integers(1, 6), st.integers(1, 4), st.integers()
)
def test_each_epoch_is_a_permutation_that_keeps_to_the_window(counts, lanes, shards_a_lane, seed):
    order, layout = order_of(counts, lanes * shards_a_lane, lanes, seed)
    length = sum(counts)
    epochs = order.indices(np.arange(3 * length, 5 * length)).reshape(2, -1)
    assert (np.sort(epochs) == np.arange(length)).all()
    assert order.indices(np.array([3 * length + length // 2]))[0] == epochs[0, length // 2]
    for lane in range(lanes):
        shards = layout.locate(epochs[0, lane::lanes])[0].tolist()
        open_at_once = [len(set(shards[: at + 1]) & set(shards[at:])) for at in range(len(shards))]
        assert max(open_at_once, default=0) <= shards_a_lane


def test_shards_that_are_only_partly_used_give_each_live_record_once():
    segments = [Segment(0, 0, 4), Segment(1, 0, 3), Segment(0, 6, 4), Segment(2, 1, 5)]
    order, _ = order_of([10, 3, 6], 2, segments=segments)
    assert sorted(order.indices(np.arange(16)).tolist()) == list(range(16))


@pytest.mark.parametrize(("shards", "lanes"), [(100, None), (203, None), (200, 4), (200, 10), (200, 20)])
def test_sorted_labels_mix_nearly_as_well_as_in_a_uniform_shuffle(shards, lanes):
    def entropy(indices):
        labels = indices[: len(indices) // 100 * 100].reshape(-1, 100) * 10 // len(indices)
        shares = np.array([np.bincount(batch, minlength=10) for batch in labels]) / 100
        return -(shares * np.log(np.maximum(shares, 1e-9))).sum(axis=1).mean()

    ours = order_of([250] * shards, 20, lanes)[0].indices(np.arange(250 * shards))
    assert entropy(ours) >= 0.95 * entropy(np.random.default_rng(0).permutation(250 * shards))


def test_ranks_and_resumes_share_one_order_that_changes_each_epoch(storage):
    ref = storage.submit(range(203), "d", 1, shard_size=80)
    options = {"shuffle": WindowedShuffle(8 * ref.manifest.shards[0].size_bytes), "seed": 3}
    whole = read(ref.stream(epochs=3, **options))
    assert whole[:203] != whole[203:406] and sorted(whole[203:406]) == list(range(203))
    for world_size, start in [(2, 0), (3, 190), (5, 203)]:
        for rank in range(world_size):
            stream = ref.stream(rank=rank, world_size=world_size, start=start, epochs=None, **options)
            assert read(itertools.islice(stream, 40)) == whole[start + rank :: world_size][:40]
    assert read(ref.stream(epochs=2, skip_shuffle_at_epoch_end=True, **options)) == whole[:203] * 2


def test_a_window_that_cannot_work_is_explained(storage):
    with pytest.raises(datalayer.DataLayerError, match="Raise it to"):
        storage.submit(range(100), "d", 1, shard_size=80).stream(shuffle=WindowedShuffle("1KB"))
    with pytest.raises(datalayer.DataLayerError, match="shards of a stored dataset"):
        Integers(5).stream(shuffle=WindowedShuffle())


@pytest.mark.parametrize(
    ("shards", "world_size"), [(9, 8), (17, 1), (40, 8), (100, 1), (600, 8), (5000, 8), (5000, 64)]
)
def test_the_default_gives_each_rank_most_classes_of_a_sorted_dataset_in_a_batch(shards, world_size):
    layout = RecordMap([Shard("0" * 16, "0" * 32, 100, 512)] * shards, None)
    order = WindowedOrder(default_shuffle(layout.sizes), layout, seed=0, reshuffle=True)
    labels = order.indices(np.arange(0, layout.records, world_size)) * 10 // layout.records
    assert np.mean([len(set(batch)) for batch in labels.reshape(-1, 64).tolist()]) > 9
    assert order.bytes_needed(world_size) <= 100 * 23 and order.bytes_needed(1) <= 100 * 136


def test_the_default_never_changes():
    chosen = [default_shuffle(np.full(shards, 100)) for shards in (1, 23, 24, 100, 511, 512, 2048, 10**6)]
    assert [(shuffle.window // 100, shuffle.lanes) for shuffle in chosen] == [
        *((1, 1), (23, 1), (12, 1), (17, 1), (16, 1), (32, 2), (128, 8), (136, 8))
    ]


def test_the_default_needs_few_shards_and_its_order_is_the_same_through_any_cache(storage, root, tmp_path):
    ref = storage.submit(range(2000), "d", 1, shard_size=160)
    other = storage.submit(range(2000, 4000), "e", 1, shard_size=160)
    limit = 40 * ref.manifest.shards[0].size_bytes
    cached = datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit=limit)
    expected = read(ref.stream(shuffle=WindowedShuffle()))
    assert read(cached.fetch("d", 1).stream(shuffle=WindowedShuffle())) == expected
    assert sorted(expected) == list(range(2000)) != expected
    mixes = datalayer.mix([ref, other]), datalayer.mix([cached.fetch("d", 1), cached.fetch("e", 1)])
    in_place, through_cache = (read(mix.stream(shuffle=WindowedShuffle())) for mix in mixes)
    assert in_place == through_cache and sorted(in_place) == list(range(4000))
