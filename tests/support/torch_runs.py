"""Runs the programs in torch_programs on two processes over loopback, and reads what each rank saw."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

import datalayer
from tests.support.environments import ROOT, with_modules

# With batches of 8 on two ranks, one record is left over for the last step.
RECORDS, BATCH, STEPS = 97, 8, 7


def numbers(folder):
    return datalayer.open_storage(Path(folder) / "storage").submit(np.arange(RECORDS), "numbers", 1)


def refusal(action):
    """The message with which `action` is refused, or None."""
    try:
        action()
    except datalayer.DataLayerError as error:
        return str(error)
    return None


def report(folder, name, rank, found):
    (Path(folder) / f"{name}-{rank}.json").write_text(json.dumps(found))


def reports(folder, name):
    return [json.loads((Path(folder) / f"{name}-{rank}.json").read_text()) for rank in range(2)]


def run(program, folder, *arguments, torchrun=False, python=sys.executable):
    status, output = launch(program, folder, [folder, *arguments], 2 if torchrun else None, python)
    assert status == 0, output


def launch(program, folder, arguments, processes=None, python=sys.executable):
    """The status and output of a program in `folder`, under torchrun if there is a number of `processes`."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    environ = with_modules() | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    environ["OMP_NUM_THREADS"] = "1"
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"]
    launcher = [*launcher, f"--master-port={port}"] if processes else []
    path = ROOT / "tests" / "support" / "torch_programs" / program
    command = [python, *launcher, str(path), *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environ, start_new_session=True, **options) as process:
        try:
            output, _ = process.communicate(timeout=400)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
    return process.returncode, output


def assert_are_epochs(batches_by_rank, folder, first=0):
    """The ranks took equally many steps, and between them read the stream's order from this position on."""
    whole = [int(number) for number in numbers(folder).stream(shuffle=True, start=first, epochs=9)]
    read = 0
    for step in zip(*batches_by_rank, strict=True):
        records = [number for batch in step for number in batch]
        assert sorted(records) == sorted(whole[read : read + len(records)])
        read += len(records)
    assert read and (first + read) % RECORDS == 0
    return (first + read) // RECORDS
