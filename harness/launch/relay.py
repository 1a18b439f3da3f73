"""Starts one rank on its host, and passes messages between it and the launcher.

The launcher is at the other end of standard input and output. When that closes, the rank is ended.
Where ssh does not encrypt the messages, the argument is a pipe that holds the key for them.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from harness.distributed import hosts
from harness.errors import ExperimentError, HarnessError
from harness.job.spec import EXPERIMENT_RECORD, Job
from harness.launch.devices import device_variables, visible_gpus
from harness.launch.failures import describe_error, describe_exit
from harness.launch.local import rank_environment
from harness.launch.messages import GREETING, Failure, Finished, Placement, Preempt
from harness.launch.processes import RankProcess, accept_interrupts, end_all

_POLL_S = 0.1


def main(arguments: list[str]) -> None:
    inbox, outbox = _channels(*map(int, arguments))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the trial prints must not get among the messages.
    with suppress(EOFError, OSError, KeyboardInterrupt):
        accept_interrupts()
        os.write(outbox.fileno(), GREETING)
        placement: Placement = inbox.recv()
        try:
            rank = _start(placement)
        except HarnessError as error:
            outbox.send(describe_error(placement.slot.rank, error))
            return
        try:
            _relay(rank, inbox, outbox)
        finally:
            end_all([rank])


def _channels(key_pipe: int | None = None) -> tuple[Connection, Connection]:
    if key_pipe is None:
        return Connection(os.dup(0), writable=False), Connection(os.dup(1), readable=False)
    from harness.launch.encryption import EncryptedConnection

    with open(key_pipe, "rb") as pipe:
        channel = EncryptedConnection(os.dup(0), pipe.read(), is_launcher=False)
    return channel, channel


def _start(placement: Placement) -> RankProcess:
    job, slot = placement.job, placement.slot
    if not job.model_dir.is_dir():
        raise ExperimentError(f"there is no {job.model_dir}. Every host needs the trial's code at that path.")
    if slot.sees_output and not job.prepare_only:
        _require_results_folders(job)
    os.chdir(placement.working_dir if os.path.isdir(placement.working_dir) else job.model_dir)
    environ = {**os.environ, **job.config.environment_variables(), **placement.environ}
    variables = dict(placement.rendezvous)
    if server := variables.get("HOROVOD_GLOO_RENDEZVOUS_ADDR"):
        address = hosts.own_address_towards(server)
        for name in ("HOROVOD_GLOO_IFACE", "NCCL_SOCKET_IFNAME"):
            variables[name] = environ.get(name) or hosts.interface_with(address)
    devices = device_variables(placement.local_slots, visible_gpus(environ), len(os.sched_getaffinity(0)))
    own = devices[placement.first_slot + slot.local_rank]
    rank = RankProcess(slot.rank, rank_environment(environ, own, variables))
    rank.send((job, slot))
    return rank


def _require_results_folders(job: Job) -> None:
    if not _holds_run(job.output_dir, job):
        raise ExperimentError(
            f"the first host writes the results, but does not see {job.output_dir}. Choose an --output on a "
            "shared file system, or run the command on one of the hosts, and one trial at a time."
        )
    # In a folder of this host's own, neither the launcher nor the trial's next host would find them.
    storage = str(job.config.checkpoint_storage.location or "")
    if storage and "://" not in storage and not _holds_run(Path(storage, job.run_id), job):
        raise ExperimentError(
            f"the first host writes the checkpoints, but does not see the launcher's {storage}. "
            "Set checkpoint_storage to a bucket, or a folder on a shared file system."
        )


def _holds_run(folder: Path, job: Job) -> bool:
    """Whether this machine sees the folder that the launcher claimed, and not another of the same name."""
    try:
        return bool(json.loads((folder / EXPERIMENT_RECORD).read_bytes())["run_id"] == job.run_id)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _relay(rank: RankProcess, inbox: Connection, outbox: Connection) -> None:
    terminated: list[int] = []
    # A host that is being shut down signals all its processes, and the rank needs us to save its work.
    signal.signal(signal.SIGTERM, lambda number, _: terminated.append(number))
    has_ended = False
    while True:
        wait([inbox] if rank.channel.closed else [inbox, rank.channel], _POLL_S)
        while inbox.poll():
            rank.send(inbox.recv())
        if terminated:
            terminated.clear()
            rank.send(Preempt())
        returncode = rank.returncode
        for message in rank.receive():
            has_ended = has_ended or isinstance(message, Failure | Finished)
            outbox.send(message)
        if returncode is not None:
            if not has_ended:
                outbox.send(describe_exit(rank.rank, returncode))
            return


if __name__ == "__main__":
    main(sys.argv[1:])
