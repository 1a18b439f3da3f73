"""An experiment's output folder: claiming it, and what it remembers for `--resume`."""

import itertools
import json
import logging
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from datalayer.stores.shared_fs import SharedFsStore
from harness.base.folder_lock import locked
from harness.checkpoints.saved_settings import align_saved
from harness.checkpoints.store import open_run_store
from harness.errors import UsageError
from harness.experiment.resume_check import check_resumable
from harness.job.spec import EXPERIMENT_RECORD, Job, TrialResult, TrialSpec, as_json
from master_config import ExperimentConfig
from master_config.sections.masking import Secrets

log = logging.getLogger("harness")

_RESULT = "result.json"
# A run that has just been killed may hold its lock a moment longer.
_WAIT_FOR_LOCK_S = 1.0


@dataclass(frozen=True)
class Output:
    """A folder that this process holds. `run_id` names the run in a shared `checkpoint_storage`."""

    folder: Path
    run_id: str


@contextmanager
def claim_output(
    chosen: Path | None, config: ExperimentConfig, trials: Sequence[TrialSpec], resume: bool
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
        }
        if earlier := _earlier_record(folder, resume):
            check_resumable(align_saved(record, _masked(earlier, secrets)), record, folder)
            _check_storage(earlier, config, folder)
            record["run_id"] = earlier["run_id"]
        output = Output(folder, str(record["run_id"]))
        # The storage goes first: one that takes no writes is found out now, and not after hours of training.
        for store in (open_run_store(config, folder, output.run_id), SharedFsStore(folder)):
            store.write(EXPERIMENT_RECORD, json.dumps(record, indent=1).encode())
        yield output


def mark_finished(job: Job, result: TrialResult) -> None:
    content = {"max_length": _max_length(job), "result": asdict(result)}
    SharedFsStore(job.trial_dir).write(_RESULT, json.dumps(content, indent=1).encode())


def mark_unfinished(job: Job) -> None:
    SharedFsStore(job.trial_dir).delete(_RESULT)


def finished_result(job: Job) -> TrialResult | None:
    """The result of a trial with nothing left to do. One whose `max_length` has grown is open again."""
    store = SharedFsStore(job.trial_dir)
    try:
        content = json.loads(store.read(_RESULT) or b"")
        result = TrialResult.from_dict(content["result"])
        before, now = dict(content["max_length"]), _max_length(job)
    except (ValueError, KeyError, TypeError):
        # The last checkpoint gives the result again.
        return None
    if result.stopped or before == now:
        return result
    finished = f"trial {job.trial.trial_id} has finished with searcher.max_length {before}"
    if before.keys() != now.keys() or any(now[unit] < before[unit] for unit in now):
        raise UsageError(
            f"{finished}, which is now {now}. A resume can only make it longer, in the same unit."
        )
    if result.checkpoint is None:
        raise UsageError(
            f"{finished} and kept no checkpoint to go on from. Start anew with another --output."
        )
    return None


def _max_length(job: Job) -> Any:
    return job.config.to_dict()["searcher"]["max_length"]


def _earlier_record(folder: Path, resume: bool) -> dict[str, Any] | None:
    data = SharedFsStore(folder).read(EXPERIMENT_RECORD)
    if data is None and not any(folder.glob("trial-[0-9]*")):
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
        return {key: record[key] for key in ("run_id", "checkpoints", "config", "trials")}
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
