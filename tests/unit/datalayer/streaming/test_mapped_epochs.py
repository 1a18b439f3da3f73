import functools
import gc
import itertools
import weakref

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
    stream.load_state_dict(Integers(20).stream(shuffle=True, start=107).state_dict())
    assert [read(mapped), read(mapped)] == [epoch(5)[7:], epoch(6)]
    mapped.set_epoch(9)
    assert read(stream) == epoch(5)[7:]
    stream.set_epoch(12)
    assert read(mapped) == epoch(9)


@pytest.mark.parametrize(
    "rewind", [lambda s: s.set_epoch(0), lambda s: s.load_state_dict(shuffled().state_dict())]
)
def test_a_stream_that_is_rewound_for_each_validation_does_not_rewind_its_maps(rewind):
    stream = shuffled()
    mapped = new_stream(stream)
    for number in range(3):
        assert read(mapped) == epoch(number)
        rewind(stream)
        assert read(new_stream(stream)) == read(stream) == epoch(0)


def test_whole_runs_and_other_functions_may_start_over():
    stream, long = shuffled(), Integers(20).stream(shuffle=True, epochs=2)
    for _ in range(3):
        mapped = new_stream(stream)
        assert read(mapped) + read(mapped) == read(new_stream(long)) == epoch(0) + epoch(1)
    assert [read(stream.map(each)) for each in (int, abs, lambda n: n, lambda n: +n)] == [epoch(0)] * 4
    stream.set_epoch(0)
    assert [next(new_stream(stream).batches(4)).tolist() for _ in range(6)] == [epoch(0)[:4]] * 6


@pytest.mark.parametrize("bind", [lambda k: lambda n: n + k, lambda k: functools.partial(max, k)])
def test_a_function_that_is_bound_anew_for_each_epoch_is_refused(bind):
    stream = shuffled()
    with pytest.raises(datalayer.DataLayerError, match="would repeat"):
        [read(stream.map(bind(number))) for number in range(2)]


def test_a_stream_does_not_keep_the_functions_of_its_maps_alive():
    stream, function = shuffled(), functools.partial(int)
    reference, mapped = weakref.ref(function), stream.map(function)
    assert read(mapped) == epoch(0)
    del function, mapped
    gc.collect()
    assert reference() is None
