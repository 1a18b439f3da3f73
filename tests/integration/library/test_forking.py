import collections
import multiprocessing
import pickle
import time

import numpy as np
import pytest

Pair = collections.namedtuple("Pair", "left right")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reference_survives_pickle_and_fork(storage):
    ref = storage.submit([Pair(n, str(n)) for n in range(50)], "d", 1, shard_size=100)
    assert pickle.loads(pickle.dumps(ref))[3] == ref[3] == (3, "3")
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=lambda: theirs.send(list(ref.stream())))
    child.start()
    assert ours.poll(30) and [record.left for record in ours.recv()] == list(range(50))
    child.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_goes_on_with_a_mapped_loop_that_its_parent_began(storage):
    def add_one_in_place(record):
        record["n"] += 1
        time.sleep(0.002)
        return record

    ref = storage.submit([{"n": n} for n in range(60)], "d", 1)
    batches = ref.stream().map(add_one_in_place, threads=3).batches(10)
    next(batches)

    def rest():
        return [n for batch in batches for n in batch["n"].tolist()]

    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=lambda: theirs.send(rest()))
    child.start()
    assert ours.poll(30) and ours.recv() == rest() == list(range(11, 61))
    child.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_and_its_parent_both_go_on_with_batches_that_were_made_ahead(storage):
    ref = storage.submit((np.full(2**14, n, np.int32) for n in range(600)), "d", 1)
    batches = ref.stream(epochs=3).batches(50)
    next(batches), next(batches)

    def rest():
        return [n for batch in batches for n in batch[:, -1].tolist()]

    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=lambda: theirs.send(rest()))
    child.start()
    assert rest() == (list(range(600)) * 3)[100:]
    assert ours.poll(30) and ours.recv() == (list(range(600)) * 3)[100:]
    child.join()
