"""Runs a trial's ranks on several machines, over ssh.

Horovod assigns the ranks and serves their rendezvous, as under `horovodrun`. The ranks are started here,
because `horovodrun` would put the whole environment, keys included, on a command line.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from harness.distributed import hosts
from harness.distributed.horovod.rendezvous import rendezvous, require_horovod
from harness.distributed.hosts import Host
from harness.distributed.stopping import Preemption
from harness.errors import UsageError
from harness.job.spec import Job, OnProgress, Slot, TrialResult
from harness.launch.messages import GREETING, Failure, Finished, Placement
from harness.launch.processes import RankProcess
from harness.launch.supervision import supervise

# None says which host keys to trust: a host gets the secrets, so the user's own settings decide that.
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=10")
# These describe a machine or a login, so each host keeps its own.
_OWN_NAMES = ("DISPLAY", "HOME", "HOSTNAME", "LOGNAME", "OLDPWD", "PWD", "SHELL", "TMPDIR", "USER")
_OWN_PREFIXES = ("SSH_", "XDG_")


class ClusterLauncher:
    """Every host needs this Python environment and the trial's code at the paths that they have here."""

    def __init__(self, machines: Sequence[Host]) -> None:
        self._remote = [host.name for host in machines if not hosts.is_this_machine(host.name)]
        # The chief writes the output folder, so it runs here if any rank does.
        self._machines = sorted(machines, key=lambda host: host.name in self._remote)
        self._address = hosts.own_address_towards(self._remote[0]) if self._remote else hosts.LOOPBACK
        if self._remote and shutil.which("ssh") is None:
            raise UsageError("--hosts needs ssh, which is not on the PATH. Install an OpenSSH client.")

    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. To prepare datasets, each host runs one process of its own, without Horovod."""
        machines = [Host(host.name, 1) for host in self._machines] if job.prepare_only else self._machines
        places = [(host, local_rank) for host in machines for local_rank in range(host.slots)]
        require_horovod(1 if job.prepare_only else len(places))
        environ = {
            name: value
            for name, value in os.environ.items()
            if name not in _OWN_NAMES and not name.startswith(_OWN_PREFIXES)
        }
        alone: list[dict[str, str]] = [{} for _ in places]
        with nullcontext(alone) if job.prepare_only else rendezvous(machines, self._address) as horovod:

            def start() -> Iterator[RankProcess]:
                for number, (host, local_rank) in enumerate(places):
                    rank = _HostedRank(number, host.name, host.name in self._remote)
                    yield rank
                    slot = Slot(number, len(places), local_rank, sees_output=number == 0)
                    rank.send(Placement(job, slot, host.slots, environ, horovod[number], os.getcwd()))

            return supervise(start(), job, preemption, on_progress)


class _HostedRank(RankProcess):
    """A rank behind `harness.launch.relay`, whose standard input and output carry the messages."""

    def __init__(self, rank: int, host: str, is_remote: bool) -> None:
        self._host, self._is_remote = host, is_remote
        self._heard = b""
        self._has_ended = False
        super().__init__(rank, os.environ, is_ssh=is_remote)

    def _command(self, descriptor: int) -> tuple[list[str], dict[str, Any]]:
        command = [sys.executable, "-m", "harness.launch.relay"]
        if self._is_remote:
            path = [f"PYTHONPATH={os.environ['PYTHONPATH']}"] if "PYTHONPATH" in os.environ else []
            options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
            command = ["ssh", *options, self._host, shlex.join(["env", *path, *command])]
        return command, {"stdin": descriptor, "stdout": descriptor}

    def receive(self) -> Iterator[Any]:
        returncode = self.returncode
        if self._has_greeted():
            for message in super().receive():
                if isinstance(message, Failure):
                    message = message.on_host(self._host)
                self._has_ended = self._has_ended or isinstance(message, Failure | Finished)
                yield message
        if returncode is not None and not self._has_ended:
            self._has_ended = True
            yield self._lost(returncode)

    def _has_greeted(self) -> bool:
        """Skips what a login script prints before the relay starts."""
        while not self._heard.endswith(GREETING) and not self.channel.closed and self.channel.poll():
            try:
                byte = os.read(self.channel.fileno(), 1)
            except OSError:
                byte = b""
            self._heard = self._heard[-len(GREETING) :] + byte
            if not byte:
                self.channel.close()
        return self._heard.endswith(GREETING)

    def _lost(self, returncode: int) -> Failure:
        if self._heard.endswith(GREETING):
            return Failure(self.rank, f"the connection to {self._host} was lost.")
        return Failure(
            self.rank,
            f"nothing could be started on {self._host} (exit status {returncode}). Check that `ssh "
            f"{self._host}` works without a password or a question about its host key, and that "
            f"{sys.executable} there has this project.",
        )
