"""Saving, pruning and resuming, through whole experiments in this process."""

import json
import random
import shutil
import subprocess
import sys

import pytest

import harness
from harness.base.folder_lock import locked
from harness.cli.summary import describe_search
from harness.errors import HarnessError, UsageError
from harness.experiment.runner import run_experiment
from harness.job.history import Goal
from master_config import parse_experiment
from tests.support.scripted import InProcess

LOSSES = {0: 0, 2: 5, 4: 1, 6: "nan", 8: 2, 10: 3}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tmp_path, out, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(events=None, resume=False, length=10, folder=out, **settings):
        config = {
            "entrypoint": "tests.support.scripted:ScriptedTrial",
            "hyperparameters": {"global_batch_size": 4},
            "searcher": {"metric": "val_loss", "max_length": {"batches": length}},
            "min_validation_period": {"batches": 2},
            "data": {"losses": LOSSES},
        }
        launcher = InProcess(events)
        experiment = parse_experiment(config | settings)
        outcomes = list(run_experiment(experiment, tmp_path, folder, resume=resume, launcher=launcher))
        run.starts = launcher.starts
        return outcomes if len(outcomes) > 1 else outcomes[0]

    return run


def stored(out):
    return sorted(int(path.name[6:]) for path in (out / "trial-1" / "checkpoints").glob("batch-*"))


def lines(out):
    return list(map(json.loads, (out / "trial-1" / "metrics.jsonl").read_text().splitlines()))


@pytest.mark.parametrize(
    ("settings", "storage", "kept"),
    [
        ({}, {"save_trial_latest": 9}, [2, 4, 10]),
        ({"checkpoint_policy": "none", "min_checkpoint_period": {"batches": 3}}, {}, [9, 10]),
        ({"checkpoint_policy": "all"}, {}, [4, 8, 10]),
        ({"checkpoint_policy": "all"}, {"save_trial_latest": 0, "save_trial_best": 2}, [4, 8]),
        ({"checkpoint_policy": "all"}, {"save_trial_latest": 1, "save_trial_best": 0}, [10]),
        (
            {"searcher": {"metric": "val_loss", "smaller_is_better": False, "max_length": {"batches": 10}}},
            {"save_trial_latest": 1},
            [2, 10],
        ),
    ],
)
def test_the_policy_and_the_limits_decide_which_checkpoints_stay(run, out, settings, storage, kept):
    assert run(checkpoint_storage=storage, **settings).error is None
    assert stored(out) == kept


def search(losses, **searcher):
    """A trial for each dict of validation losses by batch."""
    scripts = {"type": "categorical", "vals": [json.dumps(each) for each in losses]}
    return {
        "hyperparameters": {"global_batch_size": 4, "losses": scripts},
        "searcher": {"name": "grid", "metric": "val_loss", "max_length": {"batches": 6}, **searcher},
    }


def test_a_mistyped_metric_ends_a_search_at_its_first_validation_and_again_on_a_resume(run, out):
    for resume in (False, True):
        outcome = run(resume=resume, **search([{2: 1}, {2: 2}, {2: 3}], metric="val_los"))
        assert isinstance(outcome.error, UsageError) and run.starts == [(1, 2 if resume else 0)]
        assert "val_los, but validation reports only val_loss. Did you mean val_loss?" in str(outcome.error)
        assert lines(out)[-1]["batches"] == 2


@pytest.mark.parametrize("last", ["nan", "inf", "-inf"])
def test_a_trial_that_ends_diverged_fails_and_is_never_the_best(run, out, last):
    settings = search([{2: 0.1, 6: last}, {2: "nan", 4: 3, 6: 4}])
    for resume in (False, True):
        diverged, recovered = outcomes = run(resume=resume, max_restarts=2, **settings)
        assert (diverged.status, diverged.restarts, recovered.status) == ("failed", 0, "finished")
        assert "the validation loss is" in str(diverged.error)
        assert "The best is trial 2" in describe_search(outcomes, Goal("val_loss"))[-2]
    assert stored(out) == [2, 6] and not (out / "trial-1" / "saved_model").exists()


