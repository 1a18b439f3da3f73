"""Seeds the global random generators for a dataset's, a sampler's or a `collate_fn`'s own draws.

The seeds come from positions, so the draws do not depend on ranks, workers or resumes. Training's own
random state is put back afterwards.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import xxhash
from numpy.random.mtrand import get_bit_generator, set_bit_generator

T = TypeVar("T")


class _Generator(NamedTuple):
    borrow: Callable[[], Any]
    """Gives what the other functions take."""
    was_used: Callable[[Any], bool]
    give_back: Callable[[Any], object]
    seed: Callable[[int], object]


_SPARE_BITS = np.random.MT19937(0)
_FIRST_DRAW = np.random.RandomState(0).random()


def _borrow_numpy() -> Any:
    # To copy NumPy's state out and in takes twenty times as long. A swap only drops its spare normal.
    own = get_bit_generator()
    set_bit_generator(_SPARE_BITS)
    np.random.seed(0)
    return own


_TORCH = torch.default_generator
_GENERATORS = {
    "python": _Generator(
        random.getstate, lambda state: random.getstate() != state, random.setstate, random.seed
    ),
    "numpy": _Generator(
        _borrow_numpy, lambda _: np.random.random() != _FIRST_DRAW, set_bit_generator, np.random.seed
    ),
    "torch": _Generator(
        _TORCH.get_state,
        lambda state: not _TORCH.get_state().equal(state),
        _TORCH.set_state,
        _TORCH.manual_seed,
    ),
}


def _borrow() -> dict[str, Any]:
    return {name: generator.borrow() for name, generator in _GENERATORS.items()}


def _give_back(states: dict[str, Any]) -> None:
    for name, state in states.items():
        _GENERATORS[name].give_back(state)


def _seed(name: str, key: str) -> None:
    # Each gets its own seed: from the same one, NumPy and torch would make the same bits.
    _GENERATORS[name].seed(xxhash.xxh32_intdigest(f"{name}/{key}".encode()))


@contextmanager
def seeded(key: str) -> Iterator[None]:
    """Within the block, the draws depend on `key` alone."""
    states = _borrow()
    try:
        for name in _GENERATORS:
            _seed(name, key)
        yield
    finally:
        _give_back(states)


class RecordSeeds:
    """Seeds for each record, but only the generators that the dataset turns out to use.

    To seed them all would take longer than it takes to read a small record.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._used: list[str] = []

    @property
    def are_needed(self) -> bool:
        return bool(self._used)

    def seed(self, key: object) -> None:
        """For `load` to call before each record."""
        for name in self._used:
            _seed(name, f"{self._prefix}/{key}")

    def run(self, load: Callable[[], T]) -> T:
        """Calls `load` again if it drew from a generator that `seed` had left out."""
        while True:
            states = _borrow()
            try:
                batch = load()
                unseeded = (name for name in states if name not in self._used)
                found = [name for name in unseeded if _GENERATORS[name].was_used(states[name])]
            finally:
                _give_back(states)
            if not found:
                return batch
            self._used += found
