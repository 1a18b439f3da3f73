"""Watches a trial's ranks, wherever they run, until all have finished or one has failed."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from multiprocessing.connection import wait

from harness.distributed.stopping import Preempted, Preemption
from harness.job.spec import Job, OnProgress, Progress, TrialResult
from harness.launch.failures import as_error, first_cause
from harness.launch.messages import Failure, Finished, LogLine, PinRequest, Preempt, Upload
from harness.launch.pins import answer_pin_request
from harness.launch.processes import RankProcess, end_all, wait_for_all

log = logging.getLogger("harness")

_POLL_S = 0.1
_WAIT_FOR_CAUSE_S = 3.0
_WAIT_FOR_EXIT_S = 30.0
_REPEAT_LINES_AFTER_S = 60.0
_WAIT_FOR_PREEMPTED_EXIT_S = 2.0


def supervise(
    starting: Iterable[RankProcess], job: Job, preemption: Preemption, on_progress: OnProgress
) -> TrialResult:
    """The chief's result. No rank that `starting` has yielded outlives this call, however it ends."""
    ranks: list[RankProcess] = []
    try:
        ranks.extend(starting)
        outcome = _watch(ranks, job, preemption, on_progress)
        if isinstance(outcome, Failure):
            raise as_error(outcome, len(ranks), job.secrets)
        wait_for_all(ranks, _WAIT_FOR_PREEMPTED_EXIT_S if outcome.preempted else _WAIT_FOR_EXIT_S)
        return outcome
    finally:
        end_all(ranks)


def _watch(
    ranks: Sequence[RankProcess], job: Job, preemption: Preemption, on_progress: OnProgress
) -> TrialResult | Failure:
    """Shows the ranks' logs and passes a preemption on to them, until all have finished or one has failed."""
    results: dict[int, TrialResult] = {}
    failures: dict[int, Failure] = {}
    shown_at: dict[str, float] = {}
    secrets = job.secrets
    give_up_at = None
    is_training = is_uploading = has_preempted = has_said_waiting = False
    while len(results) < len(ranks):
        wait([rank.channel for rank in ranks if not rank.channel.closed], _POLL_S)
        for rank in ranks:
            # Read before the messages, so that a rank's last messages are never missed.
            returncode = rank.returncode
            for message in rank.receive():
                if isinstance(message, Finished):
                    results[rank.rank] = message.result
                elif isinstance(message, Failure):
                    failures[rank.rank] = replace(message, host=rank.host)
                elif isinstance(message, PinRequest):
                    rank.send(answer_pin_request(message, job.revisions_dir))
                elif isinstance(message, Progress):
                    is_training = True
                    on_progress(message)
                elif isinstance(message, Upload):
                    is_uploading = message.is_under_way
                elif isinstance(message, LogLine) and is_news(message.text, shown_at, time.monotonic()):
                    log.log(message.level, "%s", secrets.masked_text(message.text))
            if returncode is not None and rank.rank not in results:
                failures.setdefault(rank.rank, rank.describe_end(returncode))
        if preemption.abandoned:
            raise Preempted
        if preemption.requested and not has_preempted:
            if not is_training:
                raise Preempted
            has_preempted = True
            for rank in ranks:
                rank.send(Preempt())
            log.info("Got SIGTERM: saving a checkpoint after the next batch. Ctrl-C stops without one.")
        if failures and is_uploading and 0 not in failures:
            # The chief's upload needs no other rank, and a restart will want that checkpoint.
            if not has_said_waiting:
                log.info("Rank %d has failed. The last checkpoint finishes uploading first.", min(failures))
            has_said_waiting = True
        elif failures:
            cause = first_cause(list(failures.values()))
            give_up_at = give_up_at or time.monotonic() + _WAIT_FOR_CAUSE_S
            if not cause.is_secondary or time.monotonic() > give_up_at:
                return cause
    return results[0]


def is_news(text: str, shown_at: dict[str, float], now: float) -> bool:
    """Most lines come from every rank alike. One that comes much later, as in a second outage, is new."""
    if text in shown_at and now - shown_at[text] < _REPEAT_LINES_AFTER_S:
        return False
    shown_at[text] = now
    return True