@pytest.mark.parametrize("seed", range(6))
def test_the_experiments_best_are_counted_over_all_trials(run, out, seed):
    generator = random.Random(seed)
    scores = iter(generator.sample(range(100), 12))
    losses = [{batch: next(scores) for batch in (2, 4, 6)} for _ in range(4)]
    count, latest = 1 + seed % 3, seed % 2
    storage = {"save_experiment_best": count, "save_trial_best": 0, "save_trial_latest": latest}
    settings = {"checkpoint_policy": "all", "checkpoint_storage": storage, **search(losses)}
    ranked = sorted((loss, n, batch) for n, each in enumerate(losses, 1) for batch, loss in each.items())
    expected = {(n, batch) for _, n, batch in ranked[:count]} | {(n, 6) for n in range(1, 5) if latest}
    for resume in (False, True):
        run(resume=resume, **settings)
        found = list(out.glob("trial-*/checkpoints/batch-*"))
        assert {(int(path.parts[-3][6:]), int(path.name[6:])) for path in found} == expected
        for path in out.glob("trial-*/result.json"):
            result = json.loads(path.read_text())["result"]
            assert {result["checkpoint"], result["best_checkpoint"]} <= {None, *map(str, found)}


def test_a_result_says_where_everything_is_and_the_first_validation_is_not_repeated(run, out):
    run({5: "preempt"}, perform_initial_validation=True)
    result = run(resume=True, perform_initial_validation=True).result
    assert [line["batches"] for line in lines(out) if line["kind"] == "validation"] == [0, 2, 4, 6, 8, 10]
    assert (result.best_validation.batches, result.best_validation.metrics) == (4, {"val_loss": 1})
    assert harness.load_checkpoint(result.best_checkpoint) == (4, {"global_batch_size": 4})
    assert [harness.load_checkpoint(path)[0] for path in (result.checkpoint, out / "trial-1", out)] == [
        10
    ] * 3
    assert result.export == str(out / "trial-1" / "saved_model")
    assert run(resume=True).result == result
    assert run.starts == []


