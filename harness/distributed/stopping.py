"""Reasons to stop early, and how all ranks stop after the same batch."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.distributed.collective import Alone, Collective

_VOTE_INTERVAL_S = 0.2


class Preempted(Exception):
    """SIGTERM came before a job had trained a batch, so there is nothing to save."""


class Preemption:
    """Whether this process was asked to save its work and exit.

    A plain flag, because a signal handler that takes a lock can deadlock.
    """

    def __init__(self) -> None:
        self.requested = self.abandoned = False

    def request(self) -> None:
        self.requested = True

    def abandon(self) -> None:
        """Ends the trials that other threads watch, without a checkpoint. Ctrl-C reaches only one thread."""
        self.abandoned = self.requested = True

    @contextmanager
    def on_sigterm(self) -> Iterator[None]:
        previous = signal.signal(signal.SIGTERM, lambda *_: self.request())
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)


class StopVote:
    """Stops all ranks when any of them asks to. `stopped` and `preempted` are the same on all ranks.

    A vote costs milliseconds, as much as a small model's step. Unless `every_batch` is set, ranks
    therefore vote a few times a second, after a number of batches that they agreed on the time before.
    """

    def __init__(
        self,
        collective: Collective,
        stop_requested: Callable[[], bool],
        preemption: Preemption,
        every_batch: bool,
    ) -> None:
        self._collective = collective
        self._stop_requested = stop_requested
        self._preemption = preemption
        self._every_batch = every_batch
        self._is_alone = isinstance(collective, Alone)
        self._interval = 1
        self._batches = 0
        self._voted_at = time.monotonic()
        self.stopped = False
        self.preempted = False

    def should_continue(self) -> bool:
        """To be called once after every batch."""
        self._batches += 1
        if self._is_alone:
            self.stopped |= self._stop_requested()
            self.preempted |= self._preemption.requested
        elif self._batches >= self._interval:
            self.vote_now()
        return not (self.stopped or self.preempted)

    def vote_now(self) -> None:
        elapsed_s = time.monotonic() - self._voted_at
        votes = self._collective.gather((self._stop_requested(), self._preemption.requested, elapsed_s))
        stops, preemptions, times_s = zip(*votes, strict=True)
        self.stopped |= any(stops)
        self.preempted |= any(preemptions)
        if self._batches and not self._every_batch and len(votes) > 1:
            affordable = int(self._batches * _VOTE_INTERVAL_S / max(*times_s, 1e-6))
            self._interval = max(1, min(affordable, 2 * self._interval))
        self._batches, self._voted_at = 0, time.monotonic()
