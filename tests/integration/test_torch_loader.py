"""`to_torch_loader` in one process. Ranks are given as numbers."""

import itertools
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import datalayer
from tests.support.records import Integers, read

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
WORKERS = [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]


@pytest.fixture
def ref(tmp_path):
    return datalayer.open_storage(tmp_path / "storage").submit(np.arange(103), "numbers", 1, shard_size=200)


def lists(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def epochs(ref, count, **options):
    stream = ref.stream(shuffle=True, **options)
    return [lists(stream.batches(8)) for _ in range(count)]


def loader_of(ref, **options):
    return ref.stream(shuffle=True).to_torch_loader(8, **options)


@pytest.mark.parametrize(
    "options", [*WORKERS, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}]
)
def test_workers_change_neither_the_batches_nor_the_state(ref, options):
    expected = epochs(ref, 4, rank=1, world_size=2)
    loader = ref.stream(shuffle=True, rank=1, world_size=2).to_torch_loader(8, **options)
    assert isinstance(loader, DataLoader) and (len(loader), loader.batch_size) == (7, 8)
    assert lists(loader) == expected[0]
    assert lists(loader, 3) == expected[1][:3]
    state = json.loads(json.dumps(loader.state_dict()))
    assert state["position"] == 103 + 3 * 16
    assert lists(loader) == expected[2]
    loader.load_state_dict(state)
    assert len(loader) == 7
    assert [lists(loader), lists(loader)] == [expected[1][3:], expected[2]]
    loader.set_epoch(3)
    assert lists(loader) == lists(loader) == expected[3]


@settings(max_examples=60)
@given(
    st.integers(1, 70),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 6), st.integers(0, 9)), max_size=5),
)
def test_any_chain_of_resumes_gives_the_stream_s_order(length, runs):
    """Each run has its own number of ranks and batch size, and stops after so many steps."""
    ref, state, seen = Integers(length), None, []
    for ranks, size, steps in runs:
        streams = [ref.stream(True, rank=rank, world_size=ranks, with_position=True) for rank in range(ranks)]
        loaders = [stream.to_torch_loader(size) for stream in streams]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            for positions, records in itertools.islice(loader, steps):
                seen += zip(positions.tolist(), records.tolist(), strict=True)
        state = loaders[0].state_dict()
    assert sorted(seen) == list(enumerate(read(ref.stream(True, epochs=6))))[: len(seen)]
    assert state is None or state["position"] == len(seen)


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equally_many_batches_and_one_state(drop_last):
    loaders = [
        Integers(97).stream(rank=r, world_size=2).to_torch_loader(8, drop_last=drop_last) for r in (0, 1)
    ]
    found = []
    for batches in zip(*loaders, strict=True):
        assert loaders[0].state_dict() == loaders[1].state_dict()
        found.append([batch.tolist() for batch in batches])
    assert len(found) == len(loaders[0]) == len(loaders[1])
    assert sorted(n for step in found for batch in step for n in batch) == list(range(97 - drop_last))
    assert [list(map(len, step)) for step in found[5:]] == ([[8, 8]] if drop_last else [[4, 4], [5, 4]])


def test_ranks_that_cannot_get_equally_many_batches_are_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(datalayer.DataLayerError, match="even=True"):
        list(Integers(5).stream(rank="auto").to_torch_loader(1))
    assert lists(Integers(5).stream(rank="auto", even=True).to_torch_loader(1)) == [[0], [2]]


@pytest.mark.parametrize("options", WORKERS)
@pytest.mark.parametrize("trained", [3, 11])
def test_a_peek_after_a_resume_skips_nothing(ref, options, trained):
    first, loader, expected = loader_of(ref), loader_of(ref, **options), epochs(ref, 2)
    lists(first, trained)
    loader.load_state_dict(first.state_dict())
    assert lists(loader, 1) == lists(loader, 1) == [expected[0][trained]]
    assert [lists(loader), lists(loader)] == [expected[0][trained:], expected[1]]


def test_a_resumed_pass_that_is_left_early_counts_as_any_other(ref):
    first, loader, expected = loader_of(ref), loader_of(ref), epochs(ref, 2)
    lists(first, 3)
    loader.load_state_dict(first.state_dict())
    assert [lists(loader, 2), lists(loader, 2)] == [expected[0][3:5], expected[1][:2]]


def test_a_loop_of_peeks_moves_on(ref):
    loader = loader_of(ref)
    loader.load_state_dict(loader.state_dict())
    assert [lists(loader, 1)[0] for _ in range(7)][3:] == [epoch[0] for epoch in epochs(ref, 4)]