@pytest.mark.parametrize("event", ["preempt", OSError("gone")])
@pytest.mark.parametrize("batch", range(1, 10))
def test_a_break_at_any_batch_leaves_the_lines_of_an_unbroken_run(run, out, tmp_path, event, batch):
    run(folder=tmp_path / "unbroken")
    assert run({batch: event}).status == ("preempted" if event == "preempt" else "failed")
    assert run(resume=True).status == "finished"
    assert lines(out) == lines(tmp_path / "unbroken")
    assert run.starts == [(1, batch if event == "preempt" else min((batch - 1) // 2 * 2, 4))]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "state" / "weight").write_text("7"),
        lambda folder: (folder / "state" / "weight").unlink(),
        lambda folder: (folder / "checkpoint.json").write_text("{"),
        lambda folder: (path := folder / "checkpoint.json").write_text(path.read_text().replace("16", "17")),
    ],
)
def test_a_damaged_checkpoint_is_passed_over_but_never_all_of_them(run, out, tmp_path, damage, caplog):
    run({5: OSError()})
    shutil.copytree(out, tmp_path / "copy")
    damage(out / "trial-1" / "checkpoints" / "batch-000000004")
    with pytest.raises(HarnessError, match="damaged"):
        harness.load_checkpoint(out / "trial-1" / "checkpoints" / "batch-000000004")
    run(resume=True)
    assert run.starts == [(1, 2)]
    assert "Passing over a damaged checkpoint" in caplog.text
    assert [line["batches"] for line in lines(out)] == [2, 2, 4, 4, 6, 6, 8, 8, 10, 10]

    for path in (tmp_path / "copy").rglob("weight"):
        path.write_text("0")
    assert "every checkpoint is damaged" in str(run(resume=True, folder=tmp_path / "copy").error)
    assert stored(tmp_path / "copy") == [2, 4]


def test_a_checkpoint_that_was_never_finished_does_not_count(run, out):
    run({5: "preempt"})
    (out / "trial-1" / "checkpoints" / "batch-000000005" / "checkpoint.json").unlink()
    run(resume=True)
    assert (run.starts, stored(out)) == ([(1, 4)], [4, 10])


def test_a_bucket_holds_all_that_a_new_machine_needs_and_no_secret(run, out, tmp_path, bucket):
    run({5: "preempt"}, checkpoint_storage=bucket.config)
    assert not (out / "trial-1" / "checkpoints").exists()
    with pytest.raises(UsageError, match="Set checkpoint_storage as it was"):
        run(resume=True)
    (run_id,) = bucket.store.folders("")
    shutil.rmtree(out)
    out.mkdir()
    bucket.store.download(f"{run_id}/experiment.json", out / "experiment.json")

    result = run(resume=True, checkpoint_storage=bucket.config).result
    assert run.starts == [(1, 5)]
    assert [line["batches"] for line in lines(out)] == [2, 2, 4, 4, 6, 6, 8, 8, 10, 10]
    assert len(bucket.store.folders(f"{run_id}/trial-1/checkpoints")) == 3
    assert harness.load_checkpoint(result.checkpoint, **bucket.options)[0] == 10
    if secret := bucket.options.get("secret_key"):
        assert not any(secret.encode() in bucket.store.read(each.key) for each in bucket.store.entries(""))


def test_runs_that_share_a_checkpoint_folder_keep_apart(run, tmp_path):
    storage = {"type": "shared_fs", "host_path": str(tmp_path / "shared"), "storage_path": "inner"}
    first = run({3: "preempt"}, checkpoint_storage=storage).result
    second = run(folder=tmp_path / "other", resume=True, checkpoint_storage=storage).result
    assert first.checkpoint.startswith(str(tmp_path / "shared" / "inner"))
    assert [harness.load_checkpoint(each.checkpoint)[0] for each in (first, second)] == [3, 10]


def test_restarts_are_counted_and_are_not_spent_on_a_mistake(run, tmp_path):
    assert run({3: OSError(), 5: KeyError()}, max_restarts=2).status == "finished"
    assert run.starts == [(1, 0), (1, 2), (1, 4)]
    assert run({3: OSError(), 5: KeyError()}, max_restarts=1, folder=tmp_path / "a").status == "failed"
    outcome = run(max_restarts=5, folder=tmp_path / "b", min_validation_period={"epochs": 1})
    assert (type(outcome.error), outcome.restarts) == (UsageError, 0)


def test_a_search_goes_past_a_failed_trial_and_resumes_only_what_is_open(run):
    search = {
        "hyperparameters": {"global_batch_size": 4, "broken": {"type": "categorical", "vals": [0, 1, ""]}},
        "searcher": {"name": "grid", "metric": "val_loss", "max_length": {"batches": 4}},
    }
    assert [each.status for each in run(**search)] == ["finished", "failed", "finished"]
    outcomes = run(resume=True, **search)
    assert run.starts == [(2, 0)]
    assert harness.load_checkpoint(outcomes[2].result.checkpoint)[1]["broken"] == ""


def test_a_finished_trial_can_be_lengthened_unless_it_stopped_itself(run, out, tmp_path):
    run(length=4)
    assert run(resume=True).result.batches == 10
    assert run.starts == [(1, 4)]
    with pytest.raises(UsageError, match="only make it longer"):
        run(resume=True, length=8)
    (out / "trial-1" / "result.json").unlink()
    assert "has trained 10 already" in str(run(resume=True, length=8).error)

    keeps_none = {
        "folder": tmp_path / "bare",
        "checkpoint_storage": {"save_trial_latest": 0, "save_trial_best": 0},
    }
    run(length=4, **keeps_none)
    with pytest.raises(UsageError, match="kept no checkpoint"):
        run(resume=True, **keeps_none)

    run({3: "stop"}, folder=tmp_path / "stopped")
    (tmp_path / "stopped" / "trial-1" / "result.json").unlink()
    assert run(resume=True, length=20, folder=tmp_path / "stopped").result.batches == 3
    assert [line["batches"] for line in lines(tmp_path / "stopped")] == [2, 2, 3, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"resume": False}, "already holds a run.*--resume"),
        ({"folder": None}, "Give it as --output"),
        ({"hyperparameters": {"global_batch_size": 8}}, "global_batch_size was 4 and is now 8"),
        ({"reproducibility": {"experiment_seed": 1}}, "experiment_seed was 0 and is now 1"),
    ],
)
def test_a_run_that_would_spoil_the_folder_is_refused(run, out, arguments, message):
    run({5: "preempt"})
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    with pytest.raises(UsageError, match=message):
        run(**{"resume": True} | arguments)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_a_folder_that_another_run_is_using_is_refused(run, out):
    out.mkdir()
    with locked(out, 0), pytest.raises(UsageError, match="another run is using"):
        run(resume=True)


def test_importing_the_harness_loads_no_tensorflow():
    check = (
        "import sys, harness; harness.load_checkpoint; assert not {'tensorflow', 'keras'} & {*sys.modules}"
    )
    assert subprocess.run([sys.executable, "-c", check], timeout=120).returncode == 0
