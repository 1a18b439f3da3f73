"""The global random generators of Python and NumPy, which several threads draw from."""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xxhash


def read_state() -> str:
    """Where both generators stand, as JSON."""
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
    """A Sequence that reshuffles itself must do so alike on all ranks, or their shares would overlap.

    So it gets the generators freshly seeded, and no batch that is being read may draw in between.
    """

    def __init__(self) -> None:
        self._entry = threading.Lock()
        self._changed = threading.Condition()
        self._users = 0

    @contextmanager
    def as_they_are(self) -> Iterator[None]:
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
        """Waits for the batches being read. Afterwards the generators go on where they were."""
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
