"""One trial's checkpoints, in any of the data layer's stores."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from datalayer.base.files import wrap_os_errors
from datalayer.errors import StorageError
from datalayer.stores.base import Store
from datalayer.stores.urls import open_store
from harness.checkpoints.manifest import MANIFEST, DamagedCheckpointError, Manifest, file_digest
from harness.errors import HarnessError
from harness.job.history import Goal, History
from harness.job.spec import EXPERIMENT_RECORD, Job
from master_config import ExperimentConfig

log = logging.getLogger("harness")

_NAME = re.compile(r"batch-(\d{9,})")


def checkpoint_name(batches: int) -> str:
    return f"batch-{batches:09d}"


def open_run_store(config: ExperimentConfig, output_dir: Path, run_id: str) -> Store:
    """The run's own folder in `checkpoint_storage`, which other runs may share; or else its output folder."""
    storage = config.checkpoint_storage
    if storage.location is None:
        return open_store(output_dir)
    return open_store(f"{storage.location}/{run_id}", **storage.connection())


class CheckpointStore:
    """Checkpoints by their batch count, below `folder`. Only one process at a time may change them."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder

    @classmethod
    def of(cls, job: Job) -> "CheckpointStore":
        store = open_run_store(job.config, job.output_dir, job.run_id)
        return cls(store, f"{job.trial_dir.name}/checkpoints")

    def locate(self, batches: int) -> str:
        return self._store.locate(self._key(batches))

    def locate_newest_and_best(self, stored: Sequence[History], goal: Goal) -> tuple[str | None, str | None]:
        best = goal.ranked(each.fresh_validation for each in stored)
        return (
            self.locate(max(each.batches for each in stored)) if stored else None,
            self.locate(best[0].batches) if best else None,
        )

    def numbers(self) -> list[int]:
        """The batch counts of all checkpoints, finished or not, newest first."""
        names = map(_NAME.fullmatch, self._store.folders(self._folder))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def manifest(self, batches: int) -> Manifest | None:
        """None for a checkpoint that was never finished."""
        return read_manifest(self._store, f"{self._key(batches)}/")

    def histories(self) -> list[History]:
        """The history in each finished checkpoint whose manifest can be read."""
        found = []
        for batches in self.numbers():
            with suppress(DamagedCheckpointError):
                if manifest := self.manifest(batches):
                    found.append(manifest.history)
        return found

    def put(self, folder: Path, manifest: Manifest) -> None:
        self.remove(manifest.history.batches)
        self.extend(folder, manifest.files, manifest)

    def extend(self, folder: Path, names: Iterable[str], manifest: Manifest) -> None:
        """Adds these files of `folder`. Until `manifest` is written, the checkpoint stays what it was."""
        batches = manifest.history.batches
        for name in names:
            self._store.upload(f"{self._key(batches)}/{name}", folder / name)
        self._store.write(f"{self._key(batches)}/{MANIFEST}", manifest.to_bytes())

    def remove(self, batches: int) -> None:
        # The manifest goes first, so that an interrupted removal does not look like damage.
        self._store.delete(f"{self._key(batches)}/{MANIFEST}")
        for entry in self._store.entries(self._key(batches)):
            self._store.delete(entry.key)

    def keep_only(self, kept: set[int]) -> None:
        unwanted = set(self.numbers()) - kept
        try:
            for batches in unwanted:
                self.remove(batches)
        except StorageError as error:
            log.warning("An old checkpoint stays, since it could not be removed. %s", error)

    def fetch_newest(self, folder: Path) -> Manifest | None:
        """Copies the newest whole checkpoint to `folder`. None if no checkpoint was ever finished.

        A storage error is raised. Only damage makes it fall back to an older checkpoint.
        """
        damage: list[str] = []
        for batches in self.numbers():
            try:
                if manifest := fetch(self._store, f"{self._key(batches)}/", folder):
                    for problem in damage:
                        log.warning("Passing over a damaged checkpoint: %s.", problem)
                    return manifest
            except DamagedCheckpointError as error:
                damage.append(str(error))
                shutil.rmtree(folder, ignore_errors=True)
        if damage:
            raise HarnessError(
                f"every checkpoint is damaged: {'; '.join(damage)}. Restore one from a backup, or remove "
                f"{self._store.locate(self._folder)} to train this trial from its start."
            )
        return None

    def _key(self, batches: int) -> str:
        return f"{self._folder}/{checkpoint_name(batches)}".lstrip("/")


def read_manifest(store: Store, prefix: str) -> Manifest | None:
    data = store.read(prefix + MANIFEST)
    return None if data is None else Manifest.from_bytes(data, store.locate(prefix + MANIFEST))


def fetch(store: Store, prefix: str, folder: Path) -> Manifest | None:
    """Copies the checkpoint whose keys start with `prefix`, if there is one, and checks the copy."""
    manifest = read_manifest(store, prefix)
    for name, digest in manifest.files.items() if manifest else ():
        with wrap_os_errors("write", folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not store.download(prefix + name, folder / name):
                raise DamagedCheckpointError(f"{store.locate(prefix + name)} is missing")
            if file_digest(folder / name) != digest:
                raise DamagedCheckpointError(f"{store.locate(prefix + name)} is not what was written")
    return manifest


def follow_to_storage(location: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Leads from the output folder of a run or a trial to its `checkpoint_storage`, if it has one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        folder = Path(os.path.expanduser(location)).resolve()
        run, inner = (folder.parent, f"/{folder.name}") if folder.name.startswith("trial-") else (folder, "")
        record = json.loads((run / EXPERIMENT_RECORD).read_bytes())
        if record["checkpoints"] and not any(run.glob("trial-*/checkpoints")):
            return f"{record['checkpoints']}/{record['run_id']}{inner}"
    return location


def fetch_any(store: Store, folder: Path) -> Manifest:
    """Copies the checkpoint that a user names: `store` is one, or a trial, or a run with one trial."""
    try:
        if manifest := fetch(store, "", folder):
            return manifest
    except DamagedCheckpointError as error:
        raise HarnessError(f"the checkpoint is damaged: {error}. Use another one.") from None
    trials = [name for name in store.folders("") if name.startswith("trial-")]
    if len(trials) > 1:
        raise HarnessError(f"{store.locate('')} holds {len(trials)} trials. Add one's name, such as trial-1.")
    for inner in ("checkpoints", "", *(f"{name}/checkpoints" for name in trials)):
        if manifest := CheckpointStore(store, inner).fetch_newest(folder):
            return manifest
    raise HarnessError(
        f"there is no checkpoint at {store.locate('')}. Give the location that the run printed at its end, "
        "which is also in the trial's result.json."
    )
