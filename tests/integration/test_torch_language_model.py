"""The language model example, as a user runs it."""

import json
import re
import subprocess
import sys

import numpy as np
import torch

from tests.support.environments import ROOT
from tests.support.torch_runs import launch

EXAMPLE = ROOT / "examples" / "language_model"
STEPS, SAVED, KILLED = 20, 10, 13


def train(folder, name, processes, last_step=-1):
    """The status, the output, and each step's global batch: rows of tokens, segment ids and positions."""
    arguments = [name, last_step, EXAMPLE / "train.py", STEPS]
    status, output = launch("watched_example.py", folder, arguments, processes)
    notes = [folder / f"{name}-{rank}.jsonl" for rank in range(processes)]
    assert all(path.exists() for path in notes), output
    shares = [list(map(json.loads, path.read_text().splitlines())) for path in notes]
    # A rank that dies takes the other with it, perhaps a step earlier.
    steps = zip(*shares, strict=status == 0)
    return status, output, [[row for turn in zip(*step, strict=True) for row in turn] for step in steps]


def test_killed_on_two_processes_and_resumed_on_one_it_trains_as_if_it_had_never_stopped(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "write_corpus.py"], cwd=tmp_path, check=True)
    status, output, before = train(tmp_path, "killed", 2, last_step=KILLED)
    assert status != 0 and "SIGKILL" in output and SAVED < len(before) <= KILLED, output
    status, output, after = train(tmp_path, "resumed", 1)
    assert status == 0 and "Building" not in output, output
    resumed = torch.load((tmp_path / "checkpoint.pt").rename(tmp_path / "resumed.pt"))

    status, output, unbroken = train(tmp_path, "unbroken", 1)
    assert status == 0, output
    assert np.shape(unbroken) == (STEPS, 16, 3, 128)
    assert before == unbroken[: len(before)] and after == unbroken[SAVED:]
    wanted = torch.load(tmp_path / "checkpoint.pt")
    assert resumed["loader"] == wanted["loader"]
    torch.testing.assert_close(
        resumed["model"]["head.weight"], wanted["model"]["head.weight"], atol=1e-3, rtol=0
    )
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first < np.log(1024)
