"""Batches that threads make ahead are right, stay as they were handed out, and leave nothing behind."""

import gc
import itertools
import os
import sys
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datalayer
from datalayer.base.ahead import WorkAhead
from datalayer.order.base import Span
from datalayer.reading import stored
from datalayer.records.selection import buffers
from datalayer.streaming import reads
from datalayer.streaming.read_plan import ReadPlan
from tests.support.records import Integers, writable

COUNT = 3000
RANDOM = np.random.default_rng(0)
COLUMNS = {
    "n": np.arange(COUNT),
    "wide": RANDOM.integers(0, 256, (COUNT, 7, 112), np.uint8),
    "odd": RANDOM.random((COUNT, 3), np.float32),
    "flag": RANDOM.random(COUNT) < 0.5,
    "blob": [RANDOM.bytes(n % 50) for n in range(COUNT)],
    "name": [f"é{n}" * (n % 3) + "\0" * (n == 2000) for n in range(COUNT)],
    "tokens": [np.full(1 + n % 9, n, np.int32) for n in range(COUNT)],
}


@pytest.fixture(scope="module")
def ref(tmp_path_factory):
    records = ({name: column[n] for name, column in COLUMNS.items()} for n in range(COUNT))
    return datalayer.open_storage(tmp_path_factory.mktemp("ahead")).submit(records, "d", 1, shard_size="1MB")


@pytest.fixture(autouse=True, scope="module")
def _many_reads_on_busy_threads():
    interval_s = sys.getswitchinterval()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda _: range(8))
        patch.setattr(stored, "_READ_BYTES", 2**15)
        patch.setattr(reads, "_MADE_READ_BYTES", 2**16)
        patch.setattr(reads, "_WORTH_A_THREAD_BYTES", 0)
        patch.setattr(buffers, "_WORTH_KEEPING_BYTES", 8)
        sys.setswitchinterval(1e-5)
        yield
        sys.setswitchinterval(interval_s)


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name == "datalayer-ahead"}


def assert_holds(batch, numbers):
    for name, found in batch.items():
        expected = [COLUMNS[name][n] for n in numbers]
        if name in ("blob", "name"):
            assert found.tolist() == expected and set(map(type, found)) == {type(expected[0])}
        elif name == "tokens":
            assert [row[row >= 0].tolist() for row in found] == [row.tolist() for row in expected]
        else:
            assert np.array_equal(found, expected) and found.flags.c_contiguous


@settings(max_examples=25)
@given(
    fields=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, unique=True),
    size=st.integers(20, 400),
    pad=st.sampled_from([None, -1]),
    keep=st.integers(1, 5),
    options=st.fixed_dictionaries(
        {"shuffle": st.booleans(), "start": st.integers(0, COUNT), "world_size": st.integers(1, 3)}
    ),
)
def test_kept_batches_stay_right_while_others_are_changed_and_dropped(ref, fields, size, pad, keep, options):
    order = np.concatenate(list(Integers(COUNT).stream(rank=0, **options).batches(COUNT)) or [[]])
    stream, kept, count = ref.select(fields).stream(rank=0, **options), [], 0
    for step, batch in enumerate(stream.batches(size, pad={"tokens": pad} if "tokens" in fields else None)):
        numbers, count = order[count : count + size], count + len(batch[fields[0]])
        assert_holds(batch, numbers)
        if step % keep == 0:
            kept.append((batch, numbers))
            continue
        for column in batch.values():
            column[...] = 0
    assert count == len(order)
    list(stream.batches(size))  # The next pass has the same buffers to choose from.
    for batch, numbers in kept:
        assert_holds(batch, numbers)


@pytest.mark.parametrize("hold", [lambda a: a[3], lambda a: a.T.view(np.int8), memoryview, np.from_dlpack])
def test_any_view_of_a_batch_keeps_its_memory_from_being_used_again(ref, hold):
    batches = ref.select(["wide"]).stream(shuffle=True, epochs=3).batches(100)
    held = [hold(batch["wide"]) for batch in itertools.islice(batches, 3)]
    before = [np.array(each) for each in held]
    for batch in batches:
        batch["wide"][...] = 0
    assert all(map(np.array_equal, held, before))


def memory_of(array):
    """The allocation that an array is a view of."""
    while (below := array.obj if isinstance(array, memoryview) else array.base) is not None:
        array = below
    return array


