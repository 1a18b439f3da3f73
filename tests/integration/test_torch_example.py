"""The PyTorch example and the first trial, in an environment without TensorFlow, Keras or Horovod."""

import json
import os
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest
import torch

from tests.support.charts import scalars_in
from tests.support.harness_runs import wait_until
from tests.support.installs import ROOT, python_with

# The example's trial, which waits to be killed in the middle of its eighth epoch.
HANGING = """
import os, pathlib, time
from model_def import DigitsTrial

class Trial(DigitsTrial):
    def train_batch(self, batch, epoch_idx, batch_idx):
        if batch_idx == 230 and self.context.distributed.get_size() == 2:
            pathlib.Path(os.environ["HANGS"]).touch()
            time.sleep(600)
        return super().train_batch(batch, epoch_idx, batch_idx)
"""


class User:
    def __init__(self, folder, *extras):
        self.folder, self.python = folder, python_with(folder / "venv", *extras)
        self.environ = os.environ | {"PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": "", "HANGS": f"{folder}/hangs"}

    def start(self, *arguments):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([self.python, *arguments], cwd=self.folder, env=self.environ, **output)

    def run(self, *arguments):
        with self.start(*arguments) as process:
            text = process.stdout.read()
        assert process.returncode == 0, text
        return text

    def lines(self, output):
        text = (self.folder / output / "trial-1" / "metrics.jsonl").read_text()
        return list(map(json.loads, text.splitlines()))

    def weights(self, output):
        return torch.load(self.folder / output / "trial-1" / "saved_model" / "model.pt", weights_only=True)


def test_the_example_killed_on_2_slots_and_resumed_on_3_ends_as_an_unbroken_run_on_1(tmp_path):
    user = User(tmp_path, "torch", "examples")
    shutil.copytree(ROOT / "examples" / "digits_pytorch", tmp_path / "digits")
    (tmp_path / "digits" / "hanging.py").write_text(HANGING)
    run = ["-m", "harness", "run", "digits/const.yaml"]
    assert user.run(*run, "--output=unbroken").count("Preparing the") == 2

    run += ["--output=broken", "--set=entrypoint=hanging:Trial", "--set=min_checkpoint_period={batches: 100}"]
    with user.start(*run, "--set=resources.slots_per_trial=2") as launcher:
        try:
            wait_until(lambda: (tmp_path / "hangs").exists() or launcher.poll() is not None, timeout_s=240)
            assert launcher.poll() is None, launcher.stdout.read()
            ranks = psutil.Process(launcher.pid).children(recursive=True)
        finally:
            launcher.kill()
        for rank in ranks:
            with suppress(psutil.NoSuchProcess):
                rank.kill()
    text = user.run(*run, "--set=resources.slots_per_trial=3", "--resume")

    assert "Preparing the" not in text and "batch 200/" not in text and "batch 300/" in text
    unbroken, resumed = user.lines("unbroken"), user.lines("broken")
    assert unbroken[-1]["metrics"]["val_accuracy"] >= 0.95
    assert [line["batches"] for line in resumed] == [line["batches"] for line in unbroken]
    for ours, theirs in zip(resumed, unbroken, strict=True):
        assert ours["metrics"] == pytest.approx(theirs["metrics"], abs=1e-4)
    torch.testing.assert_close(user.weights("broken"), user.weights("unbroken"), rtol=0, atol=1e-4)


def test_the_first_trial_is_prepared_trained_and_loaded_with_the_torch_extra_alone(tmp_path):
    user = User(tmp_path, "torch")
    assert "harness run first/const.yaml" in user.run("-m", "harness", "init", "--pytorch", "first")
    assert "horovod" not in next(tmp_path.rglob("first/const.yaml")).read_text()
    prepared = user.run("-m", "harness", "prepare", "first/const.yaml", "--set=resources.slots_per_trial=2")
    assert prepared.count("Making") == 2
    assert "Making" not in user.run("-m", "harness", "run", "first/const.yaml", "--output=out")
    loading = """if True:
        import importlib.util, harness, torch
        assert not any(map(importlib.util.find_spec, ["tensorflow", "keras", "horovod", "sklearn"]))
        model = harness.load_checkpoint("out")
        from model_def import make_points
        points, labels = torch.utils.data.default_collate(list(make_points(600, seed=2)))
        print((model(points).argmax(1) == labels).float().mean().item())
    """
    accuracy = float(user.run("-c", loading).split()[-1])
    assert accuracy == pytest.approx(user.lines("out")[-1]["metrics"]["val_accuracy"]) and accuracy > 0.95
    scalars, last = scalars_in(tmp_path / "out"), user.lines("out")[-1]["batches"]
    assert scalars["validation/val_accuracy", last] == pytest.approx(accuracy)
    assert 0 < scalars["speed/input_wait_share", last] < 1
