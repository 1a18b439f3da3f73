"""Where a `to_torch_loader` stands after resumes, peeks and loops that are left early."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datalayer
from tests.support.records import Integers, lists, read
from tests.support.torch_loaders import WORKERS, epochs, loader_of, stored_numbers

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture
def ref(tmp_path):
    return stored_numbers(tmp_path)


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
