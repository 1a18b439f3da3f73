"""An experiment's output folder: claiming it, and what it remembers for `--resume`."""

import itertools
import json
import logging
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from datalayer.stores.base import Store
from datalayer.stores.shared_fs import SharedFsStore
from harness.base.folder_lock import locked
from harness.checkpoints.saved_settings import align_saved
from harness.checkpoints.source import keep_source
from harness.checkpoints.store import open_run_store
from harness.errors import UsageError
from harness.experiment.resume_check import check_resumable
from harness.job.spec import EXPERIMENT_RECORD, Code, TrialSpec, as_json
from master_config import ExperimentConfig
from master_config.sections.masking import Secrets

log = logging.getLogger("harness")

# A run that has just been killed may hold its lock a moment longer.
_WAIT_FOR_LOCK_S = 1.0


@dataclass(frozen=True)
class Output:
    """A folder that this process holds. `run_id` names the run in a shared `checkpoint_storage`."""

    folder: Path
    run_id: str
    stores: Sequence[Store]
    """Where the run's own records go: a `checkpoint_storage` has a copy, in case the folder is lost."""

    @property
    def has_trials(self) -> bool:
        return any(_holds_trials(store) for store in self.stores)


@contextmanager
def claim_output(
    chosen: Path | None, config: ExperimentConfig, trials: Sequence[TrialSpec], code: Code, resume: bool
) -> Iterator[Output]:
    """Refuses a folder that is in use, one that would be overwritten, and a resume that would be wrong."""
    if resume and chosen is None:
        raise UsageError("--resume needs the folder of the run to go on with. Give it as --output.")
    secrets = config.secrets()
    words = re.findall(r"\w+", secrets.masked(config.name or config.description or ""))
    stem = f"{'-'.join(words)[:40] or 'experiment'}-{time.strftime('%Y%m%d-%H%M%S')}"
    with ExitStack() as stack:
        try:
            folder = _new_run_dir(Path("runs").resolve(), stem) if chosen is None else chosen.resolve()
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder, _WAIT_FOR_LOCK_S))
        except OSError as error:
            raise UsageError(
                f"cannot create the output folder {error.filename}: {error.strerror}. "
                "Choose another --output."
            ) from None
        record = {
            "run_id": f"{stem}-{uuid.uuid4().hex[:8]}",
            "checkpoints": config.checkpoint_storage.location,
            "config": as_json(config.to_dict()),
            "trials": [trial.to_dict(secrets) for trial in trials],
            "code": {file: xxhash.xxh3_64_hexdigest(source) for file, source in code.items()},
        }
        if earlier := _earlier_record(folder, resume):
            is_adaptive = bool(config.searcher and config.searcher.is_adaptive)
            check_resumable(align_saved(record, _masked(earlier, secrets)), record, folder, is_adaptive)
            _check_storage(earlier, config, folder)
            record["run_id"] = earlier["run_id"]
        run_id = str(record["run_id"])
        # The storage goes first: one that takes no writes is found out now, and not after hours of training.
        copies = [open_run_store(config, folder, run_id)] if config.checkpoint_storage.location else []
        output = Output(folder, run_id, [*copies, SharedFsStore(folder)])
        # Before the record, so that a mistyped source leaves the folder free for the corrected command.
        keep_source(config, folder, run_id, is_resumed=bool(earlier))
        for store in output.stores:
            store.write(EXPERIMENT_RECORD, json.dumps(record, indent=1).encode())
        yield output


def _holds_trials(store: Store) -> bool:
    return any(re.match(r"trial-\d", name) for name in store.folders(""))


def _earlier_record(folder: Path, resume: bool) -> dict[str, Any] | None:
    data = SharedFsStore(folder).read(EXPERIMENT_RECORD)
    if data is None and not _holds_trials(SharedFsStore(folder)):
        if resume:
            log.info("%s holds no run to resume, so this one starts from the beginning", folder)
        return None
    if not resume:
        raise UsageError(
            f"{folder} already holds a run, and would be overwritten. "
            "Add --resume to go on with it, choose another --output, or remove that folder."
        )
    try:
        record = json.loads(data or b"")
        required = {key: record[key] for key in ("run_id", "checkpoints", "config", "trials")}
        return required | {"code": dict(record.get("code", {}))}
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{folder / EXPERIMENT_RECORD} should say which experiment this folder holds, but is missing or "
            "damaged. Restore it (a checkpoint_storage has a copy), or choose another --output."
        ) from None


def _masked(record: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    """A refusal quotes the hyperparameters that have changed, and a record may hold them in clear."""
    hyperparameters = secrets.masked(record["config"]["hyperparameters"])
    return record | {"config": record["config"] | {"hyperparameters": hyperparameters}}


def _check_storage(earlier: dict[str, Any], config: ExperimentConfig, folder: Path) -> None:
    """Looking for checkpoints in the wrong place would quietly start every trial again."""
    store = open_run_store(config, folder, earlier["run_id"])
    if config.checkpoint_storage.location is None:
        found = earlier["checkpoints"] is None or any(folder.glob("trial-*/checkpoints"))
    else:
        found = store.read(EXPERIMENT_RECORD) is not None
    if not found:
        before = f"{earlier['checkpoints']}/{earlier['run_id']}" if earlier["checkpoints"] else folder
        raise UsageError(
            f"this run's checkpoints went to {before}, and {store.locate('')} does not hold them. "
            "Set checkpoint_storage as it was, or copy that folder's content there."
        )


def _new_run_dir(parent: Path, stem: str) -> Path:
    parent.mkdir(exist_ok=True)
    attempts = itertools.count(2)
    folder = parent / stem
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = parent / f"{stem}-{next(attempts)}"
