import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datalayer
from datalayer import WindowedShuffle
from datalayer.format.manifest import Segment, Shard
from datalayer.format.record_map import RecordMap
from datalayer.order.windowed import WindowedOrder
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
