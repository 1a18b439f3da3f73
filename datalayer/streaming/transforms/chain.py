"""A stream's transforms, applied to one record. The result depends only on the record and its position."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from datalayer.base.threads import reset_after_fork
from datalayer.records.values import Array
from datalayer.streaming.transforms.base import Transform

_NAMING_KEYS = ("path", "__key__")


class Chain:
    """Any number of threads may call it. Each step admits only as many at once as it was given."""

    def __init__(self, steps: Sequence[Transform], seed: int) -> None:
        self.steps, self._seed = tuple(steps), seed
        self.out_shapes: dict[int, tuple[int, ...]] = {}
        """By number, the last steps, as far as they can write into the batch."""
        for number, step in reversed(list(enumerate(steps))):
            if step.out_shape is None:
                break
            self.out_shapes[number] = step.out_shape
        self.after_fork()
        reset_after_fork(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self.steps, self._seed)

    def after_fork(self) -> None:
        # A lock takes a twentieth of a semaphore's time.
        self._gates = [
            threading.Lock() if step.threads == 1 else threading.Semaphore(step.threads)
            for step in self.steps
        ]

    @property
    def threads(self) -> int:
        return max(step.threads for step in self.steps)

    def apply(
        self, record: Any, position: int, index: int, name: Callable[[int], str], outs: Mapping[int, Array]
    ) -> Any:
        """`name` gives what an error calls the record that has this index."""
        drawing, stored = 0, record
        for number, step in enumerate(self.steps):
            rng = generator(self._seed, drawing, position) if step.draws else None
            drawing += step.draws
            try:
                with self._gates[number]:
                    record = step.apply(record, rng, outs.get(number))
            except Exception as error:
                _add_context(
                    error, f"in {step.name}() of {name(index)}{_own_name(stored)}, at position {position:,}"
                )
                raise
        return record


def generator(seed: int, step: int, position: int) -> np.random.Generator:
    """`step` counts only those that draw, so adding a plain `map` changes no draw. This is frozen."""
    entropy = np.random.SeedSequence(seed % 2**128, spawn_key=(step, position >> 32, position & 0xFFFFFFFF))
    return np.random.Generator(np.random.PCG64(entropy))


def _own_name(record: Any) -> str:
    names = (record.get(key) for key in _NAMING_KEYS) if isinstance(record, Mapping) else ()
    return next((f" ({name!r:.200})" for name in names if isinstance(name, str)), "")


def _add_context(error: Exception, where: str) -> None:
    """Add `where` to the error's message. It keeps its type and its traceback."""
    given = error.args
    is_message = len(given) == 1 and isinstance(given[0], str) and not isinstance(error, KeyError)
    error.args = (f"{given[0]} [{where}]",) if is_message else (*given, where)
    if where not in str(error):
        error.args = given
        vars(error).setdefault("__notes__", []).append(where)
