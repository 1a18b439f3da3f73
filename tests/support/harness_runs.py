"""Runs the real `harness` command on the trials in `tests/support/trials`."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from tests.support.environments import tensorflow_only
from tests.support.requirements import require_horovod

TRIALS = Path(__file__).parent / "trials"


class RunFolder:
    """Writes an experiment into `folder`, and reads what its run and its trial's notes leave there."""

    def __init__(self, folder, entrypoint, slots, *, batch, length, data=None, **settings):
        if slots > 1:
            require_horovod()
        self.folder = folder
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

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def lines(self, kind=None, trial_id=1):
        return [line for line in lines_in(self.output, trial_id) if kind in (None, line["kind"])]

    def noted(self, name):
        """What the trial noted under `name`, in order."""
        path = self.notes / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class Run(RunFolder):
    """One `harness run`. Where the command is not what is tested, `quick_run` takes seconds less."""

    def __init__(self, folder, entrypoint, slots, *, env=None, resume=False, flags=(), **settings):
        super().__init__(folder, entrypoint, slots, **settings)
        command = [sys.executable, "-m", "harness", "run", "experiment.yaml", "--output", "output", TRIALS]
        command += [*flags, *["--resume"] * resume]
        environ = tensorflow_only() | (env or {})
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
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
        return (self.folder / "stdout").read_text()

    def finish(self, status=0):
        with self:
            assert self.process.wait(timeout=240) == status, self.stderr
        return self

    def wait_for_note(self, name, count):
        def arrived():
            assert self.process.poll() is None, self.stderr
            return len(self.noted(name)) >= count

        wait_until(arrived, timeout_s=240)
        return self.noted(name)


def lines_in(output, trial_id=1):
    text = (output / f"trial-{trial_id}" / "metrics.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
