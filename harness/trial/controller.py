"""What the trial loop asks of a framework."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from harness.job.metrics import Metrics
from harness.job.schedule import Schedule


class Ending(Protocol):
    """Weights that changed after the last validation: the best ones restored, or a moving average."""

    def save(self, folder: Path) -> None:
        """Adds these weights to the last checkpoint, for `load_checkpoint`. Called on the chief."""

    def validate(self) -> Metrics: ...


class Controller(Protocol):
    """A framework's side of a trial. All ranks make the same calls, and get the same metrics back."""

    @property
    def watches_epochs(self) -> bool:
        """Whether training should break off for `end_epoch` at the end of every epoch."""

    @property
    def validates_epochs(self) -> bool:
        """Whether a callback needs a validation at the end of every epoch."""

    @property
    def verbose(self) -> bool:
        """Whether to log training metrics as well as validation metrics."""

    @property
    def may_stop(self) -> bool:
        """Whether this rank has callbacks or hooks that could ask to stop after any batch."""

    @property
    def stop_requested(self) -> bool:
        """Whether the user's code on this rank has asked to stop."""

    def begin(self, schedule: Schedule) -> None: ...

    @property
    def feed(self) -> Any:
        """Has `cached_records` (an epoch's size, or None), `waited_s` and `position(batches_done)`."""

    @property
    def latest_loss(self) -> float | None:
        """The loss of a recent batch on this rank."""

    def train(self, batches: int, should_continue: Callable[[], bool]) -> tuple[int, Metrics]:
        """Trains up to `batches` more, and returns how many and the metrics over them.

        Calls `should_continue` once after every batch, the last one too, and stops when it returns False.
        """

    def save(self, folder: Path | None) -> None:
        """Writes all that `restore` needs. Only the chief gets a folder."""

    def restore(self, folder: Path) -> None:
        """Loads what `save` wrote. Called before `begin`; the folder lasts until the trial ends."""

    def export(self, folder: Path | None) -> None:
        """Writes the model for serving, after `end`. Only the chief gets a folder."""

    def validate(self) -> Metrics: ...

    def end_epoch(self, metrics: Metrics) -> None: ...

    def end(self, metrics: Metrics) -> Ending | None:
        """Returns None unless ending the trial has changed its weights."""


@runtime_checkable
class WarmStarting(Protocol):
    """A controller whose state holds settings, such as a learning rate. Any other is simply restored."""

    def warm_start(self, folder: Path) -> None:
        """Instead of `restore`, for another trial's state: takes what was learned, and no setting."""


@runtime_checkable
class Reducing(Protocol):
    """A controller whose training metrics may be counts, medians and the like. Any other gives means."""

    @property
    def gave_only_means(self) -> bool:
        """Whether each metric of the last `train` is a mean over all its batches. The same on all ranks."""


@runtime_checkable
class Closing(Protocol):
    """A controller with something to do whenever its rank leaves the trial."""

    def close(self) -> None:
        """Called once: after the trial's end, a pause, a preemption or an error."""
