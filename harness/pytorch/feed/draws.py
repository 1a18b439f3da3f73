"""Seeds the global random generators for a dataset's, a sampler's or a `collate_fn`'s own draws.

The seeds come from positions, so the draws do not depend on ranks, workers or resumes. Training's own
random state is put back afterwards.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import xxhash

from harness.pytorch.feed.generators import SEED, Loan, Mark

T = TypeVar("T")


def _seed(name: str, key: str) -> None:
    # Each gets its own seed: from the same one, NumPy and torch would make the same bits.
    SEED[name](xxhash.xxh32_intdigest(f"{name}/{key}".encode()))


@contextmanager
def seeded(key: str) -> Iterator[None]:
    """Within the block, the draws depend on `key` alone."""
    loan = Loan()
    try:
        for name in SEED:
            _seed(name, key)
        yield
    finally:
        loan.end()


class RecordSeeds:
    """Seeds for each record: all generators in a process's first batch, and then those that have drawn.

    To seed them all would take longer than it takes to read a small record.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._used: set[str] = set()
        self._is_first_batch = self.are_needed = True
        self._last_seeding: Mark | None = None

    def seed(self, key: object) -> None:
        """For `load` to call before each record, while `are_needed`."""
        if self._last_seeding:
            self._used.update(self._last_seeding.used())
        for name in SEED if self._is_first_batch else self._used:
            _seed(name, f"{self._prefix}/{key}")
        if self._is_first_batch:
            self._last_seeding = Mark()

    def run(self, load: Callable[..., T], *arguments: object) -> T:
        """Calls `load` again if it drew from a generator that `seed` had left out."""
        while True:
            loan = Loan()
            try:
                batch = load(*arguments)
                if self._last_seeding:
                    self._used.update(self._last_seeding.used())
            finally:
                used, self._last_seeding = loan.end(), None
            if self._is_first_batch:
                self._is_first_batch, self.are_needed = False, bool(self._used)
                return batch
            if self._used.issuperset(used):
                return batch
            self._used.update(used)
            self.are_needed = True
