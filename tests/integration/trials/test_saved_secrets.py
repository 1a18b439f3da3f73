"""A run prints and saves no secret, and still resumes and loads."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import harness
from harness.errors import UsageError
from harness.experiment.runner import run_experiment
from master_config import ConfigError, load_experiment, parse_experiment
from master_config.sections.masking import MASK
from tests.support.harness_runs import Run
from tests.support.scripted import Counter, InProcess

# Stored by a release that saved secrets in clear, took a bare `no`, and asked for no metric's direction.
SAMPLE = Path(__file__).parent / "samples" / "with-secrets"
UPGRADE = ["searcher.smaller_is_better=true", "hyperparameters.augment=false", "hyperparameters.gpus='0,1'"]


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """Returns the batch from which the trial went on."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def resume(config):
        launcher = InProcess()
        (outcome,) = run_experiment(config, tmp_path, tmp_path / "out", resume=True, launcher=launcher)
        assert outcome.status == "finished", outcome.error
        return launcher.starts[0][1]

    return resume


def files_with(word, folder):
    return [path for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()]


def test_a_search_shows_and_saves_no_secret_though_its_trials_log_and_raise_them(tmp_path, s3_bucket):
    hyperparameters = {
        "global_batch_size": 4,
        "broken": {"type": "categorical", "vals": [False, True]},
        "mirror": s3_bucket.options["secret_key"],
        "source": {"type": "categorical", "vals": [{"url": "postgresql://me:dummy-url@db/x"}]},
    }
    run = Run(
        tmp_path,
        "with_secrets:Trial",
        1,
        batch=4,
        length=None,
        flags=["--set", "data.api_token=dummy-token"],
        hyperparameters=hyperparameters,
        searcher={"name": "grid", "metric": "val_loss", "max_length": {"batches": 2}},
        data_layer=s3_bucket.config,
        environment={"environment_variables": ["DB_PASSWORD=dummy-password"]},
    ).finish(1)
    assert run.noted("trained") == [["dummy-token", "dummy-password"]]
    assert f"about to use {[MASK, MASK]}" in run.stderr and f"postgresql://me:{MASK}@db/x" in run.stderr
    assert "dummy" not in run.stdout + run.stderr
    assert list(run.output.glob("trial-1/checkpoints/*/experiment.yaml"))
    assert files_with("dummy", run.output) == []


def test_a_saved_config_is_not_run_with_its_masks(tmp_path):
    run = Run(tmp_path, "with_secrets:Trial", 1, batch=4, length={"batches": 1}, data={"api_token": MASK})
    assert "--set data.api_token=..." in run.finish(2).stderr


def test_a_run_resumes_with_new_secrets_and_loads_with_those_that_it_is_given(tmp_path, resume, caplog):
    def experiment(batches, secret, host="db"):
        values = {"global_batch_size": 4, "api_key": secret, "source": f"postgresql://me:{secret}@{host}/x"}
        searcher = {"metric": "val_loss", "max_length": {"batches": batches}}
        entrypoint = "tests.support.scripted:ScriptedTrial"
        return parse_experiment({"entrypoint": entrypoint, "hyperparameters": values, "searcher": searcher})

    assert resume(experiment(2, "dummy-first")) == 0
    assert resume(experiment(4, "dummy-second")) == 2
    with pytest.raises(UsageError, match=r"hyperparameters\.source was") as refused:
        resume(experiment(6, "dummy-third", host="another"))
    assert "dummy" not in str(refused.value) and files_with("dummy", tmp_path / "out") == []

    assert harness.load_checkpoint(tmp_path / "out")[1]["api_key"] == MASK
    assert 'overrides=["hyperparameters.api_key=..."]' in caplog.text
    weight, values = harness.load_checkpoint(
        tmp_path / "out", overrides=["hyperparameters.api_key=dummy-own"]
    )
    assert (weight, values["api_key"]) == (4, "dummy-own")


def test_a_stored_run_with_its_secrets_in_clear_loads_and_resumes(tmp_path, resume, monkeypatch):
    monkeypatch.setattr(Counter, "validate", lambda self: {"val_accuracy": 0.5})
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    weight, values = harness.load_checkpoint(tmp_path / "out")
    assert (weight, values["api_key"], values["gpus"]) == (2, "dummy-old-key", "0,1")
    assert values["augment"] == "no" and not values["augment"]

    def upgraded(*more):
        return load_experiment(tmp_path / "const.yaml", [*UPGRADE, "searcher.max_length.batches=4", *more])

    with pytest.raises(ConfigError, match=r"(?s)bare no.*with a comma.*smaller_is_better"):
        load_experiment(tmp_path / "const.yaml")
    with pytest.raises(UsageError, match=r"source was .*augment was") as refused:
        resume(upgraded("hyperparameters.augment=true", "hyperparameters.source=elsewhere"))
    assert "dummy" not in str(refused.value)

    assert (
        json.loads((tmp_path / "out/experiment.json").read_text())["config"]["data_layer"]["on_change"]
        == "warn"
    )
    assert resume(upgraded("hyperparameters.api_key=dummy-new-key")) == 2
    assert {path.parent.name for path in files_with("dummy", tmp_path / "out")} == {"batch-000000002"}
