"""Runs a trial's ranks on several machines, over ssh.

The trial's framework serves their rendezvous. The ranks are started here, because a launcher such as
`horovodrun` would put the whole environment, keys included, on a command line.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from harness.distributed import hosts
from harness.distributed.hosts import Host
from harness.distributed.stopping import Preemption
from harness.errors import UsageError
from harness.job.spec import Job, OnProgress, Slot, TrialResult
from harness.launch.messages import GREETING, Failure, Placement
from harness.launch.processes import RankProcess
from harness.launch.supervision import supervise
from harness.launch.tagging import tagged_output
from harness.trial.find_framework import framework_for_launcher

# No option here trusts a host key. A host gets the secrets, so the user's own ssh settings decide that.
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=10")
# These describe a machine or a login, so each host keeps its own.
_OWN_NAMES = ("DISPLAY", "HOME", "HOSTNAME", "LOGNAME", "OLDPWD", "PWD", "SHELL", "TMPDIR", "USER")
_OWN_PREFIXES = ("SSH_", "XDG_")


class SshLauncher:
    """Every host needs this Python environment and the trial's code at the paths that they have here.

    Where trials run side by side, `shares` gives for each host this trial's first slot there, and the
    number of slots that all trials use there.
    """

    def __init__(self, machines: Sequence[Host], shares: Mapping[str, tuple[int, int]] | None = None) -> None:
        self._shares = shares or {}
        self._remote = [host.name for host in machines if not hosts.is_this_machine(host.name)]
        # The chief writes the output folder, so it runs here if any rank does.
        self._machines = sorted(machines, key=lambda host: host.name in self._remote)
        self._address = hosts.own_address_towards(self._remote[0]) if self._remote else hosts.LOOPBACK
        if self._remote and shutil.which("ssh") is None:
            raise UsageError("--hosts needs ssh, which is not on the PATH. Install an OpenSSH client.")

    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. To prepare datasets, each host runs one process that joins no other."""
        machines = [Host(host.name, 1) for host in self._machines] if job.prepare_only else self._machines
        ranks = [(host, local_rank) for host in machines for local_rank in range(host.slots)]
        environ = {
            name: value
            for name, value in os.environ.items()
            if name not in _OWN_NAMES and not name.startswith(_OWN_PREFIXES)
        }
        rendezvous = framework_for_launcher(job.code).rendezvous
        alone: list[dict[str, str]] = [{} for _ in ranks]
        with (
            nullcontext(alone) if job.prepare_only else rendezvous(machines, self._address) as variables,
            tagged_output(job) if self._shares else nullcontext() as output,
        ):

            def start() -> Iterator[RankProcess]:
                for number, (host, local_rank) in enumerate(ranks):
                    rank = _HostedRank(number, host.name, host.name in self._remote, output)
                    yield rank
                    slot = Slot(number, len(ranks), local_rank, sees_output=number == 0)
                    first, used = self._shares.get(host.name, (0, host.slots))
                    rank.send(Placement(job, slot, used, environ, variables[number], os.getcwd(), first))

            return supervise(start(), job, preemption, on_progress)


class _HostedRank(RankProcess):
    """A rank behind `harness.launch.relay`, whose standard input and output carry the messages."""

    def __init__(self, rank: int, host: str, is_remote: bool, output: int | None) -> None:
        self.host, self._is_remote, self._output = host, is_remote, output
        self._received = b""
        super().__init__(rank, os.environ, is_ssh=is_remote)

    def _command(self, descriptor: int) -> tuple[list[str], dict[str, Any]]:
        command = [sys.executable, "-m", "harness.launch.relay"]
        if self._is_remote:
            path = [f"PYTHONPATH={os.environ['PYTHONPATH']}"] if "PYTHONPATH" in os.environ else []
            options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
            command = ["ssh", *options, self.host, shlex.join(["env", *path, *command])]
        return command, {"stdin": descriptor, "stdout": descriptor, "stderr": self._output}

    def receive(self) -> Iterator[Any]:
        if self._has_greeted():
            yield from super().receive()

    def _has_greeted(self) -> bool:
        """Skips what a login script prints before the relay starts."""
        while not self._received.endswith(GREETING) and not self.channel.closed and self.channel.poll():
            try:
                byte = os.read(self.channel.fileno(), 1)
            except OSError:
                byte = b""
            self._received = self._received[-len(GREETING) :] + byte
            if not byte:
                self.channel.close()
        return self._received.endswith(GREETING)

    def describe_end(self, returncode: int) -> Failure:
        if self._received.endswith(GREETING):
            return Failure(self.rank, f"the connection to {self.host} was lost.")
        return Failure(
            self.rank,
            f"nothing could be started on {self.host} (exit status {returncode}). Check that `ssh "
            f"{self.host}` works without a password or a question about its host key, and that "
            f"{sys.executable} there has this project.",
        )
