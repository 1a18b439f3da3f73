"""Which batch and epoch a PyTorch trial is in."""

from dataclasses import replace

from harness.errors import HarnessError
from harness.job.schedule import Schedule


class Progress:
    """Stands at the batch being trained, and between batches at the last one.

    Batches run on across the end of an epoch. A batch belongs to the epoch of its first record.
    """

    def __init__(self) -> None:
        self._schedule: Schedule | None = None
        self.batch_idx = self.epoch_idx = self._next_epoch_idx = 0
        self.starts_epoch = False
        # Part of a checkpoint, since a resume with another batch size cannot work it out.
        self.epochs_started = 0

    @property
    def has_begun(self) -> bool:
        """False while the trial is set up, and in a script."""
        return self._schedule is not None

    @property
    def ends_epoch(self) -> bool:
        return self._next_epoch_idx > self.epoch_idx

    def begin(self, schedule: Schedule, epoch_records: int | None, batches_done: int) -> None:
        self._schedule = replace(schedule, epoch_records=epoch_records)
        self.batch_idx = max(batches_done - 1, 0)
        self.epoch_idx = max(self.epochs_started - 1, 0)
        self._next_epoch_idx = self.epoch_of(batches_done)

    def begin_batch(self, batch_idx: int) -> None:
        self.batch_idx = batch_idx
        self.epoch_idx, self._next_epoch_idx = self._next_epoch_idx, self.epoch_of(batch_idx + 1)
        self.starts_epoch = self.epoch_idx != self.epochs_started - 1
        self.epochs_started = self.epoch_idx + 1

    def epoch_of(self, batch_idx: int) -> int:
        return self._schedule.epoch_after(batch_idx)[0] if self._schedule else 0

    def for_user(self, method: str) -> "Progress":
        if not self.has_begun:
            raise HarnessError(
                f"context.{method}() has no answer before `harness run` begins to train. Call it in "
                "train_batch or in a callback, or use train_batch's epoch_idx and batch_idx."
            )
        return self
