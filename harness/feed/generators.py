"""Lends out the global random generators of Python and NumPy, which several threads draw from."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xxhash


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
            python_state, numpy_state = random.getstate(), np.random.get_state()
            seed = xxhash.xxh32_intdigest(key.encode())
            random.seed(seed)
            np.random.seed(seed)
            try:
                yield
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)
