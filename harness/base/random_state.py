"""The global random generators of Python and NumPy, which several threads draw from."""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xxhash


def read_state() -> str:
    """The state of both generators, as JSON."""
    return json.dumps([random.getstate(), np.random.get_state(legacy=False)], default=np.ndarray.tolist)


def set_state(state: str) -> None:
    (version, words, spare_gaussian), numpy_state = json.loads(state)
    random.setstate((version, tuple(words), spare_gaussian))
    np.random.set_state(numpy_state)


def seed_from(key: str) -> None:
    seed = xxhash.xxh32_intdigest(key.encode())
    random.seed(seed)
    np.random.seed(seed)


class GlobalGenerators:
    """A lock that lets a Sequence reshuffle itself the same way on all ranks, so that shares do not overlap.

    It reshuffles inside `seeded`, which keeps out the threads that read batches inside `in_use`.
    """

    def __init__(self) -> None:
        self._entry = threading.Lock()
        self._changed = threading.Condition()
        self._users = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Any number of threads can be in this block."""
        with self._entry, self._changed:
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    @contextmanager
    def seeded(self, key: str) -> Iterator[None]:
        """Waits for the batches being read. Afterwards it restores the generators' state."""
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: not self._users)
            before = read_state()
            seed_from(key)
            try:
                yield
            finally:
                set_state(before)


GENERATORS = GlobalGenerators()
