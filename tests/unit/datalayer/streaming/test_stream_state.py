import copy
import itertools
import json
import pickle

import pytest

import datalayer
from tests.support.records import Integers, read


def lists(batches):
    return [batch.tolist() for batch in batches]


def place(stream):
    return stream.state_dict()["position"]


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("length", "ranks", "size"), [(23, 1, 4), (25, 3, 4), (23, 3, 4), (24, 2, 3), (7, 5, 1)]
)
@pytest.mark.parametrize("epochs", [1, 2])
def test_all_ranks_agree_after_every_step_and_any_ranks_go_on(length, ranks, size, drop, epochs):
    ref, end = Integers(length), epochs * length
    order = read(ref.stream(True, epochs=2 * epochs))
    streams = [ref.stream(True, 0, rank, ranks, epochs=epochs) for rank in range(ranks)]
    loops, seen = [stream.batches(size, drop) for stream in streams], []
    while len(seen) < end:
        step = [n for loop in loops for n in next(loop, [])]
        seen += step
        states = [json.dumps(stream.state_dict()) for stream in streams]
        assert len(set(states)) == 1
        is_over = len(seen) == end or (drop and len(range(len(seen), end, ranks)) < size)
        is_over = is_over or len(step) < size * ranks
        for rank in range(2):
            resumed = ref.stream(True, 0, rank, 2, epochs=epochs)
            resumed.load_state_dict(json.loads(states[0]))
            rest = order[end:] if is_over else order[len(seen) : end]
            assert [n for batch in resumed.batches(5) for n in batch] == rest[rank::2]
        if is_over:
            break


def test_records_are_counted_as_they_are_handed_out():
    stream = Integers(500).stream(True, start=3)
    assert place(stream) == 3
    assert [place(stream) for _ in stream] == list(range(4, 501))
    for _ in itertools.islice(stream, 7):
        pass
    assert place(stream) == place(copy.copy(stream)) == place(pickle.loads(pickle.dumps(stream))) == 507
    stream.set_epoch(4)
    assert place(stream) == 2000


def test_an_endless_stream_goes_on_across_epochs():
    stream, resumed = (Integers(10).stream(True, epochs=None) for _ in range(2))
    batches = stream.batches(4)
    lists(itertools.islice(batches, 6))
    resumed.load_state_dict(stream.state_dict())
    assert place(resumed) == 24
    assert lists(itertools.islice(resumed.batches(4), 5)) == lists(itertools.islice(batches, 5))
    assert resumed.state_dict() == stream.state_dict()


def test_a_peek_after_a_resume_or_inside_the_loop_loses_nothing():
    stream = Integers(20).stream(True)
    stream.load_state_dict(Integers(20).stream(True, start=4).state_dict())
    kept = stream.batches(4)
    next(kept)
    places = []
    for _ in stream.batches(4):
        next(iter(stream))
        places.append(place(stream))
    assert places == [8, 12, 16, 20]


def test_a_batch_that_fails_is_not_counted():
    class Failing(Integers):
        def take(self, indices):
            raise OSError("gone")

    stream = Failing(10).stream(start=2)
    with pytest.raises(OSError, match="gone"):
        next(stream.batches(2))
    assert place(stream) == 2


def test_two_loops_at_once_have_no_one_place():
    stream = Integers(20).stream()
    outer = stream.batches(2)
    next(outer), next(outer), list(stream)
    with pytest.raises(datalayer.DataLayerError, match="second loop"):
        stream.state_dict()
    next(outer)
    assert place(stream) == 6


def test_a_pass_of_tf_data_cannot_be_counted():
    stream = Integers(20).stream()
    next(iter(stream.to_tf_dataset()))
    with pytest.raises(datalayer.DataLayerError, match="cannot tell what was trained on"):
        stream.state_dict()
    next(stream.batches(3))
    assert place(stream) == 23
