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
    give_back: Callable[[Any], object]
    seed: Callable[[int], object]
    draw: Callable[[], float]


_SPARE_BITS = np.random.MT19937(0)


def _borrow_numpy() -> Any:
    # To copy NumPy's state out and in takes a hundred times as long. A swap only drops its spare normal.
    own = get_bit_generator()
    set_bit_generator(_SPARE_BITS)
    return own


_TORCH = torch.default_generator
_GENERATORS = {
    "python": _Generator(random.getstate, random.setstate, random.seed, random.random),
    "numpy": _Generator(_borrow_numpy, set_bit_generator, np.random.seed, np.random.random),
    "torch": _Generator(
        _TORCH.get_state,
        _TORCH.set_state,
        _TORCH.manual_seed,
        lambda: torch.rand((), dtype=torch.float64, device="cpu").item(),
    ),
}


@contextmanager
def _borrowed() -> Iterator[None]:
    states = [generator.borrow() for generator in _GENERATORS.values()]
    try:
        yield
    finally:
        for generator, state in zip(_GENERATORS.values(), states, strict=True):
            generator.give_back(state)


def _seed(name: str, key: str) -> None:
    # Each gets its own seed: from the same one, NumPy and torch would make the same bits.
    _GENERATORS[name].seed(xxhash.xxh32_intdigest(f"{name}/{key}".encode()))


@contextmanager
def seeded(key: str) -> Iterator[None]:
    """Within the block, the draws depend on `key` alone."""
    with _borrowed():
        for name in _GENERATORS:
            _seed(name, key)
        yield


class RecordSeeds:
    """Seeds for each record, but only the generators that the dataset turns out to use.

    To seed them all would take longer than it takes to read a small record.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._used: list[str] = []
        self._unused: dict[str, float] = {}
        """The first draw of each, from the seed 0. Any other draw shows that it was used."""
        with _borrowed():
            for name, generator in _GENERATORS.items():
                generator.seed(0)
                self._unused[name] = generator.draw()

    @property
    def are_needed(self) -> bool:
        return bool(self._used)

    def seed(self, key: object) -> None:
        """For `load` to call before each record."""
        for name in self._used:
            _seed(name, f"{self._prefix}/{key}")

    def run(self, load: Callable[[], T]) -> T:
        """Calls `load` again if it drew from a generator that `seed` had left out."""
        with _borrowed():
            while True:
                for name in self._unused:
                    _GENERATORS[name].seed(0)
                batch = load()
                found = [name for name, first in self._unused.items() if _GENERATORS[name].draw() != first]
                if not found:
                    return batch
                self._used += found
                self._unused = {name: first for name, first in self._unused.items() if name not in found}
