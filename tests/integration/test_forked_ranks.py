"""Ranks are forked from one process that has imported the framework, and cannot tell the difference."""

import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from harness.distributed.stopping import Preempted, Preemption
from harness.errors import InvalidHP, RankError
from harness.job.spec import Job, Slot, TrialSpec
from harness.launch.forking import RankStarter
from harness.launch.supervision import supervise
from master_config import parse_experiment
from tests.support import preloading
from tests.support.harness_runs import TRIALS, is_running, wait_until


class Launching:
    def __init__(self, folder):
        self.folder, self.starter, self.numbers = folder, RankStarter(), itertools.count(1)
        self.environ = os.environ | {
            "PRELOADS": str(folder / "preloads"),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

    def run(self, framework=preloading.Quiet, own="", action=None, preemption=None, **shared):
        config = {
            "entrypoint": "forked:NotingTrial",
            "hyperparameters": {"global_batch_size": 2},
            "searcher": {"metric": "val_loss", "max_length": {"batches": 2}},
            "reproducibility": {"experiment_seed": 5},
            "data": {"notes": str(self.folder), "action": action},
            "data_layer": {"type": "shared_fs", "host_storage_path": str(self.folder / "storage")},
        }
        trial = TrialSpec(next(self.numbers), 1, config["hyperparameters"])
        job = Job(parse_experiment(config), trial, TRIALS, self.folder / "out")
        preemption = preemption or Preemption()
        rank = self.starter.start(0, self.environ | shared | {"OWN": own}, ["OWN"], framework(), preemption)
        rank.send((job, Slot()))
        return supervise([rank], job, preemption, lambda progress: None)

    def noted(self, name):
        path = self.folder / name
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


@pytest.fixture
def launching(tmp_path):
    launching = Launching(tmp_path)
    yield launching
    del launching.starter
    gc.collect()


def test_one_import_serves_ranks_that_share_nothing_else(launching):
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda own: launching.run(own=own), "abc"))
    assert [result.batches for result in results] == [2, 2, 2]
    starts = launching.noted("starts")
    assert sorted(start["own"] for start in starts) == ["a", "b", "c"]
    assert {start["drawn"] for start in starts} == {np.random.RandomState(5).random()}
    for start in starts:
        assert start["is_forked"] and len(start["trials_seen"]) == 1
        assert (start["parent"], start["session"]) == (os.getpid(), start["pid"])
        assert not Path(f"/proc/{start['pid']}").exists()

    with pytest.raises(RankError, match=f"ended by signal {signal.SIGUSR1.value}"):
        launching.run(action="die")
    with pytest.raises(InvalidHP, match=r"^too wide$"):
        launching.run(action="invalid")
    (server,) = launching.noted("preloads")
    assert is_running(server)
    launching.starter = None
    gc.collect()
    assert not is_running(server)


def test_a_new_server_follows_one_that_died_and_serves_another_environment(launching):
    launching.run()
    (server,) = launching.noted("preloads")
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: not is_running(server), timeout_s=60)
    launching.run()
    launching.run(OMP_NUM_THREADS="7")
    assert len(launching.noted("preloads")) == 3
    assert all(start["is_forked"] for start in launching.noted("starts"))


@pytest.mark.parametrize("framework", [preloading.WithAThread, preloading.WithADevice, preloading.Broken])
def test_an_import_that_makes_forking_unsafe_is_not_forked_from(launching, framework):
    assert [launching.run(framework, own).batches for own in "ab"] == [2, 2]
    assert [(start["is_forked"], start["own"]) for start in launching.noted("starts")] == [
        (False, "a"),
        (False, "b"),
    ]
    (server,) = launching.noted("preloads")
    assert not is_running(server)


def test_sigterm_does_not_wait_for_the_import(launching):
    preemption = Preemption()
    threading.Timer(0.2, preemption.request).start()
    with pytest.raises(Preempted):
        launching.run(preloading.Slow, preemption=preemption)


def test_a_server_that_is_still_importing_ends_with_its_killed_launcher(launching):
    program = (
        "import os; from harness.distributed.stopping import Preemption\n"
        "from harness.launch.forking import RankStarter; from tests.support.preloading import Slow\n"
        "RankStarter().start(0, os.environ, [], Slow(), Preemption())"
    )
    with subprocess.Popen([sys.executable, "-c", program], env=launching.environ) as launcher:
        try:
            wait_until(lambda: launching.noted("preloads"), timeout_s=120)
        finally:
            launcher.kill()
    wait_until(lambda: not is_running(launching.noted("preloads")[0]), timeout_s=60)
