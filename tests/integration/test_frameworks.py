import itertools
import json
import pickle

import grain
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import datalayer
from tests.support.environments import tensorflow_only
from tests.support.records import lists, output_of, start_python

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture
def ref(tmp_path):
    return datalayer.open_storage(tmp_path / "storage").submit(np.arange(103), "numbers", 1, shard_size=200)


def epochs(stream, count, size=8):
    return [lists(stream.batches(size)) for _ in range(count)]


def loader_of(stream, whole_batches, kind=DataLoader, **options):
    if whole_batches:
        return kind(stream.to_torch(8), batch_size=None, **options)
    return kind(stream.to_torch(), batch_size=8, **options)


@pytest.mark.parametrize(
    ("whole_batches", "options"),
    [
        *((whole, {"num_workers": workers}) for whole in (False, True) for workers in (0, 1, 3)),
        (True, {"num_workers": 2, "persistent_workers": True}),
        (False, {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"}),
    ],
)
def test_workers_change_neither_the_batches_nor_the_epochs(ref, whole_batches, options):
    stream = ref.stream(shuffle=True, rank=1, world_size=2)
    expected = epochs(ref.stream(shuffle=True, rank=1, world_size=2), 4)
    loader = loader_of(stream, whole_batches, **options)
    assert len(loader) == len(expected[0])
    for epoch in range(4):
        torch.manual_seed(0)  # Each pass then gives its workers the same seeds.
        limit = 1 if epoch == 1 else None
        assert lists(itertools.islice(loader, limit)) == expected[epoch][:limit]
    stream.set_epoch(2)
    assert lists(loader) == lists(loader) == expected[2]


def test_a_short_last_batch_can_be_dropped(ref):
    expected = lists(ref.stream().batches(8, drop_remainder=True))
    assert lists(DataLoader(ref.stream().to_torch(8, True), None, num_workers=2)) == expected
    assert lists(DataLoader(ref.stream().to_torch(), 8, num_workers=2, drop_last=True)) == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("trained", [1, 5, 13])
def test_a_state_resumes_on_other_ranks_and_workers(ref, workers, trained):
    loader = loader_of(ref.stream(shuffle=True), True, num_workers=workers)
    list(loader)
    records = sum(map(len, itertools.islice(loader, trained)))
    if workers:
        with pytest.raises(datalayer.DataLayerError, match="Pass records="):
            loader.dataset.state_dict()
    state = json.loads(json.dumps(loader.dataset.state_dict(records if workers else None)))
    whole = [int(record) for record in ref.stream(shuffle=True, epochs=4)]
    start = 103 + records
    stop = (start // 103 + 1) * 103
    for rank in range(2):
        resumed = loader_of(ref.stream(shuffle=True, rank=rank, world_size=2), False, num_workers=2 - workers)
        resumed.dataset.load_state_dict(state)
        assert torch.cat(list(resumed)).tolist() == whole[start + rank : stop : 2]
        assert torch.cat(list(resumed)).tolist() == whole[stop + rank : stop + 103 : 2]


@pytest.mark.parametrize(("workers", "whole_batches"), [(0, False), (2, False), (3, True)])
def test_torchdata_s_loader_resumes_by_itself(ref, workers, whole_batches):
    def new_loader():
        return loader_of(ref.stream(shuffle=True), whole_batches, StatefulDataLoader, num_workers=workers)

    expected, loader = epochs(ref.stream(shuffle=True), 3), new_loader()
    list(loader)
    states = {trained: loader.state_dict() for trained, _ in enumerate(loader, 1) if trained in (1, 5)}
    states[None] = loader.state_dict()
    for trained, state in states.items():
        resumed = new_loader()
        resumed.load_state_dict(state)
        if trained:
            assert lists(resumed) == expected[1][trained:]
        assert lists(resumed) == expected[2]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_from_an_epoch_s_last_batch_does_not_repeat_that_epoch(ref, workers):
    loader, resumed = (loader_of(ref.stream(shuffle=True), True, num_workers=workers) for _ in range(2))
    loader.dataset.set_epoch(1)
    resumed.dataset.load_state_dict(loader.dataset.state_dict(sum(map(len, loader))))
    for epoch, expected in ((1, []), (2, epochs(ref.stream(shuffle=True), 3)[2])):
        resumed.dataset.set_epoch(epoch)
        assert lists(resumed) == expected
    with pytest.raises(datalayer.DataLayerError, match="records is 0"):
        loader.dataset.state_dict(0)


def test_the_states_of_workers_are_refused_for_batches_of_another_size(ref):
    loader, halved = (StatefulDataLoader(ref.stream().to_torch(), size, num_workers=2) for size in (8, 4))
    list(itertools.islice(loader, 3))
    halved.load_state_dict(loader.state_dict())
    with pytest.raises(datalayer.DataLayerError, match="batches of 8 records, but they now have 4"):
        list(halved)


def test_a_windowed_state_is_refused_on_shards_that_were_cut_anew(tmp_path):
    def dataset(folder, shard_size):
        ref = datalayer.open_storage(tmp_path / folder).submit(range(200), "d", 1, shard_size=shard_size)
        return ref.stream(datalayer.WindowedShuffle(100_000, lanes=1)).to_torch()

    state = dataset("first", 80).state_dict()
    dataset("copy", 80).load_state_dict(state)
    with pytest.raises(datalayer.DataLayerError, match="same shard_size"):
        dataset("recut", 88).load_state_dict(state)


def test_a_state_of_another_order_is_refused(ref):
    state = ref.stream(shuffle=True).to_torch().state_dict()
    for other, difference in (
        (ref.stream(shuffle=True, seed=1), "the seed was 0 and is now 1"),
        (ref.stream(), "shuffle was True and is now False"),
        (ref.subset(slice(None, None, -1)).stream(True), "saved for other records"),
    ):
        with pytest.raises(datalayer.DataLayerError, match=difference):
            other.to_torch().load_state_dict(state)


def test_a_pickled_copy_counts_its_own_passes(ref):
    dataset = ref.stream(shuffle=True).to_torch(8)
    copy = pickle.loads(pickle.dumps(dataset))
    assert lists(dataset) == lists(copy) == epochs(ref.stream(shuffle=True), 1)[0]


def test_a_ref_is_a_map_style_dataset(ref):
    batches = DataLoader(ref, 4, sampler=[5, 102, 0, 5, 7], num_workers=1)
    assert lists(batches) == [[5, 102, 0, 5], [7]]


def test_a_ref_is_a_grain_source(ref):
    batches = grain.MapDataset.source(ref.subset(slice(3, None))).shuffle(0).batch(10).to_iter_dataset()
    assert sorted(np.concatenate(list(batches))) == list(range(3, 103))


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_numpy_batches_train_on_keras_s_other_back_ends(tmp_path, backend):
    program = """
        import sys
        import keras, numpy as np, datalayer
        x = np.random.default_rng(0).normal(size=(400, 2)).astype("f4")
        ref = datalayer.open_storage(sys.argv[1]).submit(zip(x, x.sum(1, keepdims=True)), "sums", 1)
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        batches = ref.stream(shuffle=True, epochs=None).batches(20)
        history = model.fit(batches, steps_per_epoch=20, epochs=3, verbose=0, shuffle=False)
        print(keras.backend.backend(), history.history["loss"][-1] < 1e-4)
    """
    needed = ("jax", "scipy") if backend == "jax" else ()
    environ = tensorflow_only(*needed) | {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    assert output_of(start_python(program, tmp_path, env=environ)) == f"{backend} True"
