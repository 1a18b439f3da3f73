import collections
import multiprocessing
import pickle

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
