"""What the feeds ask of a loader, whatever its kind."""

from collections.abc import Iterator
from typing import Any, Protocol

from harness.errors import HarnessError
from harness.job.spec import Slot


class Source(Protocol):
    """A trial's loader, which the harness can share out and begin anywhere."""

    identity: str
    """All that decides the order. Ranks compare it, and checkpoints store it."""
    length: int
    """The records in an epoch. If `batch_size` is None, the batches."""
    batch_size: int | None
    """None if the loader brings its own batches, which the ranks then take in turn."""
    drops_last: bool
    read_ahead: dict[str, Any]
    """The user's objects that may be read before training needs them, by what they are."""

    def endless(self, position: int, slot: Slot) -> Iterator[Any]:
        """A rank's batches from a position on, which is counted as `length` is."""

    def sizes(self, slot: Slot) -> list[int | None]:
        """The records in each batch of `one_pass`, where they are known."""

    def one_pass(self, slot: Slot) -> Iterator[Any]:
        """A rank's share of the first epoch."""

    def close(self) -> None:
        """Lets go of persistent workers."""


def stop_iteration_error() -> HarnessError:
    return HarnessError(
        "a dataset or a collate_fn raised StopIteration, which would end the pass unnoticed. "
        "Look for a next() there."
    )
