"""Counts what a stream's own loops have handed out, for its `state_dict`."""

import contextlib
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

from datalayer.errors import UsageError
from datalayer.order.base import Span


@dataclass(eq=False)
class Loop:
    """One loop over a stream's records or batches. `end` is where the following pass begins."""

    span: Span
    end: int
    number: int
    """The value of `Passes.begun` once its pass has begun."""
    batch_size: int = 1
    drop_remainder: bool = False
    steps: int = 0
    is_open: bool = True
    has_ended: bool = False

    @property
    def position(self) -> int:
        """It goes by the steps of all ranks, since one of them may have a shorter last batch, or none."""
        span = self.span
        position = span.start + self.steps * self.batch_size * span.world_size
        if span.stop is None:
            return position
        # The first rank has the most records. It needs this many positions for one more batch.
        needed = (self.batch_size - 1) * span.world_size + 1 if self.drop_remainder else 1
        return self.end if self.has_ended or span.stop - position < needed else position


class HandedOut:
    """`passes` is how many passes the stream had begun when it last knew its place. See `Passes.begun`."""

    def __init__(self, latest: Loop | None = None, passes: int = 0) -> None:
        self._latest, self._passes = latest, passes
        self._open: list[Loop] = []
        self._origins: list[weakref.ref[HandedOut]] = []
        self._has_a_read_copy = False

    def __reduce__(self) -> tuple[Any, ...]:
        latest = self._latest and replace(self._latest, is_open=False)
        return HandedOut, (latest, self._passes)

    def for_a_copy(self) -> "HandedOut":
        copied = HandedOut(*self.__reduce__()[1])
        copied._origins = [*self._origins, weakref.ref(self)]
        return copied

    def tell_origins(self) -> None:
        """This stream is being read, so those that it was made from no longer know the position."""
        for origin in filter(None, (reference() for reference in self._origins)):
            origin._has_a_read_copy = True

    def forget(self, passes: int) -> None:
        """The stream's place is the start of its next pass."""
        self._latest, self._passes, self._open, self._has_a_read_copy = None, passes, [], False

    def count(self, items: Generator[Any, None, None], next_loop: Callable[[], Loop]) -> Iterator[Any]:
        """Pass on the items of a loop, whose pass begins when the first is asked for."""
        loop = next_loop()
        self._latest, self._passes, self._has_a_read_copy = loop, loop.number, False
        self._open = [*(other for other in self._open if other.is_open), loop]
        self.tell_origins()
        try:
            with contextlib.closing(items):
                for item in items:
                    loop.steps += 1
                    self._latest = loop
                    yield item
            self._latest, loop.has_ended = loop, True
        finally:
            loop.is_open = False

    def position(self, passes: int) -> int | None:
        """Where the items that were handed out end. None stands for the start of the next pass."""
        latest = self._latest
        if passes > self._passes:
            raise UsageError(
                "This stream's latest pass went to tf.data or PyTorch, which read ahead, so state_dict() "
                "cannot tell what was trained on. Call state_dict() on the loader of to_torch_loader(). With "
                "tf.data, count the records that all ranks have trained on, and resume with start=."
            )
        if self._has_a_read_copy and (latest is None or not latest.is_open):
            raise UsageError(
                "Another stream that was made from this one, as by map(), has been read since, and each "
                "keeps its own place. Call state_dict() and load_state_dict() on the one that you loop over."
            )
        others = [loop for loop in self._open if loop.is_open and loop is not latest]
        if latest is None or not others:
            return None if latest is None else latest.position
        is_peek = latest.steps <= 1 and not latest.has_ended
        if is_peek and not latest.is_open:
            return others[-1].position
        # Loops that gave one batch are probably peeks whose iterators were kept.
        if all(loop.steps <= 1 for loop in others) or (latest.is_open and not is_peek):
            return latest.position
        raise UsageError(
            "A second loop over this stream ran while an earlier one was unfinished, so state_dict() cannot "
            "tell which of them is the training loop. Make a second stream for the inner loop. If you are "
            "done with the earlier loop, delete its iterator."
        )
