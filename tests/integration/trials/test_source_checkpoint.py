"""All trials of a run start from the same `searcher.source_checkpoint`, whatever becomes of it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import harness
from harness.errors import ExperimentError, UsageError
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.scripted import Counter, InProcess, ScriptedTrial


class Warm(Counter):
    """Validates to the number of batches that its source had."""

    start = 0

    def warm_start(self, folder):
        self.start = json.loads((folder / "weight").read_text())

    def validate(self):
        return {"val_loss": self.start}


class WarmTrial(ScriptedTrial):
    @classmethod
    def make_controller(cls, trial, context):
        return Warm(context)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "under_test", sys.modules[__name__])

    def run(name, source=None, length=2, trials=1, events=None, **settings):
        searcher = {"name": "random", "max_trials": trials, "metric": "val_loss"}
        searcher |= {"max_length": {"batches": length}, "source_checkpoint": source and str(source)}
        config = {"entrypoint": "under_test:WarmTrial", "hyperparameters": {"global_batch_size": 4}}
        experiment = parse_experiment(config | {"searcher": searcher} | settings)
        launcher = InProcess(events)
        return list(run_experiment(experiment, tmp_path, tmp_path / name, resume=True, launcher=launcher))

    return run


def starts(outcomes):
    return [outcome.result.metrics["val_loss"] for outcome in outcomes]


@pytest.mark.parametrize("inner", ["", "trial-1", "trial-1/checkpoints/batch-000000005"])
def test_trials_start_from_the_source_and_count_from_zero(run, tmp_path, inner):
    run("source", length=5)
    outcomes = run("warm", tmp_path / "source" / inner, trials=2)
    assert starts(outcomes) == [5, 5]
    assert [(each.result.batches, each.result.records) for each in outcomes] == [(2, 8), (2, 8)]


def test_a_source_that_trains_on_or_vanishes_changes_no_start(run, tmp_path):
    source = tmp_path / "source"
    run("source", length=5)
    run("warm", source)
    run("source", length=9)
    assert starts(run("warm", source, trials=2)) == [5, 5]
    events = {1: lambda: shutil.rmtree(source)}
    assert starts(run("warm", source, trials=4, events=events)) == [5] * 4
    assert starts(run("warm", source, trials=5)) == [5] * 5


def test_a_lost_copy_is_made_again_only_from_the_same_source(run, tmp_path, warnings_logged):
    source, copy = tmp_path / "source", tmp_path / "warm" / "source_checkpoint"
    run("source", length=5)
    run("warm", source)
    next(copy.rglob("weight")).write_text("6")
    assert "is damaged. Remove it" in str(run("warm", source, trials=2)[-1].error)
    shutil.rmtree(copy)
    assert starts(run("warm", source, trials=2)) == [5, 5]
    shutil.rmtree(copy)
    run("source", length=9)
    assert "is missing" in str(run("warm", source, trials=3)[-1].error)
    assert "no longer the checkpoint that this run began with" in str(warnings_logged())


def test_a_bad_source_is_refused_before_any_trial_and_leaves_the_folder_free(run, tmp_path):
    with pytest.raises(ExperimentError, match=r"source_checkpoint: there is no checkpoint at .*sorce"):
        run("warm", tmp_path / "sorce")
    damaged = Path(run("damaged")[0].result.checkpoint)
    (damaged / "state" / "weight").write_text("3")
    with pytest.raises(ExperimentError, match="weight is not what was written"):
        run("warm", damaged)
    run("source", length=5)
    assert starts(run("warm", tmp_path / "source")) == [5]
    with pytest.raises(UsageError, match="source_checkpoint was"):
        run("warm", damaged)


def test_a_restart_before_the_first_checkpoint_starts_from_the_source_again(run, tmp_path):
    run("source", length=5)
    (outcome,) = run("warm", tmp_path / "source", events={1: OSError()}, max_restarts=1)
    assert (outcome.restarts, starts([outcome])) == (1, [5])


def test_a_source_in_a_bucket_is_opened_as_the_experiments_storage_is(run, bucket):
    url = run("source", length=5, checkpoint_storage=bucket.config)[0].result.checkpoint
    assert url.startswith(bucket.url)
    assert starts(run("by-data-layer", url, data_layer=bucket.config)) == [5]
    assert starts(run("by-checkpoint-storage", url, checkpoint_storage=bucket.config)) == [5]


def test_an_output_folder_leads_to_its_checkpoint_storage(run, tmp_path):
    run("source", length=5, checkpoint_storage={"host_path": str(tmp_path / "shared")})
    assert starts(run("warm", tmp_path / "source" / "trial-1")) == [5]
    assert harness.load_checkpoint(tmp_path / "source")[0] == 5
