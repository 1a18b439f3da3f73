import itertools

import pytest

import datalayer
from tests.support.records import Integers, read


def epoch(number):
    return read(Integers(20).stream(shuffle=True, start=20 * number))


def shuffled():
    return Integers(20).stream(shuffle=True)


def new_stream(stream):
    return stream.map(lambda n: n).map(int)


@pytest.mark.parametrize(
    "loop",
    [
        list,
        lambda stream: list(stream.batches(8)),
        lambda stream: list(itertools.islice(stream.batches(4), 2)),
    ],
)
def test_a_map_in_the_loop_over_epochs_is_refused_before_it_repeats_a_record(loop):
    stream = shuffled()
    loop(new_stream(stream))
    for _ in range(2):
        with pytest.raises(datalayer.DataLayerError, match="before your loop over epochs"):
            next(iter(new_stream(stream)))


def test_repeated_draws_are_refused_and_a_repeated_stored_order_is_not():
    stream = Integers(20).stream()
    assert [read(new_stream(stream)) for _ in range(2)] == [list(range(20))] * 2
    with pytest.raises(datalayer.DataLayerError, match="random draws"):
        [list(stream.random_map(lambda n, rng: rng.random())) for _ in range(2)]


def test_a_peek_may_be_repeated_but_not_without_end():
    stream = shuffled()
    next(new_stream(stream).batches(4))
    assert read(new_stream(stream)) == epoch(0)
    stream = shuffled()
    with pytest.raises(datalayer.DataLayerError, match="would repeat"):
        [next(new_stream(stream).batches(4)) for _ in range(5)]


def test_a_map_in_the_loop_is_right_once_each_epoch_is_named():
    stream = shuffled()
    for number in (0, 1, 1, 5):
        stream.set_epoch(number)
        assert read(new_stream(stream)) == epoch(number)
    stream, state = shuffled(), shuffled().state_dict()
    for number in (0, 0, 2):
        mapped = new_stream(stream)
        mapped.set_epoch(number)
        assert read(mapped) == epoch(number)
    for _ in range(2):
        stream.load_state_dict(state)
        assert read(new_stream(stream)) == epoch(0)


def test_streams_from_other_calls_or_made_together_keep_in_step():
    stream = shuffled()
    together = [new_stream(stream) for _ in range(2)]
    assert [*map(read, together), read(stream.map(int)), read(stream.map(int))] == [epoch(0)] * 4


def test_set_epoch_and_a_state_reach_the_streams_that_were_made_earlier():
    stream = shuffled()
    mapped = new_stream(stream)
    stream.set_epoch(3)
    assert read(mapped) == epoch(3)
    stream.load_state_dict(Integers(20).stream(shuffle=True, start=47).state_dict())
    assert [read(mapped), read(mapped)] == [epoch(2)[7:], epoch(3)]
    mapped.set_epoch(9)
    assert read(stream) == epoch(2)[7:]
