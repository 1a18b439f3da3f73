"""The stream behind a trial's cached dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from datalayer import Stream
from datalayer.order.base import Span
from datalayer.reading.refs import BaseRef
from harness.job.spec import Slot


class TrialStream(Stream):
    """A stream whose passes the harness can direct from outside the user's finished pipeline.

    Left alone, a pass is one epoch of the whole dataset, on every rank. So a layer that is
    adapted to it comes out the same on all ranks, and on any number of them.
    """

    def __init__(self, ref: BaseRef, *, split: str, slot: Slot, **options: Any) -> None:
        """`options` are those of `DataRef.stream` that decide the order and the records."""
        super().__init__(ref, rank=0, world_size=1, **options)
        self.split = split
        self._slot = slot
        self._endless_from: int | None = None
        self._training_epoch: int | None = None
        self._epochs_per_pass = 0
        self._validating = False

    def read_endlessly(self, position: int) -> None:
        """The next pass alone is this rank's share of all positions from `position` on."""
        self._endless_from = position

    def read_epoch(self, epoch: int, advance: bool) -> None:
        """From now on a pass is this rank's share of `epoch`, or with `advance` of each next epoch."""
        self._training_epoch = epoch
        self._epochs_per_pass = int(advance)

    def read_equal_shares(self) -> None:
        """From now on a pass is this rank's share of the next epoch, less what the ranks cannot divide."""
        self.lookahead.require_room(self._slot.size)
        self.set_rank(self._slot.rank, self._slot.size)
        self.even = True

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Within the block, a pass is this rank's share of epoch 0."""
        self._validating = True
        try:
            yield
        finally:
            self._validating = False

    def begin_pass(self) -> Span:
        if self._endless_from is not None:
            position, self._endless_from = self._endless_from, None
            return Span(position, None, self._slot.rank, self._slot.size)
        if self._validating:
            return self._share_of(0)
        if self._training_epoch is not None:
            epoch = self._training_epoch
            self._training_epoch += self._epochs_per_pass
            return self._share_of(epoch)
        return super().begin_pass()

    @property
    def reshuffles(self) -> bool:
        # In a trial the harness sets each pass's epoch, and checks the pipeline itself.
        return self.even and super().reshuffles

    def _share_of(self, epoch: int) -> Span:
        # The positions that an endless pass gives this rank. So where the ranks do not divide the
        # records, the larger shares go round, and no rank keeps running ahead of the others.
        records, slot = len(self.ref), self._slot
        start = epoch * records
        return Span(start, start + records, (slot.rank - start) % slot.size, slot.size)
