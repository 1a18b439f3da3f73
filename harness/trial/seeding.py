"""Which random numbers are the same on all ranks, and which are each rank's own.

Ranks must agree while they set up, or a random split of the data would differ between them. They
must differ in what they apply to their own records, or all would augment with the same noise.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xxhash

from harness.trial.framework import Framework


def rank_seed(seed: int, rank: int) -> int:
    """The chief keeps `seed`, so that it behaves as a trial with one slot does."""
    return seed if rank == 0 else xxhash.xxh3_64_intdigest(f"{seed}/{rank}".encode()) % 2**31


def resumed_seed(seed: int, batches_done: int) -> int:
    """For generators whose state no checkpoint can hold. Reusing `seed` would repeat their draws."""
    return xxhash.xxh3_64_intdigest(f"{seed}@{batches_done}".encode()) % 2**31 if batches_done else seed


def seed_for_import(experiment_seed: int, framework: Framework) -> None:
    """What the trial's module draws as it loads, such as a split, must outlast a pause and suit all ranks."""
    seed = experiment_seed % 2**31
    random.seed(seed)
    np.random.seed(seed)
    framework.seed_operations(seed)


class Seeds:
    """Sets the global generators of Python, NumPy and the framework."""

    def __init__(self, trial_seed: int, rank: int, framework: Framework) -> None:
        self._framework = framework
        self._seed = trial_seed
        self._rank = rank
        self.operations_differ = False
        self.python_differs = False

    def same_on_all_ranks(self) -> None:
        random.seed(self._seed)
        np.random.seed(self._seed)
        self._framework.seed_all(self._seed)
        self.operations_differ = self.python_differs = False

    def own_operation_seed(self) -> None:
        """Applies to the operations that are created from now on."""
        self._seed_operations(rank_seed(self._seed, self._rank))
        self.operations_differ = True

    def own_python_seed(self) -> None:
        random.seed(rank_seed(self._seed, self._rank))
        np.random.seed(rank_seed(self._seed, self._rank))
        self.python_differs = True

    @contextmanager
    def opening_cached_dataset(self) -> Iterator[None]:
        """The factory gets the shared seed, whichever rank runs it. Later operations get the rank's own."""
        if self.operations_differ:
            self._seed_operations(self._seed)
        yield
        self.own_operation_seed()

    def _seed_operations(self, seed: int) -> None:
        if self._rank > 0:
            self._framework.seed_operations(seed)
