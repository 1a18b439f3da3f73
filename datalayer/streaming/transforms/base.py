"""A step that turns each record into one other, and the step that calls a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from datalayer.base.arguments import whole_number
from datalayer.errors import RecordError, UsageError
from datalayer.records.selection.user_batch import schema_of_spec
from datalayer.records.spec import Schema
from datalayer.records.values import Array
from datalayer.streaming.transforms.detaching import detached, parts_of

MAX_THREADS = 1024


class Transform(ABC):
    name: str
    """The method that the user called."""
    draws: bool
    """Whether it needs a random generator."""
    declared: Schema | None = None
    out_shape: tuple[int, ...] | None = None
    """If it can write a field of bytes straight into the batch, that field's shape."""

    def __init__(self, threads: int) -> None:
        self._threads = whole_number("threads", threads, 1, MAX_THREADS)

    @property
    def threads(self) -> int:
        """How many threads of this process may run it at once."""
        return self._threads

    @abstractmethod
    def apply(self, record: Any, rng: np.random.Generator | None, out: Array | None) -> Any: ...

    @abstractmethod
    def decisive_values(self) -> list[Any]:
        """All that decides its results, for the fingerprint of a factory that reads the stream."""


class Function(Transform):
    def __init__(self, function: Callable[..., Any], draws: bool, threads: int, spec: Any) -> None:
        super().__init__(threads)
        self.name, self.draws, self._function = "random_map" if draws else "map", draws, function
        if not callable(function):
            example = "lambda record, rng: record" if draws else "lambda record: record"
            raise UsageError(f"{self.name}() got {function!r:.100}, but needs a function, such as {example}.")
        self.declared = None if spec is None else schema_of_spec(spec)

    def __getstate__(self) -> dict[str, Any]:
        # Plain pickle refuses a lambda, and workers that are spawned need a copy.
        return vars(self) | {"_function": cloudpickle.dumps(self._function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _function=cloudpickle.loads(state["_function"]))

    def apply(self, record: Any, rng: np.random.Generator | None, out: Array | None) -> Any:
        given = parts_of(record)
        result = self._function(record, rng) if self.draws else self._function(record)
        if result is None and record is not None:
            raise RecordError("the function returned None. Return the record. To drop some, use ref.filter()")
        return detached(result, given)

    def decisive_values(self) -> list[Any]:
        return [self.name, self._function]
