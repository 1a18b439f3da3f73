"""`to_torch` and bare streams in a DataLoader of the user's own."""

import itertools

import numpy as np
import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import datalayer
from tests.support.records import lists

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital", "ignore:.*fork")
RELEASED_ORDER = "revision ea75d7c24635c51c918b4e4e02f13619, uniform(103, seed 0, reshuffle 1)"


@pytest.fixture
def ref(tmp_path):
    return datalayer.open_storage(tmp_path / "storage").submit(np.arange(103), "numbers", 1, shard_size=200)


def epochs(ref, count):
    stream = ref.stream(shuffle=True)
    return [lists(stream.batches(8)) for _ in range(count)]


class Looping(IterableDataset):
    def __init__(self, records):
        self.records = records

    def __iter__(self):
        try:
            yield from self.records()
        except datalayer.DataLayerError as error:
            yield str(error)  # After an error in a worker, PyTorch waits five seconds for it.


def refusals(dataset, workers):
    return "".join(item for item in DataLoader(dataset, None, num_workers=workers) if isinstance(item, str))


def own_share(ref):
    worker = get_worker_info()
    return ref.stream(rank=worker.id, world_size=worker.num_workers)


@pytest.mark.parametrize("kind", ["inherited", "batches", "made there", "auto", "by rank only", "ref"])
def test_a_bare_stream_under_two_workers_is_refused(ref, kind):
    stream = ref.stream(shuffle=True)
    records = {
        "inherited": lambda: stream,
        "batches": lambda: stream.batches(1),
        "made there": lambda: ref.stream(),
        "auto": lambda: ref.stream(rank="auto"),
        "by rank only": lambda: ref.stream(rank=0, world_size=2),
        "ref": lambda: ref,
    }[kind]
    assert "each of its 2 workers" in refusals(Looping(records), 2)


def test_a_bare_stream_is_read_where_that_is_right(ref):
    shared_out = DataLoader(Looping(lambda: own_share(ref)), 8, num_workers=2)
    assert sorted(itertools.chain(*lists(shared_out))) == list(range(103))
    stream = ref.stream(shuffle=True)
    dataset = Looping(lambda: stream)
    assert [lists(DataLoader(dataset, 8)) for _ in range(2)] == epochs(ref, 2)
    assert "same order" in refusals(dataset, 1)
    stream.set_epoch(2)
    assert lists(DataLoader(dataset, 8, num_workers=1)) == epochs(ref, 3)[2]


def test_a_wrapped_dataset_gives_the_same_batches_under_workers(ref):
    records = ref.stream(shuffle=True).to_torch()
    loader = DataLoader(Looping(lambda: records), 8, num_workers=2)
    assert [lists(loader), lists(loader)] == epochs(ref, 2)


def loader_of(ref, whole_batches, **options):
    dataset = ref.stream(shuffle=True).to_torch(8 if whole_batches else None)
    return DataLoader(dataset, None if whole_batches else 8, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("whole_batches", [False, True])
def test_a_count_that_was_never_read_is_refused(ref, workers, whole_batches):
    loader = loader_of(ref, whole_batches, num_workers=workers)
    loader.dataset.load_state_dict({"order": RELEASED_ORDER, "position": 103 + 5 * 8})
    batches = iter(loader)
    assert lists(itertools.islice(batches, 2)) == epochs(ref, 2)[1][5:7]
    with pytest.raises(datalayer.DataLayerError, match="records is 56, but only"):
        loader.dataset.state_dict(records=7 * 8)
    assert loader.dataset.state_dict(records=2 * 8)["position"] == 103 + 7 * 8


@pytest.mark.parametrize(
    ("whole_batches", "trained", "options"),
    [
        (False, 3, {}),
        (True, 11, {}),
        (False, 3, {"num_workers": 2, "prefetch_factor": 8}),
        (True, 11, {"num_workers": 2}),
        (False, 11, {"num_workers": 2, "persistent_workers": True}),
        (True, 3, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}),
    ],
)
def test_a_peek_after_a_resume_skips_nothing(ref, whole_batches, trained, options):
    loader, expected = loader_of(ref, whole_batches, **options), epochs(ref, 2)
    loader.dataset.load_state_dict({"order": RELEASED_ORDER, "position": trained * 8})
    assert next(iter(loader)).tolist() == expected[0][trained]
    assert [lists(loader), lists(loader)] == [expected[0][trained:], expected[1]]


def test_a_resumed_pass_that_is_left_early_counts_as_any_other(ref):
    loader, expected = loader_of(ref, True, num_workers=2), epochs(ref, 2)
    loader.dataset.load_state_dict({"order": RELEASED_ORDER, "position": 3 * 8})
    assert [lists(itertools.islice(loader, 2)) for _ in range(2)] == [expected[0][3:5], expected[1][:2]]


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_a_rank_s_workers_go_on_from_epoch_to_epoch(ref, monkeypatch, kind):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = kind(ref.stream(shuffle=True, rank="auto").to_torch(), 8, num_workers=2)
    stream = ref.stream(shuffle=True, rank=1, world_size=2)
    next(iter(loader))
    assert [lists(loader) for _ in range(2)] == [lists(stream.batches(8)) for _ in range(2)]


def test_the_states_that_the_first_release_saved_resume(ref):
    """The states, and the batches that followed them, are what 0.1.0 gave."""
    state, following = {"order": RELEASED_ORDER, "position": 127}, [78, 92, 82, 6, 63, 34, 27, 60]
    for reader in (ref.stream(shuffle=True).to_torch(8), ref.stream(shuffle=True).to_torch_loader(8)):
        reader.load_state_dict(state)
        assert next(iter(reader)).tolist() == following
    loader = StatefulDataLoader(ref.stream(shuffle=True).to_torch(8), None)
    unset = ["_index_sampler_state", "_sampler_iter_state", "_IterableDataset_len_called", "_shared_seed"]
    loader.load_state_dict(
        dict.fromkeys(unset)
        | {"_sampler_iter_yielded": 3, "_num_yielded": 3, "_iterator_finished": False}
        | {"fetcher_state": {"dataset_iter_state": None, "fetcher_ended": False}}
        | {"dataset_state": {"order": RELEASED_ORDER, "position": 24}}
    )
    assert next(iter(loader)).tolist() == [40, 76, 70, 102, 80, 77, 92, 96]


def test_a_released_state_of_a_mix_goes_back_to_the_start_of_its_epoch(ref, caplog):
    mixed = datalayer.mix([ref.subset(slice(40)), ref.subset(slice(40, None))], [1, 1])
    order = "revision abe8c842b8b13301dd38db281607dd26, uniform(126, seed 0, reshuffle 1)"
    loader = mixed.stream(shuffle=True).to_torch_loader(8)
    loader.load_state_dict({"order": order, "position": 134})
    assert lists(loader) == epochs(mixed, 2)[1]
    assert "start of its epoch" in caplog.text


def test_a_released_state_of_a_split_is_refused_with_the_way_to_keep_its_members(ref):
    state = {
        "order": "revision ba50d295a65d94b6350040e687b40c2b, uniform(52, seed 0, reshuffle 1)",
        "position": 8,
    }
    with pytest.raises(datalayer.DataLayerError, match=r"split\(\[52, 51\], seed=0\)"):
        ref.split([0.5, 0.5])[0].stream(shuffle=True).to_torch(8).load_state_dict(state)
    dataset = ref.split([52, 51])[0].stream(shuffle=True).to_torch(8)
    dataset.load_state_dict(state)
    assert lists(dataset) == epochs(dataset.stream.ref, 1)[0][1:]
