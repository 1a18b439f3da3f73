import copy
import itertools
import json
import pickle
import re

import pytest

import datalayer
from tests.support.records import Integers, lists, read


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


def test_the_stream_that_a_mapped_one_came_from_has_no_state():
    stream = Integers(20).stream()
    mapped = stream.map(lambda n: n + 1, threads=2)
    assert [place(mapped) for _ in mapped.batches(8)] == [8, 16, 20]
    with pytest.raises(datalayer.DataLayerError, match="the one that you loop over"):
        stream.state_dict()


def texts(storage, name="d", count=40):
    return storage.submit(({"n": n, "a": [n] * (n % 5), "b": "x" * n} for n in range(count)), name, 1)


def refusal(old, new):
    with pytest.raises(datalayer.DataLayerError) as caught:
        new.load_state_dict(json.loads(json.dumps(old.state_dict())))
    return str(caught.value)


def test_a_state_names_the_option_that_differs(storage):
    ref, options = texts(storage), {"shuffle": True, "group_by_length": "a", "group_size": 8}
    for change, message in [
        ({"shuffle": False}, "shuffle was True and is now False"),
        ({"shuffle": datalayer.WindowedShuffle(2**20)}, "is now WindowedShuffle(window=1048576"),
        ({"seed": 2}, ": the seed was 0 and is now 2."),
        ({"skip_shuffle_at_epoch_end": True}, ": skip_shuffle_at_epoch_end was False and is now True."),
        ({"group_by_length": "b"}, ": group_by_length was 'a' and is now 'b'."),
        ({"group_by_length": None, "group_size": 4096}, ": group_by_length was 'a' and is now None."),
        ({"group_size": 9}, ": group_size was 8 and is now 9."),
    ]:
        assert message in refusal(ref.stream(**options), ref.stream(**options | change))


def test_a_state_names_the_argument_of_a_view_that_differs(storage):
    ref, other = texts(storage), texts(storage, "other", 9)
    for make, old, new, message in [
        (lambda x: ref.split([0.5, 0.5], x)[0].select("n"), 1, 2, "split()'s seed was 1 and is now 2"),
        (lambda x: ref.split([20, 20])[x], 0, 1, "split()'s side was 0 and is now 1"),
        (lambda x: datalayer.mix([ref, other], [x, 1]), 3, 2, "mix()'s weights was [3, 1] and is now [2, 1]"),
        (lambda x: ref.pack("a", x), 4, 8, "pack()'s length was 4 and is now 8"),
        (lambda x: ref.pack("a", 4, eos=x), 1, None, "pack()'s eos was 1 and is now None"),
        (lambda x: ref.filter(lambda n: n > x, "n").pack("a", 4), 3, 8, "filter() keeps other records"),
        (lambda x: Integers(9).subset(x), [1, 2], [1, 3], "subset() gives other records"),
        (lambda x: Integers(9).split([4, 5], x)[0], 1, 2, "split()'s seed was 1 and is now 2"),
    ]:
        found = refusal(make(old).stream(True), make(new).stream(True))
        assert message in found and not re.search("[0-9a-f]{12}", found)
    same = datalayer.mix([ref, other], [0.75, 0.25]).stream(True)
    same.load_state_dict(datalayer.mix([ref, other], [3, 1]).stream(True, start=5).state_dict())
    assert place(same) == 5


def test_a_state_names_the_dataset_that_has_changed(storage, tmp_path):
    ref, rebuilt = texts(storage), texts(datalayer.open_storage(tmp_path / "later"), "other", 10)
    found = refusal(*(datalayer.mix([ref, each]).stream() for each in (texts(storage, "other", 9), rebuilt)))
    assert "(dataset 'other', version '1', split 'train' has changed: its revision was" in found


def test_a_state_of_the_first_release_loads():
    stream = Integers(11).stream(True, 3)
    stream.load_state_dict({"order": "revision None, uniform(11, seed 3, reshuffle 1)", "position": 14})
    assert read(stream) == read(Integers(11).stream(True, 3, start=14))
