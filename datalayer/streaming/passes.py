"""Where a stream's passes begin and end, and what it remembers between them.

A pass is one loop over the stream. A peek is a loop that takes only its first batch, like `next(iter(x))`.
"""

import contextlib
import copy
import dataclasses
import fcntl
import json
import multiprocessing
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import context, reduction
from typing import Any

from datalayer.base.indices import MAX_POSITION
from datalayer.base.threads import reset_after_fork
from datalayer.errors import UsageError
from datalayer.order.base import Span
from datalayer.streaming.ranks import loader_worker

# A loop that takes each of its batches from a new iterator must move on too.
MAX_PEEKS_IN_A_ROW = 3


@dataclass
class Passes:
    count: int = 0
    fixed_start: int | None = None
    """Where every pass begins, after `set_epoch`."""
    resume_at: int | None = None
    """Where the next pass alone begins, if that lies within it."""
    by_workers: list[Any] = dataclasses.field(default_factory=list)
    """The latest passes of DataLoader workers, oldest first. See `frameworks.torch.dataset_pass`."""
    peeks: int = 0
    """How many passes in a row have been begun without being counted."""
    begun: int = 0
    """How many passes any reader has begun, counted or not."""

    @property
    def mark(self) -> list[int | None]:
        """Identifies the next pass, for `confirm`."""
        return [self.count, self.resume_at]

    @property
    def counts_a_peek(self) -> bool:
        return self.peeks >= MAX_PEEKS_IN_A_ROW

    def confirm(self, mark: list[int | None]) -> None:
        """The pass that began at `mark` is more than a peek. Count it, unless that has been done."""
        self.peeks = 0
        if mark == self.mark:
            self.count, self.resume_at = self.count + 1, None

    @contextlib.contextmanager
    def changing(self) -> Iterator["Passes"]:
        yield self


@dataclass(frozen=True)
class PassPlan:
    """A stream's arguments, as far as they decide its positions."""

    length: int
    start: int
    epochs: int | None
    rank: int
    world_size: int
    even: bool

    def next(self, passes: Passes) -> Span:
        start = self.start if passes.fixed_start is None else passes.fixed_start
        if passes.fixed_start is None and passes.count and self.epochs is not None:
            start = (self.start // self.length + passes.count * self.epochs) * self.length
        span, at = self._span_from(start), passes.resume_at
        # `at` is the very end only if `set_epoch` has named a finished pass. The result is then empty.
        if at is not None and span.start <= at <= self.end_of(span):
            return self._span_from(at, self.end_of(span))
        return span

    def whole(self, passes: Passes) -> Span:
        """The next pass, including the part that a resume skips."""
        return self.next(dataclasses.replace(passes, resume_at=None))

    def begin(self, passes: Passes, may_be_a_peek: bool = False) -> Span:
        """A pass that may be a peek remains the next one until `Passes.confirm`."""
        span = self.next(passes)
        passes.begun += 1
        if may_be_a_peek and not passes.counts_a_peek:
            passes.peeks += 1
        else:
            passes.count, passes.resume_at = passes.count + 1, None
        return span

    def catch_up(self, passes: Passes, number: int) -> None:
        """A framework is about to begin its epoch `number`. Go on to that pass, but never back."""
        if self.epochs is not None and passes.fixed_start is None:
            count = number - self.start // self.length // self.epochs
            if count > passes.count:
                passes.count, passes.resume_at = count, None

    def resume_at(self, passes: Passes, position: int) -> None:
        """Make the next pass the rest of the one that holds this position."""
        if position < self.start:
            raise UsageError(f"Position {position:,} lies before this stream's start. Make it with start=0.")
        passes.count = (position // self.length - self.start // self.length) // (self.epochs or 1)
        passes.fixed_start, passes.resume_at, passes.by_workers = None, position, []
        passes.peeks = 0

    def end_of(self, span: Span) -> int:
        """Where the following pass begins. With `even`, that may be after `span.stop`."""
        return MAX_POSITION if span.stop is None else -(-span.stop // self.length) * self.length

    def steady_length(self) -> int | None:
        """The length of a finite pass, if all passes have the same."""
        first, whole = self._span_from(self.start).count, self._span_from(0).count
        return first if self.epochs is not None and first == whole else None

    def _span_from(self, start: int, stop: int | None = None) -> Span:
        if self.epochs is None:
            return Span(start, None, self.rank, self.world_size)
        stop = stop or (start // self.length + self.epochs) * self.length
        if self.even:
            stop -= (stop - start) % self.world_size
        return Span(start, stop, self.rank, self.world_size)


class SharedPasses:
    """Passes in an unnamed file, so that a process and its DataLoader workers count together.

    Any other child, such as a rank, inherits the file too, but has an entry of its own there.
    """

    def __init__(self, passes: Passes | None, inherited: Any = None, owner: str | None = None) -> None:
        if inherited is None:
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
        else:
            self._descriptor = inherited.detach()
        self._owner = owner or _reading_process()
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.after_fork()
        reset_after_fork(self)
        if passes is not None:
            self._write({self._owner: vars(passes)})

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen() is not None:
            return SharedPasses, (None, reduction.DupFd(self._descriptor), self._owner)
        with self.changing() as passes:
            return SharedPasses, (passes,)

    @contextlib.contextmanager
    def changing(self) -> Iterator[Passes]:
        # lockf, because a flock would belong to all the processes that share the descriptor.
        with self._lock:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            try:
                text = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
                entries, owner = json.loads(text), _reading_process()
                passes = Passes(**(entries.get(owner) or copy.deepcopy(entries[self._owner])))
                yield passes
                self._write(entries | {owner: vars(passes)})
                self._owner = owner
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def _write(self, entries: dict[str, Any]) -> None:
        # Padded and never truncated, so that a worker that is killed here leaves valid JSON.
        text = json.dumps(entries).ljust(os.fstat(self._descriptor).st_size)
        os.pwrite(self._descriptor, text.encode(), 0)


def _reading_process() -> str:
    parent = multiprocessing.parent_process() if loader_worker() else None
    return str(parent.pid if parent else os.getpid())
