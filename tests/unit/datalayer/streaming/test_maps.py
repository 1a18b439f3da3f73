import gc
import pickle
import threading
import time
import traceback

import numpy as np
import pytest

import datalayer
from datalayer import Field
from datalayer.streaming.transforms import workers
from tests.support.records import Integers, assert_same, read


def map_threads():
    return [thread for thread in threading.enumerate() if thread.name == "datalayer-map"]


def draw(record, rng):
    return {"record": record, "draw": rng.integers(2**62)}


@pytest.mark.parametrize("threads", [1, 3])
def test_a_map_keeps_each_record_at_its_position(threads):
    plain = Integers(100).stream(shuffle=True, epochs=2)
    mapped = plain.map(lambda record: record * 2, threads).map(lambda record: (record, [record] * 2))
    batches = list(mapped.batches(7))
    expected = np.array(read(plain)) * 2
    assert [len(batch[0]) for batch in batches] == [7] * 28 + [4]
    assert np.concatenate([batch[0] for batch in batches]).tolist() == expected.tolist()
    assert batches[3][1].tolist() == [[number] * 2 for number in expected[21:28]]


def test_records_come_out_as_the_function_made_them():
    made = object()
    stream = (
        Integers(3).stream(with_position=True, start=1).map(lambda record: {"n": int(record), "made": made})
    )
    assert list(stream) == [(1, {"n": 1, "made": made}), (2, {"n": 2, "made": made})]


def test_draws_depend_only_on_the_seed_and_the_position():
    def draws(seed=0, threads=1, **options):
        stream = Integers(20).stream(seed=seed, epochs=2, **options).map(int).random_map(draw, threads)
        return [record["draw"] for record in stream]

    whole = draws()
    assert len(set(whole + draws(seed=1))) == 80
    assert draws(threads=4) == whole
    assert draws(rank=2, world_size=3, start=5) == whole[7::3]
    twice = next(iter(Integers(20).stream().random_map(draw).random_map(draw)))
    assert twice["record"]["draw"] == whole[0] != twice["draw"]


def test_a_state_is_refused_if_the_draws_have_another_seed():
    state = Integers(9).stream(seed=1).random_map(draw).state_dict()
    Integers(9).stream(seed=1).random_map(draw).load_state_dict(state)
    with pytest.raises(datalayer.DataLayerError, match="seed was 1 and is now 2"):
        Integers(9).stream(seed=2).random_map(draw).load_state_dict(state)


def test_the_draws_of_a_position_never_change():
    stream = Integers(10).stream(seed=-3, start=2**40).random_map(draw)
    assert next(iter(stream))["draw"] == 3105964526138476088