def test_a_peek_in_the_middle_of_a_pass_moves_neither_the_state_nor_the_epochs(ref):
    loader, expected = loader_of(ref), epochs(ref, 2)
    batches = iter(loader)
    assert lists(batches, 4) == expected[0][:4]
    next(iter(loader))
    assert loader.state_dict()["position"] == 32
    assert [lists(batches), lists(loader)] == [expected[0][4:], expected[1]]


@pytest.mark.parametrize("limit", [None, 3])
def test_a_loop_inside_another_is_refused(ref, limit):
    loader = loader_of(ref)
    outer = iter(loader)
    lists(outer, 3)
    lists(loader, limit)
    for go_on in (loader.state_dict, outer.__next__):
        with pytest.raises(datalayer.DataLayerError, match="second stream and loader"):
            go_on()


def test_an_iterator_that_is_kept_after_a_peek_does_not_disturb_later_loops(ref):
    loader = loader_of(ref)
    kept = iter(loader)
    next(kept)
    assert lists(loader) == epochs(ref, 2)[1]
    assert loader.state_dict()["position"] == 206


@pytest.fixture
def first_of_two(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")


@pytest.mark.parametrize("size", [8, 60])
def test_a_peek_at_every_step_leaves_a_rank_in_the_others_epoch(ref, first_of_two, size):
    loader, calm = (ref.stream(True, rank="auto").to_torch_loader(size) for _ in range(2))
    for _ in range(2):
        for batch, expected in zip(loader, calm, strict=True):
            next(iter(loader))
            assert (batch.tolist(), loader.state_dict()) == (expected.tolist(), calm.state_dict())


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: s.to_torch(), lambda s: s.to_torch_loader(8)])
def test_peeks_that_would_part_the_ranks_are_refused(ref, first_of_two, wrap):
    source = wrap(ref.stream(True, rank="auto"))
    for _ in range(3):
        next(iter(source))
    with pytest.raises(datalayer.DataLayerError, match="other ranks"):
        next(iter(source))


@pytest.mark.parametrize("names_epochs", [False, True])
def test_fewer_records_left_than_ranks_come_with_the_next_epoch(names_epochs):
    first, found = Integers(100).stream(True).to_torch_loader(7), []
    lists(first, 14)
    for rank in range(3):
        stream = Integers(100).stream(True, rank=rank, world_size=3, with_position=True)
        loader = stream.to_torch_loader(7)
        loader.load_state_dict(first.state_dict())
        if names_epochs:
            loader.set_epoch(0)
            assert list(loader) == []
            loader.set_epoch(1)
        next(iter(loader))
        found.append([positions.tolist() for positions, _ in loader])
        assert loader.state_dict()["position"] == 200
    assert list(map(len, found)) == [5, 5, 5]
    assert sorted(n for batches in found for batch in batches for n in batch) == list(range(98, 200))


def test_an_unshuffled_stream_takes_shuffle_false(ref):
    assert lists(ref.stream().to_torch_loader(3, shuffle=False), 1) == [[0, 1, 2]]


def test_persistent_workers_refuse_two_loops_at_once(ref):
    loader = loader_of(ref, num_workers=1, persistent_workers=True)
    with pytest.raises(datalayer.DataLayerError, match="one at a time"):
        list(zip(loader, loader, strict=True))


def test_an_endless_loader_goes_on_where_it_stopped(ref):
    expected = lists(ref.stream(shuffle=True, epochs=None).batches(8), 30)
    loader, resumed = (ref.stream(shuffle=True, epochs=None).to_torch_loader(8) for _ in range(2))
    next(iter(loader))
    assert lists(loader, 10) + lists(loader, 10) == expected[:20]
    resumed.load_state_dict(loader.state_dict())
    assert lists(resumed, 10) == expected[20:]
    with pytest.raises(TypeError, match="endless"):
        len(loader)


def test_a_state_from_an_epoch_s_last_batch_does_not_repeat_that_epoch(ref):
    loader, resumed = loader_of(ref), loader_of(ref)
    loader.set_epoch(1)
    lists(loader, len(loader))
    resumed.load_state_dict(loader.state_dict())
    for epoch, expected in ((1, []), (2, epochs(ref, 3)[2])):
        resumed.set_epoch(epoch)
        assert lists(resumed) == expected


def test_a_batch_that_fails_is_not_lost(ref):
    failures = [None, None, OSError("disk")]

    def collate(records):
        if failures and (error := failures.pop(0)):
            raise error
        return np.array(records)

    loader = loader_of(ref, collate_fn=collate)
    batches = iter(loader)
    with pytest.raises(OSError, match="disk"):
        list(batches)
    with pytest.raises(datalayer.DataLayerError, match="earlier batch"):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert lists(loader) == epochs(ref, 1)[0][2:]


