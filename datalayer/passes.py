"""Where a stream's passes begin and end, and what it remembers between them, alone or with its workers."""

import contextlib
import dataclasses
import fcntl
import json
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import context, reduction
from typing import Any

from datalayer import forks
from datalayer.errors import UsageError
from datalayer.order import MAX_POSITION, Span


@dataclass
class Passes:
    count: int = 0
    fixed_start: int | None = None
    """Where every pass begins, after `set_epoch`."""
    resume_at: int | None = None
    """Where the next pass alone begins, if that lies within it."""
    by_workers: list[Any] = dataclasses.field(default_factory=list)
    """The latest passes of DataLoader workers, oldest first. See `adapters.torch`."""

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
        # At the very end only after `set_epoch` has named the pass that was finished. Its rest is empty.
        if at is not None and span.start <= at <= self.end_of(span):
            return self._span_from(at, self.end_of(span))
        return span

    def begin(self, passes: Passes) -> Span:
        span = self.next(passes)
        passes.count, passes.resume_at = passes.count + 1, None
        return span

    def resume_at(self, passes: Passes, position: int) -> None:
        """Make the next pass the rest of the one that holds this position."""
        if position < self.start:
            raise UsageError(f"Position {position:,} lies before this stream's start. Make it with start=0.")
        passes.count = (position // self.length - self.start // self.length) // (self.epochs or 1)
        passes.fixed_start, passes.resume_at, passes.by_workers = None, position, []

    def end_of(self, span: Span) -> int:
        """Where the pass after this one begins, which `even` may have cut this one short of."""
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
    """Kept in a file without a name, which forked and spawned children share. Any other copy is its own."""

    def __init__(self, passes: Passes | None, inherited: Any = None) -> None:
        if inherited is None:
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
        else:
            self._descriptor = inherited.detach()
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.after_fork()
        forks.watch(self)
        if passes is not None:
            self._write(passes)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen() is not None:
            return SharedPasses, (None, reduction.DupFd(self._descriptor))
        with self.changing() as passes:
            return SharedPasses, (passes,)

    @contextlib.contextmanager
    def changing(self) -> Iterator[Passes]:
        # lockf, because a flock would belong to all the processes that share the descriptor.
        with self._lock:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            try:
                passes = Passes(
                    **json.loads(os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0))
                )
                yield passes
                self._write(passes)
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def _write(self, passes: Passes) -> None:
        # Padded and never truncated, so that a worker that is killed here leaves valid JSON.
        text = json.dumps(dataclasses.asdict(passes)).ljust(os.fstat(self._descriptor).st_size)
        os.pwrite(self._descriptor, text.encode(), 0)
