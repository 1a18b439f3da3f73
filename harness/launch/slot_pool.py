"""Divides the slots of this machine, or of `--hosts`, among the trials that run side by side."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from harness.distributed.hosts import Host
from harness.distributed.stopping import Preemption
from harness.errors import UsageError
from harness.job.spec import Job, OnProgress, TrialResult
from harness.launch.devices import device_variables, visible_gpus
from harness.launch.forking import RankStarter
from harness.launch.local import LocalLauncher
from harness.launch.ssh import SshLauncher
from harness.search.plan import plan_trials
from master_config import ExperimentConfig

log = logging.getLogger("harness")


class Launcher(Protocol):
    """Runs one trial at a time on its slots."""

    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. Raises `Preempted`, `RankError`, or a `HarnessError` that would recur."""


def local_launchers(slots: int | None, config: ExperimentConfig) -> list[Launcher]:
    """One for each trial that can run at once, with its own GPUs or share of the cores."""
    gpus, size = visible_gpus(os.environ), config.resources.slots_per_trial
    if slots is not None and 0 < len(gpus) < slots:
        raise UsageError(
            f"--slots is {slots}, but each slot needs its own GPU, and only {len(gpus)} can be seen. "
            "Ask for fewer slots, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    used = _slots_to_use(slots or max(len(gpus), size), config, were_asked_for=slots is not None)
    if used == size:
        return [LocalLauncher(size)]
    devices = device_variables(used, gpus, len(os.sched_getaffinity(0)))
    starter = RankStarter()
    return [LocalLauncher(size, devices[first : first + size], starter) for first in range(0, used, size)]


def host_launchers(hosts: Sequence[Host], slots: int, config: ExperimentConfig) -> list[Launcher]:
    """One for each trial that can run at once. Trials fill the hosts in order."""
    offered = [(host.name, number) for host in hosts for number in range(host.slots)]
    if slots > len(offered):
        raise UsageError(f"--slots is {slots}, but --hosts offers {len(offered)}. Add hosts, or lower it.")
    size, used = config.resources.slots_per_trial, _slots_to_use(slots, config, were_asked_for=True)
    used_on = Counter(name for name, _ in offered[:used])
    launchers: list[Launcher] = []
    for first in range(0, used, size):
        own = offered[first : first + size]
        machines = [Host(name, count) for name, count in Counter(name for name, _ in own).items()]
        shares = {name: (number, used_on[name]) for name, number in reversed(own)}
        launchers.append(SshLauncher(machines, shares if used > size else None))
    return launchers


def _slots_to_use(slots: int, config: ExperimentConfig, were_asked_for: bool) -> int:
    size = config.resources.slots_per_trial
    if slots < size:
        raise UsageError(
            f"--slots is {slots}, but one trial needs {size}. Raise it, or lower resources.slots_per_trial."
        )
    trials = min(slots // size, max_trials_at_once(config))
    if were_asked_for and trials * size < slots:
        log.warning(
            "Only %d of the %d slots are used: resources.slots_per_trial is %d, and %s at a time.",
            trials * size,
            slots,
            size,
            "one trial runs" if trials == 1 else f"{trials} trials run",
        )
    elif trials > 1:
        log.info("Running up to %d trials at a time, on %d slots", trials, trials * size)
    return trials * size


def max_trials_at_once(config: ExperimentConfig) -> int:
    trials = len(plan_trials(config))
    return min(trials, (config.searcher and config.searcher.max_concurrent_trials) or trials)
