"""Runs that a release stored must load and resume in every later one. Never write these samples again."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.harness_runs import lines_in
from tests.support.scripted import InProcess

SAMPLES = Path(__file__).parent / "samples" / "format-1"
KINDS = [
    "keras3",
    "draws",
    "pytorch",
    pytest.param("keras2", marks=pytest.mark.estimator_env),
    pytest.param("estimator", marks=pytest.mark.estimator_env),
]


def run(folder, kind, output, batches):
    """The samples ran for 3 batches: into their second epoch, and halfway to their second update."""
    config = {
        "entrypoint": f"sample_{kind.rstrip('23')}:Trial",
        "hyperparameters": {"global_batch_size": 4},
        "searcher": {"max_length": {"batches": batches}},
        "optimizations": {"aggregation_frequency": 2},
        "data_layer": {"host_storage_path": str(folder / "storage")},
    }
    (outcome,) = run_experiment(
        parse_experiment(config), folder / "code", folder / output, resume=True, launcher=InProcess()
    )
    assert outcome.status == "finished", outcome.error
    return outcome.result


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield shutil.copytree(SAMPLES, tmp_path / "samples")
    for name in ("sample_keras", "sample_draws", "sample_pytorch", "sample_estimator"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_ends_where_an_unbroken_one_does(folder, kind):
    stored = lines_in(folder / kind)
    resumed, unbroken = run(folder, kind, kind, 8), run(folder, kind, "unbroken", 8)
    assert resumed.metrics == pytest.approx(unbroken.metrics, rel=1e-5)
    # A run that had started again would have no lines at batch 3.
    assert lines_in(folder / kind)[:2] == stored and stored[-1]["batches"] == 3


@pytest.mark.parametrize(("kind", "loss"), [("draws", 1.0699113607), ("pytorch", 0.2961649299)])
def test_stored_generators_and_callback_state_lead_to_the_loss_that_their_release_reached(folder, kind, loss):
    assert run(folder, kind, kind, 8).metrics["val_loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_checkpoint_gives_the_model_that_was_validated(folder, kind):
    model = harness.load_checkpoint(folder / kind / "trial-1")
    if kind == "estimator":
        guess, name = model.get_variable_value("line").sum(), "loss"
    elif kind == "pytorch":
        guess, name = (model.weight + model.bias).item(), "val_loss"
    else:
        guess, name = np.sum(model.get_weights()[0]) + np.sum(model.get_weights()[1]), "val_loss"
    result = json.loads((folder / kind / "trial-1" / "result.json").read_text())["result"]
    assert guess**2 == pytest.approx(result["metrics"][name], rel=1e-5) and guess > 0.1
