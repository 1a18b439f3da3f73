"""Runs a trial's ranks on this machine, until all have finished or one has failed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext

from harness.distributed.hosts import LOOPBACK, Host
from harness.distributed.stopping import Preemption
from harness.job.spec import Job, OnProgress, Slot, TrialResult
from harness.launch.devices import device_variables, visible_gpus
from harness.launch.forking import RankStarter
from harness.launch.processes import RankProcess
from harness.launch.supervision import supervise
from harness.launch.tagging import tagged_output
from harness.trial.find_framework import framework_for_launcher

# The user's own environment overrides each of these.
_DEFAULT_VARIABLES = {
    # So that a set of words has one order on every rank, and after every resume.
    "PYTHONHASHSEED": "0",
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
    """Checks at once that this machine can run `slots` ranks. `run` then starts them for each trial.

    Where trials run side by side, `share` has the device variables of each of these ranks, and all
    launchers have the same `starter`.
    """

    def __init__(
        self, slots: int, share: Sequence[Mapping[str, str]] | None = None, starter: RankStarter | None = None
    ) -> None:
        self._starter = starter or RankStarter()
        self._slots, self._is_alone = slots, share is None
        cores = len(os.sched_getaffinity(0))
        self._devices = share or device_variables(slots, visible_gpus(os.environ), cores)

    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. No rank outlives this call, however it ends."""
        framework = framework_for_launcher(job.code)
        with (
            framework.rendezvous([Host("localhost", self._slots)], LOOPBACK) as variables,
            nullcontext() if self._is_alone else tagged_output(job) as output,
        ):

            def start() -> Iterator[RankProcess]:
                for number, devices in enumerate(self._devices):
                    environ = rank_environment(os.environ, devices, variables[number])
                    own = {*variables[number], "CUDA_VISIBLE_DEVICES"}
                    rank = self._starter.start(number, environ, own, framework, preemption, output)
                    yield rank
                    rank.send((job, Slot(rank=number, size=self._slots, local_rank=number)))

            return supervise(start(), job, preemption, on_progress)


def rank_environment(
    environ: Mapping[str, str], devices: Mapping[str, str], rendezvous: Mapping[str, str]
) -> dict[str, str]:
    """The user's environment wins, except for the rank's own GPU and its place among the ranks."""
    pinned = {name: value for name, value in devices.items() if name == "CUDA_VISIBLE_DEVICES"}
    return {**_DEFAULT_VARIABLES, **devices, **environ, **pinned, **rendezvous, **_FIXED_VARIABLES}