@pytest.mark.parametrize("workers", [0, 1])
def test_numbers_become_tensors_and_the_rest_lists(tmp_path, workers):
    records = [
        {
            "image": np.full((2, 2), n, "uint8"),
            "pair": (n, n > 0),
            "half": np.array([n + 0.5], ml_dtypes.bfloat16),
            "tokens": np.arange(n + 1),
            "name": f"n{n}",
        }
        for n in range(2)
    ]
    ref = datalayer.open_storage(tmp_path).submit(records, "d", 1)
    (batch,) = ref.stream().to_torch_loader(2, num_workers=workers)
    torch.testing.assert_close(
        batch["image"], torch.tensor([[[0] * 2] * 2, [[1] * 2] * 2], dtype=torch.uint8)
    )
    torch.testing.assert_close(batch["pair"], (torch.tensor([0, 1]), torch.tensor([False, True])))
    torch.testing.assert_close(batch["half"], torch.tensor([[0.5], [1.5]], dtype=torch.bfloat16))
    torch.testing.assert_close(batch["tokens"], [torch.tensor([0]), torch.tensor([0, 1])])
    assert batch["name"] == ["n0", "n1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, r"ref.stream\(shuffle=True\)"),
        ({"shuffle": False}, r"the stream decides.*Leave it out.*shuffle=False"),
        ({"sampler": [1, 2]}, "subset"),
        ({"batch_sampler": [[1]]}, "subset"),
        ({"in_order": False, "num_workers": 1}, "in_order=False"),
        ({"workers": 2}, "no option workers.*num_workers"),
    ],
)
def test_options_that_would_break_the_order_are_refused(ref, options, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        loader_of(ref, **options)


def test_a_loader_that_is_rebuilt_from_its_parts_is_refused(ref):
    loader = loader_of(ref)
    for options in ({"batch_size": 4}, {"batch_size": None, "sampler": loader.sampler}):
        with pytest.raises(datalayer.DataLayerError, match=r"stream.to_torch\(\)"):
            list(DataLoader(loader.dataset, **options))


def test_a_state_that_does_not_fit_says_what_differs(ref):
    state = loader_of(ref).state_dict()
    for stream, message in [
        (ref.stream(True, seed=4), "stream: the seed was 0 and is now 4\\."),
        (ref.stream(), "order was uniform and is now stored"),
        (
            ref.subset(slice(50)).stream(True),
            f"another split.*id was {ref.revision}.*records was 103 and is now 50",
        ),
    ]:
        with pytest.raises(datalayer.DataLayerError, match=message):
            stream.to_torch_loader(8).load_state_dict(state)
    for bad in (None, {}, {"_snapshot": {}}, state | {"position": -1}, state | {"position": "3"}):
        with pytest.raises(datalayer.DataLayerError, match="must be"):
            loader_of(ref).load_state_dict(bad)


def test_a_pickled_loader_keeps_its_place_and_counts_its_own_passes(ref):
    loader = loader_of(ref)
    lists(loader)
    copy = pickle.loads(pickle.dumps(loader))
    assert lists(loader) == lists(copy) == epochs(ref, 2)[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_collate_fn_that_is_set_later_gets_each_batch(ref, workers):
    loader = loader_of(ref, num_workers=workers)
    loader.collate_fn = torch.Tensor.tolist
    assert list(loader) == epochs(ref, 1)[0]


def test_a_collate_fn_runs_only_when_its_batch_is_asked_for(ref):
    calls = []
    batches = iter(loader_of(ref, collate_fn=calls.append))
    for step in range(1, 5):
        next(batches)
        assert len(calls) == step


def test_the_profiler_sees_the_loader(ref):
    with torch.autograd.profiler.profile() as profile:
        lists(loader_of(ref), 3)
    assert sum(event.name.startswith("enumerate(DataLoader)") for event in profile.function_events) == 3


@pytest.mark.parametrize("workers", [0, 3])
def test_a_long_pass_resumes_inside_a_group_of_batches(tmp_path, workers):
    ref = datalayer.open_storage(tmp_path).submit(np.arange(9001), "numbers", 1)
    streams = [ref.stream(shuffle=True, rank=1, world_size=2) for _ in range(3)]
    first, resumed = (stream.to_torch_loader(2, num_workers=workers) for stream in streams[:2])
    found = lists(first, 300)
    resumed.load_state_dict(first.state_dict())
    found += lists(resumed)
    assert list(map(len, found)) == [2] * 2249 + [1, 1]
    assert [number for batch in found for number in batch] == list(streams[2])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_fn_that_raises_stop_iteration_does_not_end_the_pass(ref, workers):
    two = iter(range(2))
    with pytest.raises(datalayer.DataLayerError, match="StopIteration after 2 of 13"):
        list(loader_of(ref, num_workers=workers, collate_fn=lambda _: next(two)))
