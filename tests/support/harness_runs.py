"""Runs the real `harness` command on the trials in `tests/support/trials`."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from tests.support.requirements import require

TRIALS = Path(__file__).parent / "trials"
NOT_INSTALLED = Path(__file__).parent / "not_installed"


def tensorflow_only():
    """The environment of a user with no GPU, and none of the large packages that Keras imports if it can.

    They take a third of a rank's start. The examples are run with them.
    """
    path = os.pathsep.join(filter(None, [str(NOT_INSTALLED), os.environ.get("PYTHONPATH")]))
    return os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path}


class Run:
    """One `harness run` in `folder`. The trial leaves its notes in `folder / "notes"`."""

    def __init__(
        self,
        folder,
        entrypoint,
        slots,
        *,
        batch,
        length,
        env=None,
        data=None,
        resume=False,
        flags=(),
        **settings,
    ):
        require(slots == 1 or importlib.util.find_spec("horovod"), "run `harness install-horovod`")
        self.output = folder / "output"
        self.notes = folder / "notes"
        self.notes.mkdir(parents=True, exist_ok=True)
        config = {
            "entrypoint": entrypoint,
            "hyperparameters": {"global_batch_size": batch},
            "resources": {"slots_per_trial": slots},
            "searcher": {"name": "single", "metric": "val_loss", "max_length": length},
            "reproducibility": {"experiment_seed": 7},
            "data": {"notes": str(self.notes), **(data or {})},
            "data_layer": {"type": "shared_fs", "host_storage_path": str(folder / "storage")},
        }
        (folder / "experiment.yaml").write_text(yaml.safe_dump(config | settings))
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        command = [sys.executable, "-m", "harness", "run", "experiment.yaml", "--output", "output", TRIALS]
        command += [*flags, *["--resume"] * resume]
        environ = tensorflow_only() | (env or {})
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def finish(self, status=0):
        with self:
            assert self.process.wait(timeout=240) == status, self.stderr
        return self

    def lines(self, kind):
        text = (self.output / "trial-1" / "metrics.jsonl").read_text()
        return [line for line in map(json.loads, text.splitlines()) if line["kind"] == kind]

    def noted(self, name):
        """What the trial noted under `name`, in order."""
        path = self.notes / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def wait_for_note(self, name, count):
        def arrived():
            assert self.process.poll() is None, self.stderr
            return len(self.noted(name)) >= count

        wait_until(arrived, timeout_s=240)
        return self.noted(name)


def wait_until(condition, timeout_s):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
