"""A trial's `result.json`, which says that it has ended and how."""

import json
from typing import Any

from datalayer.stores.shared_fs import SharedFsStore
from harness.errors import UsageError
from harness.experiment.outcome import TrialOutcome
from harness.job.metrics import to_strict_json
from harness.job.spec import Job, TrialResult

_RESULT = "result.json"


def save_outcome(outcome: TrialOutcome) -> None:
    job = outcome.job
    hparams = job.trial.to_dict(job.secrets)["hparams"]
    content = {"status": outcome.status, "max_length": _max_length(job), "hparams": to_strict_json(hparams)}
    content |= {"result": outcome.result.to_dict()} if outcome.result else {"reason": outcome.reason}
    SharedFsStore(job.trial_dir).write(_RESULT, json.dumps(content, indent=1).encode())


def remove_outcome(job: Job) -> None:
    SharedFsStore(job.trial_dir).delete(_RESULT)


def saved_outcome(job: Job) -> TrialOutcome | None:
    """None for a trial that has not ended. One whose `max_length` has grown is open again."""
    try:
        content = dict(json.loads(SharedFsStore(job.trial_dir).read(_RESULT) or b""))
        if content.get("status") == "invalid":
            return TrialOutcome(job, "invalid", reason=str(content["reason"]))
        result = TrialResult.from_dict(content["result"])
        before, now = dict(content["max_length"]), _max_length(job)
    except (ValueError, KeyError, TypeError):
        # The last checkpoint gives the result again.
        return None
    if result.stopped or before == now:
        return TrialOutcome(job, "stopped" if content.get("status") == "stopped" else "finished", result)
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