def test_fields_that_a_map_leaves_alone_keep_their_form(storage):
    records = [{"tokens": [n] * (1 + n // 2), "age": n or None, "any": [n] if n else "x"} for n in range(6)]
    ref = storage.submit(records, "d", 1)
    for found, expected in zip(ref.stream().map(dict).batches(2), ref.stream().batches(2), strict=True):
        assert repr(found) == repr(expected)


def test_results_of_different_forms_make_one_batch():
    results = [{"x": [1], "y": None}, {"x": [1, 2], "y": {"z": 2}}, {"x": []}]
    (batch,) = Integers(3).stream().map(results.__getitem__).batches(3)
    assert [row.tolist() for row in batch["x"]] == [[1], [1, 2], []]
    assert batch["y"]["z"].tolist() == [None, 2, None]


def test_a_spec_fixes_the_form_of_every_batch():
    def batches(spec):
        return list(Integers(4).stream().map(lambda n: np.zeros(1 + n // 2, "f4"), spec=spec).batches(2))

    assert [batch.dtype for batch in batches(Field("float32", (None,)))] == [object] * 2
    with pytest.raises(datalayer.RecordError, match=r"from position 2 on.*shape \(2,\)"):
        batches(Field("float32", (1,)))


@pytest.mark.parametrize("error", [ValueError("mine"), KeyError("mine"), FileNotFoundError(2, "mine")])
@pytest.mark.parametrize("threads", [1, 4])
def test_an_exception_comes_in_its_turn_with_its_traceback_and_its_record(error, threads):
    def fragile(record):
        if record >= 21:
            raise type(error)(*error.args)
        return record

    batches = Integers(40).stream(start=40).map(fragile, threads).batches(10)
    assert read(np.concatenate([next(batches), next(batches)])) == list(range(20))
    with pytest.raises(type(error)) as caught:
        next(batches)
    assert "in map() of record 21, at position 61" in str(caught.value) + str(vars(caught.value))
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "fragile"
    assert not map_threads()


def test_an_error_in_a_shuffled_mix_names_the_record_in_its_dataset():
    stream = datalayer.mix([Integers(3), Integers(9)], [1, 1]).stream(shuffle=True)
    with pytest.raises(ZeroDivisionError, match="record 8 of dataset 1 in the mix"):
        list(stream.map(lambda record: 1 / (int(record) - 8)))


def test_stop_iteration_and_a_forgotten_return_do_not_end_a_pass_quietly():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Integers(3).stream().map(lambda record: next(iter(()))))
    with pytest.raises(datalayer.RecordError, match=r"returned None.*record 0"):
        list(Integers(3).stream().map(lambda record: None))


def test_a_function_runs_on_no_more_threads_than_it_was_given():
    inside, meeting = threading.Lock(), threading.Barrier(4, timeout=60)

    def alone(record):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        inside.release()
        return record

    def together(record):
        meeting.wait()
        return record

    assert len(list(Integers(32).stream().map(alone).map(together, threads=4).batches(8))) == 4


def test_threads_read_ahead_up_to_a_bound_in_bytes(monkeypatch):
    monkeypatch.setattr(workers, "READ_AHEAD_BYTES", 5000)
    monkeypatch.setattr(workers, "_IDLE_TIMEOUT_S", 0.01)
    seen = []
    batches = Integers(100).stream().map(lambda n: seen.append(n) or np.full(1000, n, "u1")).batches(20)
    next(batches)
    for thread in map_threads():
        thread.join()
    assert len(seen) == 20 + 5
    assert [batch[0, 0] for batch in batches] == [20, 40, 60, 80]


@pytest.mark.parametrize("loop", [iter, lambda stream: stream.batches(1)])
def test_the_bound_in_bytes_holds_for_single_records(monkeypatch, loop):
    monkeypatch.setattr(workers, "READ_AHEAD_BYTES", 2000)
    seen = []
    stream = Integers(40).stream().map(lambda n: seen.append(n) or np.full(1000, n, "u1"))
    assert max(len(seen) - count for count, _ in enumerate(loop(stream), 1)) <= 2


@pytest.mark.parametrize("loop", [iter, lambda stream: stream.batches(1)])
def test_every_single_record_before_an_exception_is_handed_out(loop):
    stream, found = Integers(40).stream().map(lambda n: 1 // (int(n) - 21)), []
    with pytest.raises(ZeroDivisionError):
        found.extend(loop(stream))
    assert len(found) == stream.state_dict()["position"] == 21


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_function_may_reuse_its_buffers(is_in_place):
    canvas, tokens, result = np.zeros(3, int), [0], {}

    def paint(record):
        canvas[:] = tokens[0] = record["n"]
        target = record if is_in_place else result
        target.update(n=record["n"], whole=canvas, pair=(canvas[1:], tokens))
        return target

    stream = Integers(12).stream().map(lambda n: {"n": int(n)}).map(paint)
    assert [(each["n"], each["whole"][0], each["pair"][1]) for each in list(stream)] == [
        (n, n, [n]) for n in range(12)
    ]
    (batch,) = stream.batches(12)
    assert [each[:, 0].tolist() for each in (batch["whole"], *batch["pair"])] == [list(range(12))] * 3


def test_no_thread_outlives_a_loop():
    stream = Integers(1000).stream().map(int, threads=3)
    for _ in stream.batches(10):
        assert len(map_threads()) <= 3
        break
    gc.collect()
    assert not map_threads()


def test_a_mapped_stream_pickles_and_leaves_its_parent_alone():
    plain = Integers(10).stream(shuffle=True)
    mapped = pickle.loads(pickle.dumps(plain.map(lambda record: -record)))
    assert [[-n for n in read(mapped)] for _ in range(2)] == [read(plain) for _ in range(2)]


def test_a_factory_that_is_given_a_mapped_stream_sees_its_function(storage):
    make = storage.cacheable("copy", 1)(lambda stream: stream)
    ref = storage.submit(range(3), "d", 1)
    assert read(make(ref.stream().map(lambda n: n + 1))) == [1, 2, 3]
    assert read(make(ref.stream().map(lambda n: n + 2))) == [2, 3, 4]
    first, second = (list(make(ref.stream(seed=seed).random_map(draw))) for seed in (0, 1))
    assert first != second
    assert_same(tuple(first), tuple(ref.stream().random_map(draw)))


def test_a_list_of_files_is_not_offered_as_an_image_field(storage):
    stream = storage.submit([{"pages": [b"a", b"b"], "cover": b"c"}], "d", 1).stream()
    with pytest.raises(datalayer.DataLayerError, match=r"Choose from \['cover'\]"):
        stream.decode_images("pages")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda stream: stream.map("upper"), "needs a function"),
        (lambda stream: stream.map(int, threads=0), "threads is 0"),
        (lambda stream: stream.decode_images("image"), "no field 'image'"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        call(Integers(3).stream())
