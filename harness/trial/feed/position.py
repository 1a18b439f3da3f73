"""Where training stands in its data, as arithmetic on the number of batches trained.

A stored position always has "epoch", whose start any pipeline on any number of slots can go back to.
Its other keys say more, and each kind of feed uses them only if they still mean the same. On a
resume it also has the checkpoint's "revisions", those of the data that it is a position in.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Position = Mapping[str, Any]

# Prefetch is only a few batches ahead of training, so older epochs are never asked for.
_EPOCHS_REMEMBERED = 1024


@dataclass(frozen=True)
class PositionCounter:
    """Counts records, or a Sequence's batches, from the point at which this process took over."""

    first_batch: int
    first_position: int
    a_step: int

    def at(self, batches_done: int) -> int:
        return self.first_position + (batches_done - self.first_batch) * self.a_step


@dataclass(frozen=True)
class EpochPosition:
    """One rank's epoch, and how many of that epoch's batches it has trained."""

    epoch: int = 0
    batch: int = 0


class EpochLog:
    """The batch numbers at which one rank's epochs began. tf.data's threads write it."""

    def __init__(self, batches_done: int, place: EpochPosition) -> None:
        self._epochs = {batches_done - place.batch: place.epoch}
        self.last_fruitful_epoch = place.epoch - 1

    def note(self, batch: int, epoch: int) -> None:
        self._epochs[batch] = self.last_fruitful_epoch = epoch
        if len(self._epochs) > _EPOCHS_REMEMBERED:
            del self._epochs[next(iter(self._epochs))]

    def place(self, batches_done: int) -> EpochPosition:
        epochs = self._epochs.copy()
        began = max(batch for batch in epochs if batch <= batches_done)
        return EpochPosition(epochs[began], batches_done - began)


def in_orders(stored: Position, orders: list[str]) -> Position:
    """What still holds of a position, now that the cached datasets are read in these orders."""
    return stored if stored.get("orders", orders) == orders else {"epoch": stored["epoch"]}


def counted_position(unit: str, count: int, epoch_length: int | None) -> dict[str, Any]:
    """The position after `count` records or batches. An endless source has no `epoch_length`."""
    epoch = count // epoch_length if epoch_length else 0
    return {"epoch": epoch, unit: count, "epoch_length": epoch_length}


def resume_count(stored: Position, unit: str, epoch_length: int | None) -> tuple[int, bool]:
    """Where to go on, and whether that is exactly where training stopped."""
    if unit in stored and stored.get("epoch_length") == epoch_length:
        return int(stored[unit]), True
    return int(stored["epoch"]) * (epoch_length or 0), False


def replayed_position(places: Sequence[EpochPosition], batch_size: int, epoch: int) -> dict[str, Any]:
    """Every rank has its own place, since a filter or an uneven share makes their epochs differ in length."""
    ranks = [[place.epoch, place.batch] for place in places]
    return {"epoch": epoch, "per_slot_batch_size": batch_size, "ranks": ranks}


def resume_place(stored: Position, rank: int, slots: int, batch_size: int) -> tuple[EpochPosition, bool]:
    """Where this rank goes on, and whether that is exactly where it stopped."""
    ranks = stored.get("ranks", ())
    if len(ranks) == slots and stored["per_slot_batch_size"] == batch_size:
        return EpochPosition(*ranks[rank]), True
    return EpochPosition(int(stored["epoch"])), False
