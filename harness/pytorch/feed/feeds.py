"""The batches that a rank trains and validates on, whatever loader the trial returned."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from harness.distributed.collective import Alone, Collective
from harness.errors import HarnessError
from harness.job.spec import Slot
from harness.pytorch.feed import checks
from harness.pytorch.feed.source import Source
from harness.trial.env import EnvContext
from harness.trial.feed.position import counted_position, start_counter
from harness.trial.feed.revisions import descriptions_of, stored_position
from harness.trial.feed.source import TrialStream

log = logging.getLogger("harness")


class TrainingFeed:
    """Makes a trial's training data endless, from the batch at which this process starts."""

    def __init__(
        self, loader: Any, source: Source | None, env: EnvContext, opened: Sequence[TrialStream]
    ) -> None:
        self._loader, self._source, self._env = loader, source, env
        self._batches: Iterator[Any] | None = None
        self._read_ahead = dict(source.read_ahead) if source else {}
        self.waited_s = 0.0
        """How long training has waited for its batches in this process."""
        orders = [source.identity] if source else []
        self._about_the_data = {"orders": orders, "data": descriptions_of(opened)}
        stored = stored_position(env, opened, orders)
        self.cached_records: int | None
        """The records in an epoch, where that is known."""
        if source is None:
            self.cached_records = _length(loader) * env.global_batch_size or None
            if stored is not None:
                log.warning("the training loader is a plain one, so it begins again with its first batch.")
        elif source.batch_size is None:
            self.cached_records, self._unit = source.length * env.per_slot_batch_size, "sequence_batches"
            self._count = start_counter(env, stored, self._unit, source.length, env.size)
        else:
            self.cached_records, self._unit = source.length, "records"
            self._count = start_counter(env, stored, self._unit, source.length, env.global_batch_size)

    def next(self) -> Any:
        """The first call starts the workers."""
        began_s = time.perf_counter()
        if self._batches is None:
            self._batches = self._endless()
        batch = next(self._batches)
        self.waited_s += time.perf_counter() - began_s
        return batch

    @contextmanager
    def warning_of_changes(self) -> Iterator[None]:
        """Around callbacks. Warns once if they set an attribute of an object that was read already."""
        before = {kind: dict(getattr(each, "__dict__", {})) for kind, each in self._read_ahead.items()}
        yield
        for kind, then in before.items():
            now = getattr(self._read_ahead[kind], "__dict__", {})
            if names := [name for name, value in now.items() if then.get(name) is not value]:
                del self._read_ahead[kind]
                log.warning(
                    "a callback has set %r on the training %s, which batches made ahead, by workers or "
                    "after a resume will miss. Set it in a set_epoch(epoch) of the %s, which the "
                    "harness calls.",
                    names[0],
                    kind,
                    kind,
                )

    def position(self, batches_done: int) -> dict[str, Any]:
        """JSON for a checkpoint, and for `EnvContext.data_position`."""
        if self._source is None:
            return {"epoch": 0} | self._about_the_data
        counted = counted_position(self._unit, self._count.at(batches_done), self._source.length)
        return counted | self._about_the_data

    def close(self) -> None:
        """Ends the workers and the threads that read ahead."""
        self._batches = iter(())
        if self._source:
            self._source.close()

    def _endless(self) -> Iterator[Any]:
        if self._source is None:
            return _repeated(self._loader)
        return self._source.endless(self._count.at(self._env.initial_batch), self._env.slot)


class ValidationFeed:
    """Gives each rank its share of the validation records, the same at every validation."""

    def __init__(self, loader: Any, source: Source | None, slot: Slot) -> None:
        self._loader, self._source, self._slot = loader, source, slot

    def share(self) -> Iterator[tuple[Any, int | None]]:
        """This rank's batches, which may be none, and the number of records in each, where it is known."""
        if self._source is None:
            return ((batch, None) for batch in self._loader)
        return zip(self._source.one_pass(self._slot), self._source.sizes(self._slot), strict=True)

    def whole(self) -> Any:
        """A loader of all the ranks' records."""
        return self._loader if self._source is None else _WholeLoader(self._loader, self._source)

    def no_batches_error(self) -> HarnessError:
        """The error for a pass in which no rank got a batch."""
        return HarnessError(
            "the validation loader gave no batch on any rank, but a trial needs at least one. "
            "Check its drop_last, and that it starts again for each loop."
        )

    def close(self) -> None:
        """Ends persistent workers."""
        if self._source:
            self._source.close()


class _WholeLoader:
    """Has the attributes of the user's loader, but gives the same batches in every loop."""

    def __init__(self, loader: Any, source: Source) -> None:
        self._loader, self._source = loader, source

    def __iter__(self) -> Iterator[Any]:
        return self._source.one_pass(Slot())

    def __len__(self) -> int:
        return len(self._source.sizes(Slot()))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


def make_feeds(
    training: Any,
    validation: Any,
    env: EnvContext,
    opened: Sequence[TrialStream],
    collective: Collective | None = None,
    *,
    allow_plain: bool = False,
) -> tuple[TrainingFeed, ValidationFeed]:
    """Checks both loaders, and loads nothing. All ranks call it together.

    `opened` is all that the decorators have returned. With `allow_plain`, any iterable is a loader.
    """
    for_training = checks.source_of(training, "training", env.trial_seed, allow_plain)
    for_validation = checks.source_of(validation, "validation", env.trial_seed, allow_plain)
    checks.check_ranks_agree({"training": for_training, "validation": for_validation}, collective or Alone())
    if collective and env.size > 1:
        checks.check_record_order(training, "training", collective)
        checks.check_record_order(validation, "validation", collective)
    if for_training:
        checks.check_training(for_training, env)
    if for_validation:
        checks.check_validation(for_validation)
    return (
        TrainingFeed(training, for_training, env, opened),
        ValidationFeed(validation, for_validation, env.slot),
    )


def _length(loader: Any) -> int:
    try:
        return len(loader)
    except TypeError:  # Torch's loaders have a __len__ even if their dataset has none.
        return 0


def _repeated(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        is_empty = True
        for batch in loader:
            is_empty = False
            yield batch
        if is_empty:
            raise HarnessError(
                "the training loader gave this rank no batch, but every rank needs one for each step. "
                "Check its drop_last, and that it starts again for each loop."
            )