def test_memory_is_used_again_from_pass_to_pass(ref):
    stream = ref.select(["wide"]).stream(shuffle=True)
    memories = [memory_of(batch["wide"]) for _ in range(10) for batch in stream.batches(100)]
    assert len(memories) == 300
    assert len(set(map(id, memories))) <= 10


def test_a_batch_that_outlives_its_stream_keeps_no_other_buffer():
    pool = buffers.BufferPool()
    kept, dropped = (pool.empty((100_000,), np.dtype("i8")) for _ in range(2))
    made = [weakref.ref(memory_of(each)) for each in (kept, dropped)]
    del dropped
    assert all(each() is not None for each in made)
    del pool
    assert [each() is not None for each in made] == [True, False] and len(kept) == 100_000


@settings(max_examples=15)
@given(size=st.integers(100, 4000), shuffle=st.booleans(), seed=st.integers(0, 9))
def test_a_table_is_gathered_rightly_from_copies_of_its_columns(table, size, shuffle, seed):
    batches = list(table.stream(shuffle=shuffle, seed=seed).batches(size))
    numbers, odd, flags = (np.concatenate([batch[key] for batch in batches]) for key in ("n", "odd", "flag"))
    assert np.array_equal(numbers, next(Integers(COUNT).stream(shuffle=shuffle, seed=seed).batches(COUNT)))
    assert np.array_equal(odd, COLUMNS["odd"][numbers]) and np.array_equal(flags, COLUMNS["flag"][numbers])


@pytest.fixture(scope="module")
def table(ref, tmp_path_factory):
    storage = datalayer.open_storage(tmp_path_factory.mktemp("table"))
    return storage.submit(ref.select(["n", "odd", "flag"]), "t", 1, shard_size="25kB")


def test_threads_begin_after_a_peek_and_end_with_the_loop(ref):
    gc.collect()
    others, stream = our_threads(), ref.stream(shuffle=True, epochs=None)
    batches = stream.batches(50)
    next(batches)
    assert our_threads() <= others
    next(batches)
    assert len(our_threads() - others) == 3
    assert stream.state_dict()["position"] == 100
    del batches
    assert our_threads() <= others


@pytest.mark.parametrize("view", [lambda own: own, lambda own: datalayer.concat([own, own])])
def test_a_users_reference_is_read_only_by_the_consumer_and_never_ahead(view):
    class Watched(Integers):
        def take(self, indices):
            calls.append((threading.current_thread(), len(indices)))
            return super().take(indices)

    calls = []
    for step, _ in enumerate(view(Watched(1280)).stream().batches(64), 1):
        assert sum(count for _, count in calls) == 64 * step
    assert {thread for thread, _ in calls} == {threading.current_thread()}


@pytest.mark.parametrize("on_demand", [False, True])
def test_an_error_comes_at_its_batch_with_its_traceback(ref, on_demand):
    def make(selection, bounds):
        for batch in selection.batches(bounds):
            if 777 in batch["n"]:
                raise KeyError("unlucky")
            yield batch

    span = Span(0, COUNT)
    batches = ref.stream().make_ahead(span, ReadPlan(10, 100).reads(span), make, on_demand=on_demand)
    assert [batch["n"][0] for batch in itertools.islice(batches, 77)] == list(range(0, 770, 10))
    with pytest.raises(KeyError, match="unlucky") as caught:
        next(batches)
    assert caught.traceback[-1].name == "make"


@pytest.mark.parametrize("as_text", [False, True])
def test_a_shard_that_is_written_again_unchanged_loses_no_batch(storage, root, as_text):
    records = [f"{n:099}" if as_text else np.full(9, n) for n in range(4000)]
    found, ref = [], storage.submit(records, "d", 1)
    (path,) = root.rglob("*.mdb")
    with writable(path).open("r+b", buffering=0) as file:
        for step, batch in enumerate(ref.stream().batches(100)):
            found += list(batch)
            if step % 7 == 1:
                os.pwrite(file.fileno(), os.pread(file.fileno(), 1, 0), 0)
    assert np.array_equal(found, records)


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_results_and_errors_come_in_the_order_of_their_jobs(threads):
    ahead = WorkAhead(threads)
    for number in range(300):
        ahead.add(lambda number=number: 1 // (number % 7) * 0 + number)
    for number in range(300):
        if number % 7:
            assert ahead.take() == number
        else:
            with pytest.raises(ZeroDivisionError):
                ahead.take()
    ahead.close()
