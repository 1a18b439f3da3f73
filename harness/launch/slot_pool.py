"""Divides this machine's slots among the trials that run side by side."""

import logging
import os
from typing import Protocol

from harness.distributed.stopping import Preemption
from harness.errors import UsageError
from harness.job.spec import Job, OnProgress, TrialResult
from harness.launch.devices import device_variables, visible_gpus
from harness.launch.local import LocalLauncher

log = logging.getLogger("harness")


class Launcher(Protocol):
    """Runs one trial at a time on its slots."""

    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. Raises `Preempted`, `RankError`, or a `HarnessError` that would recur."""


def local_launchers(slots: int | None, slots_per_trial: int, most_trials: int) -> list[Launcher]:
    """One for each trial that can run at once, with its own GPUs or share of the cores."""
    gpus = visible_gpus(os.environ)
    trials = trials_at_once(slots, slots_per_trial, most_trials, len(gpus))
    used = trials * slots_per_trial
    if slots is not None and used < slots:
        log.warning(
            "Only %d of the %d slots are used: resources.slots_per_trial is %d, and %s at a time.",
            used,
            slots,
            slots_per_trial,
            "one trial runs" if trials == 1 else f"{trials} trials run",
        )
    if trials == 1:
        return [LocalLauncher(slots_per_trial)]
    log.info("Running up to %d trials at a time, on %d %s", trials, used, "GPUs" if gpus else "CPU slots")
    devices = device_variables(used, gpus, len(os.sched_getaffinity(0)))
    firsts = range(0, used, slots_per_trial)
    return [LocalLauncher(slots_per_trial, devices[first : first + slots_per_trial]) for first in firsts]


def trials_at_once(slots: int | None, slots_per_trial: int, most_trials: int, gpus: int) -> int:
    """Without `slots`, the pool is the GPUs, or else one trial's slots."""
    if slots is None:
        slots = max(gpus, slots_per_trial)
    elif slots < slots_per_trial:
        raise UsageError(
            f"--slots is {slots}, but one trial needs {slots_per_trial}. "
            "Raise it, or lower resources.slots_per_trial."
        )
    elif 0 < gpus < slots:
        raise UsageError(
            f"--slots is {slots}, but each slot needs its own GPU, and the number of visible ones is {gpus}. "
            "Ask for fewer slots, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    return min(slots // slots_per_trial, most_trials)
