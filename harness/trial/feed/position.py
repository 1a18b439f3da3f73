"""Where training stands in its data, as arithmetic on the number of batches trained.

A stored position always has "epoch": any pipeline on any number of slots can rewind to that epoch's start.
The other keys are more exact, and a feed uses them only if they still apply. On a resume the
position also has "revisions", the dataset revisions that the checkpoint recorded. "data" describes those.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.trial.env import EnvContext

log = logging.getLogger("harness")

Position = Mapping[str, Any]

# Prefetch is only a few batches ahead of training, so older epochs are never asked for.
_EPOCHS_REMEMBERED = 1024


@dataclass(frozen=True)
class PositionCounter:
    """Counts records, or a Sequence's batches, from the batch at which this process started."""

    first_batch: int
    first_position: int
    step_size: int

    def at(self, batches_done: int) -> int:
        return self.first_position + (batches_done - self.first_batch) * self.step_size


@dataclass(frozen=True)
class EpochPosition:
    """One rank's epoch, and how many of that epoch's batches it has trained."""

    epoch: int = 0
    batch: int = 0


class EpochLog:
    """The batch numbers at which one rank's epochs began. tf.data's threads write it."""

    def __init__(self, batches_done: int, at: EpochPosition) -> None:
        self._epochs = {batches_done - at.batch: at.epoch}
        self.last_nonempty_epoch = at.epoch - 1

    def record(self, batch: int, epoch: int) -> None:
        self._epochs[batch] = self.last_nonempty_epoch = epoch
        if len(self._epochs) > _EPOCHS_REMEMBERED:
            del self._epochs[next(iter(self._epochs))]

    def position_after(self, batches_done: int) -> EpochPosition:
        epochs = self._epochs.copy()
        began = max(batch for batch in epochs if batch <= batches_done)
        return EpochPosition(epochs[began], batches_done - began)


def counted_position(unit: str, count: int, epoch_length: int | None) -> dict[str, Any]:
    """The position after `count` records or batches. An endless source has no `epoch_length`."""
    epoch = count // epoch_length if epoch_length else 0
    return {"epoch": epoch, unit: count, "epoch_length": epoch_length}


def resume_count(stored: Position, unit: str, epoch_length: int | None) -> tuple[int, bool]:
    """Where to resume, and whether that is exactly where training stopped."""
    if unit in stored and stored.get("epoch_length") == epoch_length:
        return int(stored[unit]), True
    return int(stored["epoch"]) * (epoch_length or 0), False


def start_counter(
    env: EnvContext, stored: Position | None, unit: str, epoch_length: int | None, step_size: int
) -> PositionCounter:
    """Continues the checkpoint's count, although its steps may have had another size."""
    if stored is None:
        return PositionCounter(0, 0, step_size)
    count, is_exact = resume_count(stored, unit, epoch_length)
    if not is_exact:
        warn_of_rewind(stored["epoch"])
    return PositionCounter(env.initial_batch, count, step_size)


def warn_of_rewind(epoch: int) -> None:
    log.warning(
        "the training data has another order or other batches than when the checkpoint was made, so it goes "
        "on from the start of epoch %d. Some records are trained again.",
        epoch + 1,
    )


def replayed_position(by_rank: Sequence[EpochPosition], batch_size: int, epoch: int) -> dict[str, Any]:
    """Each rank has its own position, since a filter or an uneven share changes its epochs' length."""
    ranks = [[at.epoch, at.batch] for at in by_rank]
    return {"epoch": epoch, "per_slot_batch_size": batch_size, "ranks": ranks}


def resume_epoch_position(
    stored: Position, rank: int, slots: int, batch_size: int
) -> tuple[EpochPosition, bool]:
    """Where this rank resumes, and whether that is exactly where it stopped."""
    ranks = stored.get("ranks", ())
    if len(ranks) == slots and stored["per_slot_batch_size"] == batch_size:
        return EpochPosition(*ranks[rank]), True
    return EpochPosition(int(stored["epoch"])), False
