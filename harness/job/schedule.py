"""When a trial reports, validates, saves, pauses and ends, as arithmetic on the batch count."""

from collections.abc import Iterator
from dataclasses import dataclass

from harness.errors import UsageError
from master_config import ExperimentConfig
from master_config.sections.length import Length
from master_config.sections.searcher import Searcher


@dataclass(frozen=True)
class Boundary:
    """A break between two batches. Each one reports the training metrics since the one before."""

    batches: int
    validates: bool
    ends_epoch: bool
    checkpoints: bool = False


@dataclass(frozen=True)
class Schedule:
    """The boundaries of one trial.

    Lengths are in records, so that a period which is no whole number of batches does not drift.
    Each boundary comes after the first batch that reaches its record.

    A resume on other slots may change the batch size. `extra_records` is the records trained so far, minus
    the batch count times the present size. It shifts all lengths except those named in `counts_batches`.
    With `validates_epochs`, each epoch ends with a validation, whatever their period is.
    `pause_records` adds a boundary, and changes none of the others.
    """

    global_batch_size: int
    total_records: int
    report_records: int
    validation_records: int | None = None
    epoch_records: int | None = None
    checkpoint_records: int | None = None
    extra_records: int = 0
    counts_batches: frozenset[str] = frozenset()
    validates_epochs: bool = False
    pause_records: int | None = None

    @property
    def total_batches(self) -> int:
        return self._batches_to_reach(self.total_records, "total")

    @property
    def pause_batches(self) -> int:
        """Where this process stops training: at the pause, or else at the trial's end."""
        if self.pause_records is None:
            return self.total_batches
        return min(self._batches_to_reach(self.pause_records, "pause"), self.total_batches)

    def records_after(self, batches: int) -> int:
        return batches * self.global_batch_size + self.extra_records

    def epoch_after(self, batches: int) -> tuple[int, int]:
        """The number of whole epochs in `batches`, and the records left over."""
        records = batches * self.global_batch_size + self._extra("epoch")
        return divmod(records, self.epoch_records) if self.epoch_records else (0, records)

    def boundaries(self, after: int = 0) -> Iterator[Boundary]:
        """Those after batch number `after`, up to the pause. The trial's last one validates and saves."""
        while after < self.pause_batches:
            validation = self._next_multiple(self.validation_records, "validation", after)
            epoch_end = self._next_multiple(self.epoch_records, "epoch", after)
            checkpoint = self._next_multiple(self.checkpoint_records, "checkpoint", after)
            report = self._next_multiple(self.report_records, "report", after)
            after = min(report, validation, epoch_end, checkpoint, self.pause_batches)
            validates = after == validation or (self.validates_epochs and after == epoch_end)
            yield Boundary(after, validates, after == epoch_end, after == checkpoint)

    def _next_multiple(self, period_records: int | None, name: str, after: int) -> int:
        if period_records is None:
            return self.total_batches
        periods_done = (after * self.global_batch_size + self._extra(name)) // period_records
        return min(self._batches_to_reach((periods_done + 1) * period_records, name), self.total_batches)

    def _batches_to_reach(self, records: int, name: str) -> int:
        return -(-(records - self._extra(name)) // self.global_batch_size)

    def _extra(self, name: str) -> int:
        return 0 if name in self.counts_batches else self.extra_records


def searcher_of(config: ExperimentConfig) -> Searcher:
    """Only a script's experiment may have none."""
    if config.searcher is None:
        raise UsageError("the experiment has no searcher. Add one with a max_length.")
    return config.searcher


def plan_schedule(
    config: ExperimentConfig,
    global_batch_size: int,
    cached_records: int | None,
    watches_epochs: bool,
    extra_records: int = 0,
    validates_epochs: bool = False,
    pause_at: Length | None = None,
    end_at: Length | None = None,
) -> Schedule:
    """`cached_records` is the length of the cached training set, where there is one."""
    epoch_records = config.records_per_epoch or cached_records

    def records_in(length: Length, key: str) -> int:
        if length.epochs is not None and epoch_records is None:
            raise UsageError(
                f"{key} is in epochs, but training does not read exactly one cached dataset, so an "
                "epoch's size is unknown. Set records_per_epoch, or give the length in batches or records."
            )
        # With batches of one record, the config's own conversion gives records.
        batch_size = 1 if length.batches is None else global_batch_size
        return length.to_batches(batch_size, epoch_records) * batch_size

    total = end_at or searcher_of(config).max_length
    validation, checkpoint = config.min_validation_period, config.min_checkpoint_period
    validation_records = records_in(validation, "min_validation_period") if validation else None
    lengths = {
        "total": total,
        "pause": pause_at,
        "report": Length(batches=config.batches_per_step),
        "validation": validation,
        "checkpoint": checkpoint,
        "epoch": None if epoch_records else validation,
    }
    return Schedule(
        global_batch_size,
        total_records=records_in(total, "searcher.max_length"),
        report_records=config.batches_per_step * global_batch_size,
        validation_records=validation_records,
        epoch_records=(epoch_records or validation_records) if watches_epochs else None,
        checkpoint_records=records_in(checkpoint, "min_checkpoint_period") if checkpoint else None,
        extra_records=extra_records,
        counts_batches=frozenset(name for name, length in lengths.items() if length and length.batches),
        validates_epochs=validates_epochs,
        pause_records=records_in(pause_at, "searcher.max_length") if pause_at else None,
    )
