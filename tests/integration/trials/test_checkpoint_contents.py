"""A Keras trial's checkpoint stays tied to its own records and its own code."""

import json
import shutil
import sys

import numpy as np
import pytest

import harness
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.scripted import InProcess

pytestmark = pytest.mark.both_envs

TRIAL = """
import numpy as np
import tensorflow as tf
from harness.keras import TFKerasTrial

class Trial(TFKerasTrial):
    def build_model(self):
        model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
        model.compile(tf.keras.optimizers.SGD(0.3), loss="mse")
        return model

    def build_training_data_loader(self):
        data = self.context.get_data_config()
        x = np.linspace(-1, 1, 8, dtype="float32")[:, None]
        cached = self.context.experimental.cache_train_dataset("line", data["version"])
        return cached(lambda: zip(x, x * data["slope"]))().batch(8)

    def build_validation_data_loader(self):
        return tf.data.Dataset.from_tensors(([[1.0]], [[0.0]]))
"""


def test_a_resume_reads_the_checkpoints_revision_or_says_that_it_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    code, storage, out = tmp_path / "code", tmp_path / "storage", tmp_path / "out"
    code.mkdir()
    (code / "line_trial.py").write_text(TRIAL)

    def run(batches, slope, folder=out, version="v1"):
        config = {
            "entrypoint": "line_trial:Trial",
            "hyperparameters": {"global_batch_size": 8},
            "searcher": {"metric": "val_loss", "max_length": {"batches": batches}},
            "data": {"slope": slope, "version": version},
            "data_layer": {"host_storage_path": str(storage)},
        }
        (outcome,) = run_experiment(parse_experiment(config), code, folder, resume=True, launcher=InProcess())
        return outcome

    assert run(1, slope=2).status == "finished"
    storage.rename(tmp_path / "first")
    run(1, slope=-5, folder=tmp_path / "rebuilt")
    # Even without the output folder's own note of it.
    shutil.rmtree(out / "revisions")
    assert "which is no longer in" in str(run(50, slope=-5).error)
    assert "but the trial now opens" in str(run(50, slope=-5, version="v2").error)

    # Now both revisions exist, and the other one is the newer.
    (manifest,) = storage.glob("line/v1/train/manifests/*")
    manifest.rename(manifest.with_name("000002.json"))
    shutil.copytree(tmp_path / "first", storage, dirs_exist_ok=True)
    result = run(50, slope=-5).result
    assert result.metrics["val_loss"] == pytest.approx(2**2, rel=1e-3)

    shutil.rmtree(code)
    shutil.rmtree(storage)
    imported = sys.modules["line_trial"]
    model = harness.load_checkpoint(result.checkpoint)
    assert sys.modules.pop("line_trial") is imported
    assert float(model(np.ones((1, 1), "float32"))[0, 0]) ** 2 == pytest.approx(result.metrics["val_loss"])
    assert json.loads((out / "trial-1" / "result.json").read_text())["result"]["batches"] == 50


WIDTH_FROM_THE_DATA = """
import keras
import numpy as np
from harness.keras import TFKerasTrial

class Trial(TFKerasTrial):
    def build_training_data_loader(self):
        self.width = 3
        return np.ones((4, 3), "float32"), np.ones((4, 1), "float32")

    build_validation_data_loader = build_training_data_loader

    def build_model(self):
        model = keras.Sequential([keras.Input((self.width,)), keras.layers.Dense(1)])
        model.compile("sgd", loss="mse")
        return model
"""


def test_a_model_that_needs_what_a_data_loader_sets_still_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "width_trial.py").write_text(WIDTH_FROM_THE_DATA)
    config = {
        "entrypoint": "width_trial:Trial",
        "hyperparameters": {"global_batch_size": 2},
        "searcher": {"max_length": {"batches": 1}},
    }
    (outcome,) = run_experiment(
        parse_experiment(config), tmp_path / "code", tmp_path / "out", launcher=InProcess()
    )
    del sys.modules["width_trial"]
    guess = float(harness.load_checkpoint(outcome.result.checkpoint)(np.ones((1, 3), "float32"))[0, 0])
    assert (guess - 1) ** 2 == pytest.approx(outcome.result.metrics["val_loss"], rel=1e-4)
