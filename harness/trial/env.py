"""The fixed facts of one rank of one trial."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from datalayer.revisions.drift.hosts import HostContext
from datalayer.revisions.pins import Pins, PinStore
from datalayer.revisions.settings import Settings, building
from datalayer.stores.shared_fs import SharedFsStore
from harness.errors import HarnessError, UsageError, did_you_mean
from harness.job.spec import Slot, TrialSpec
from master_config import ExperimentConfig

log = logging.getLogger("harness")

_BATCH_SIZE = "global_batch_size"


@dataclass(frozen=True, eq=False)
class EnvContext(HostContext):
    """A trial's settings as one rank sees them. A trial finds it at `context.env`.

    Example:
        env = context.env
        assert env.global_batch_size == env.per_slot_batch_size * env.size
    """

    config: ExperimentConfig = field(repr=False)
    trial: TrialSpec
    slot: Slot
    initial_batch: int = 0
    revisions_dir: Path | None = None
    data_position: Mapping[str, Any] | None = None
    pin_store: PinStore | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        asked, slots = self.trial.hparams[_BATCH_SIZE], self.slot.size
        if asked < slots:
            raise UsageError(
                f"{_BATCH_SIZE} is {asked}, which leaves some of the {slots} slots without a record. "
                "Raise it, or use fewer slots."
            )
        if asked % slots:
            log.warning(
                f"{_BATCH_SIZE} {asked} does not divide among {slots} slots, so each trains on "
                f"{asked // slots} records and a global batch has {asked - asked % slots}."
            )

    @cached_property
    def settings(self) -> Settings:
        """The values that select a dataset's revision if its factory reads them."""
        per_slot = int(self.trial.hparams[_BATCH_SIZE]) // self.slot.size
        sizes = {"per_slot_batch_size": per_slot, "global_batch_size": per_slot * self.slot.size}
        return Settings({"hyperparameters": self.trial.hparams, **sizes, "trial_seed": self.trial.seed})

    @property
    def events_dir(self) -> Path | None:
        """Where the trial's TensorBoard files go. A context made by `from_config` has no such folder."""
        if self.revisions_dir is None:
            return None
        return self.revisions_dir.parent / f"trial-{self.trial.trial_id}" / "tensorboard"

    @property
    def pins(self) -> Pins | None:
        """The dataset revisions that all the experiment's ranks and trials read."""
        store = self.pin_store or (SharedFsStore(self.revisions_dir) if self.revisions_dir else None)
        by_split = (self.data_position or {}).get("revisions", {})
        resumed = {revision for revisions in by_split.values() for revision in revisions}
        return Pins(store, is_resuming=self.initial_batch > 0, resumed_revisions=resumed) if store else None

    @property
    def hparams(self) -> dict[str, Any]:
        """All hyperparameters, as a copy."""
        hparams: dict[str, Any] = self.settings.read("hyperparameters")
        return hparams

    def hparam(self, name: str) -> Any:
        """One hyperparameter."""
        if name not in self.trial.hparams:
            known = [str(key) for key in self.trial.hparams]
            hint = did_you_mean(str(name), known)
            raise HarnessError(
                f"there is no hyperparameter {name!r}, only {', '.join(known)}.{hint} "
                "They are set under `hyperparameters` in the experiment file."
            )
        return self.hparams[name]

    @property
    def global_batch_size(self) -> int:
        """The records in one step of all ranks: the hyperparameter, rounded down to fill the slots evenly."""
        return int(self.settings.read("global_batch_size"))

    @property
    def per_slot_batch_size(self) -> int:
        """The records in one step of one rank."""
        if building():
            _advise_against_batching()
        return int(self.settings.read("per_slot_batch_size"))

    @property
    def rank(self) -> int:
        """From 0, the chief, to `size - 1`."""
        _refuse_in_factory("the rank")
        return self.slot.rank

    @property
    def local_rank(self) -> int:
        """The rank among those on this machine."""
        _refuse_in_factory("the local rank")
        return self.slot.local_rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        _refuse_in_factory("the number of ranks")
        return self.slot.size

    @property
    def trial_seed(self) -> int:
        """The seed of the first weights and of the shuffle. All ranks have the same."""
        return int(self.settings.read("trial_seed"))


def _refuse_in_factory(what: str) -> None:
    if building():
        raise HarnessError(
            f"a dataset's factory read {what}, but one rank builds the dataset for all of them. "
            "Return every record from the factory: the harness shares them out."
        )


@cache
def _advise_against_batching() -> None:
    log.warning(
        "a dataset's factory read the per-slot batch size, so each number of slots builds a dataset of its "
        "own. Return single records from the factory, and batch them after the decorator."
    )
