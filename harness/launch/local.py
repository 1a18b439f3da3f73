"""Runs a trial's ranks on this machine, until all have finished or one has failed."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import wait

from harness.job import Job, Progress, Slot, TrialResult
from harness.launch.devices import device_variables, usable_cores, visible_gpus
from harness.launch.failures import as_error, describe_exit, first_cause
from harness.launch.messages import Failure, Finished, LogLine, Preempt
from harness.launch.processes import RankProcess, end_all, wait_for_all
from harness.launch.rendezvous import rendezvous, require_horovod
from harness.stopping import Preempted, Preemption

log = logging.getLogger("harness")

_POLL_S = 0.1
_WAIT_FOR_CAUSE_S = 3.0
_WAIT_FOR_EXIT_S = 30.0
_WAIT_FOR_PREEMPTED_EXIT_S = 2.0

# The user's own environment overrides each of these.
_DEFAULT_VARIABLES = {
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Otherwise every surviving rank prints an error when one dies.
    "HOROVOD_LOG_LEVEL": "fatal",
    # The launcher notices a dead rank at once, so this need only cover a slow import of TensorFlow.
    "HOROVOD_GLOO_TIMEOUT_SECONDS": "300",
}
# Horovod must not give up on a rank that is only building a dataset.
_FIXED_VARIABLES = {"HOROVOD_STALL_CHECK_DISABLE": "1"}


class LocalLauncher:
    """Checks at once that this machine can run `slots` ranks. `run` then starts them for each trial."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._devices = device_variables(slots, visible_gpus(os.environ), usable_cores())
        require_horovod(slots)

    def run(self, job: Job, preemption: Preemption, on_progress: Callable[[Progress], None]) -> TrialResult:
        """The chief's result. No rank outlives this call, however it ends."""
        ranks: list[RankProcess] = []
        with rendezvous(self._slots) as horovod:
            try:
                for number, devices in enumerate(self._devices):
                    ranks.append(RankProcess(number, rank_environment(os.environ, devices, horovod[number])))
                for rank in ranks:
                    rank.send((job, Slot(rank=rank.rank, size=self._slots, local_rank=rank.rank)))
                outcome = watch(ranks, preemption, on_progress)
                if isinstance(outcome, Failure):
                    raise as_error(outcome, self._slots, job.secrets)
                wait_for_all(ranks, _WAIT_FOR_PREEMPTED_EXIT_S if outcome.preempted else _WAIT_FOR_EXIT_S)
                return outcome
            finally:
                end_all(ranks)


def rank_environment(
    environ: Mapping[str, str], devices: Mapping[str, str], horovod: Mapping[str, str]
) -> dict[str, str]:
    """The user's environment wins, except for the rank's own GPU and its place among the ranks."""
    pinned = {name: value for name, value in devices.items() if name == "CUDA_VISIBLE_DEVICES"}
    return {**_DEFAULT_VARIABLES, **devices, **environ, **pinned, **horovod, **_FIXED_VARIABLES}


def watch(
    ranks: Sequence[RankProcess], preemption: Preemption, on_progress: Callable[[Progress], None]
) -> TrialResult | Failure:
    """Shows the ranks' logs and passes a preemption on to them, until all have finished or one has failed."""
    results: dict[int, TrialResult] = {}
    failures: dict[int, Failure] = {}
    shown: set[str] = set()
    give_up_at = None
    is_training = has_preempted = False
    while len(results) < len(ranks):
        wait([rank.channel for rank in ranks if not rank.channel.closed], _POLL_S)
        for rank in ranks:
            # Read before the messages, so that a rank's last words are never missed.
            returncode = rank.returncode
            for message in rank.receive():
                if isinstance(message, Finished):
                    results[rank.rank] = message.result
                elif isinstance(message, Failure):
                    failures[rank.rank] = message
                elif isinstance(message, Progress):
                    is_training = True
                    on_progress(message)
                elif isinstance(message, LogLine) and message.text not in shown:
                    # Most lines come from every rank alike.
                    shown.add(message.text)
                    log.log(message.level, "%s", message.text)
            if returncode is not None and rank.rank not in results:
                failures.setdefault(rank.rank, describe_exit(rank.rank, returncode))
        if preemption.requested and not has_preempted:
            if not is_training:
                raise Preempted
            log.info("Got SIGTERM: saving a checkpoint after the next batch. Ctrl-C stops without one.")
            has_preempted = True
            for rank in ranks:
                rank.send(Preempt())
        if failures:
            cause = first_cause(list(failures.values()))
            give_up_at = give_up_at or time.monotonic() + _WAIT_FOR_CAUSE_S
            if not cause.is_echo or time.monotonic() > give_up_at:
                return cause
    return results[0]
