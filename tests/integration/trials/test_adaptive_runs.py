"""Adaptive searches, through whole experiments in this process."""

import json
import math
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import harness
from harness.cli.summary import describe_search
from harness.errors import UsageError
from harness.experiment.runner import run_experiment
from harness.job.history import Goal
from master_config import parse_experiment
from tests.support.scripted import Counter as CountingController
from tests.support.scripted import InProcess, ScriptedTrial


class Scored(CountingController):
    def validate(self):
        """`data.scores` has each trial's loss at each batch. The last one lasts."""
        scores = self.context.get_data_config()["scores"][self.context.get_trial_id() - 1]
        if (score := scores[min(self.weight, len(scores)) - 1]) == "invalid":
            raise harness.InvalidHP("too wide")
        return {"val_loss": float(score)}


class ScoredTrial(ScriptedTrial):
    @classmethod
    def make_controller(cls, trial, context):
        # As a learning-rate schedule reads it.
        assert context.get_experiment_config()["searcher"]["max_length"] == {"batches": 4}
        return Scored(context)


# With rungs at 1, 2 and 4 batches, trials 2 and 3 get to the second, and trial 3 to the last.
SCORES = [[4], [2], [1], [3]]
ENDS = {1: ("stopped", 1), 2: ("stopped", 2), 3: ("finished", 4), 4: ("stopped", 1)}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tmp_path, out, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(scores=SCORES, events=None, resume=True, storage=None, max_restarts=0, **searcher):
        halving = {"name": "async_halving", "num_rungs": 3, "divisor": 2, "max_trials": 4}
        config = {
            "entrypoint": f"{__name__}:ScoredTrial",
            "hyperparameters": {"global_batch_size": 4},
            "searcher": {"metric": "val_loss", "max_length": {"batches": 4}} | halving | searcher,
            "data": {"scores": scores},
            "checkpoint_storage": storage or {},
            "max_restarts": max_restarts,
        }
        launcher, run.updates = InProcess(events), []
        options = {"resume": resume, "launcher": launcher, "on_update": run.updates.append}
        outcomes = list(run_experiment(parse_experiment(config), tmp_path, out, **options))
        run.starts, by_id = launcher.starts, {outcome.trial_id: outcome for outcome in outcomes}
        assert len(by_id) == len(outcomes)
        return by_id

    return run


def ends(outcomes):
    return {number: (each.status, each.result and each.result.batches) for number, each in outcomes.items()}


def checkpoints(out):
    return sorted((int(path.parts[-4][6:]), int(path.parts[-2][6:])) for path in out.rglob("checkpoint.json"))


def metrics(out):
    return {path.parent.name: path.read_text() for path in out.glob("trial-*/metrics.jsonl")}


def test_promoted_trials_go_on_from_their_rung_and_a_resume_runs_nothing_more(run):
    outcomes = run(resume=False)
    assert ends(outcomes) == ENDS
    assert run.starts == [(1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2), (4, 0)]
    paused = [
        (each.job.trial.trial_id, each.result.batches) for each in run.updates if each.state == "paused"
    ]
    assert paused == [(1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (4, 1)]
    assert {number: each.result for number, each in run().items()} == {
        number: each.result for number, each in outcomes.items()
    }
    assert run.starts == []


@pytest.mark.parametrize("storage", [{}, {"save_trial_latest": 0, "save_trial_best": 0}])
def test_a_kill_before_any_write_neither_repeats_nor_loses_a_trial(run, out, tmp_path, monkeypatch, storage):
    """A copy of the folder, taken as a file is about to get its name, is what a kill -9 would leave."""
    copies, rename = [], os.replace

    def copy_and_rename(source, target):
        if os.path.basename(target) in ("experiment.json", "search.json", "result.json", "checkpoint.json"):
            copy = tmp_path / f"copy-{len(copies)}"
            copies.append(shutil.copytree(out, copy, ignore=shutil.ignore_patterns(".scratch")))
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_and_rename)
        run(storage=storage)
    unbroken = checkpoints(out), metrics(out)
    assert len(copies) >= 20
    saved = {}
    for copy in copies:
        shutil.rmtree(out)
        copy.rename(out)
        saved |= dict(checkpoints(out))
        assert ends(run(storage=storage)) == ENDS
        assert (checkpoints(out), metrics(out)) == unbroken
        assert all(batch >= saved.get(number, 0) for number, batch in run.starts)


def test_a_preemption_reports_the_paused_trials_and_a_resume_goes_on(run):
    assert ends(run(events={3: "preempt"})) == {1: ("stopped", 1), 2: ("stopped", 2), 3: ("preempted", 3)}
    assert ends(run()) == ENDS
    assert run.starts == [(3, 3), (4, 0)]


def test_a_search_that_a_release_stored_goes_on_in_another_folder(run, out):
    """Trials 1 and 2 are paused in the sample. Never write it again."""
    shutil.copytree(Path(__file__).parent / "samples" / "search-1", out)
    outcomes = run()
    assert ends(outcomes) == ENDS
    assert run.starts == [(3, 0), (3, 1), (3, 2), (4, 0)]
    assert all(Path(each.result.checkpoint).is_dir() for each in outcomes.values())


def test_a_failed_trial_scores_worst_and_a_resume_tries_it_again(run):
    assert ends(run(events={3: OSError("gone")})) == ENDS | {3: ("failed", None)}
    assert ends(run()) == ENDS
    assert run.starts == [(3, 2)]


def test_restarts_are_counted_over_all_of_a_trials_rungs(run):
    events = {1: OSError(), 2: OSError()}
    outcome = run([[1], [2], [3], [4]], events, max_restarts=1)[1]
    assert (outcome.status, outcome.restarts) == ("failed", 1)


def test_nan_loses_and_an_invalid_trial_is_replaced_and_not_run_again(run):
    scores = [["nan"], ["invalid"], [2], [1], [3]]
    expected = {
        1: ("stopped", 1),
        2: ("invalid", None),
        3: ("stopped", 2),
        4: ("finished", 4),
        5: ("stopped", 1),
    }
    for _ in range(2):
        outcomes = run(scores)
        assert ends(outcomes) == expected and outcomes[2].reason == "too wide"
    assert run.starts == []


def test_a_trial_that_diverged_before_it_was_stopped_is_not_the_best(run, out):
    for _ in range(2):
        outcomes = run([[4, 3], [1, "nan"], [2, 2], [3]])
        assert ends(outcomes)[2] == ("stopped", 2) and math.isnan(outcomes[2].result.metrics["val_loss"])
        assert "The best is trial 3" in describe_search(list(outcomes.values()), Goal("val_loss"))[-2]
    assert run.starts == [] and (out / "trial-3" / "saved_model").exists()
    for name in ("search.json", "trial-2/result.json"):
        json.loads((out / name).read_text(), parse_constant=pytest.fail)


def test_a_random_search_remembers_its_invalid_trials_too(run, out):
    for _ in range(2):
        outcomes = run([["invalid"], [1], [2]], name="random", max_trials=2)
        assert ends(outcomes) == {1: ("invalid", None), 2: ("finished", 4), 3: ("finished", 4)}
    assert run.starts == []
    assert json.loads((out / "trial-3" / "result.json").read_text())["hparams"] == {"global_batch_size": 4}


@pytest.mark.parametrize(
    ("storage", "kept"),
    [
        ({"save_trial_latest": 0, "save_trial_best": 0}, []),
        ({"save_trial_latest": 0, "save_trial_best": 0, "save_experiment_best": 2}, [(3, 1), (3, 2)]),
        ({"save_trial_latest": 1, "save_trial_best": 0}, [(1, 1), (2, 2), (3, 4), (4, 1)]),
    ],
)
def test_a_paused_trial_keeps_its_checkpoint_until_it_has_ended(run, out, storage, kept):
    run(storage=storage)
    assert (3, 2) in run.starts and Counter(batch for _, batch in run.starts)[0] == 4
    assert checkpoints(out) == kept
    named = [json.loads(path.read_text())["result"]["checkpoint"] for path in out.glob("*/result.json")]
    assert len(named) == 4 and all(map(os.path.isdir, filter(None, named)))


@pytest.mark.parametrize("stop_once", [False, True])
def test_the_best_trial_has_a_model_though_the_searcher_stopped_it(run, out, stop_once):
    scores, storage = [[4, 3], [1, 5], [2, 2], [3]], {"save_trial_latest": 0, "save_trial_best": 0}
    for _ in range(2):
        best = run(scores, storage=storage, stop_once=stop_once)[2]
        assert (best.status, best.result.best_validation.metrics) == ("stopped", {"val_loss": 1})
        assert (
            json.loads((out / "trial-2" / "saved_model" / "weight").read_text()) == best.result.batches == 2
        )
        assert best.result.export == str(out / "trial-2" / "saved_model")
    assert run.starts == [] and checkpoints(out) == []


@pytest.mark.parametrize(
    "change", [{"max_trials": 8}, {"max_length": {"batches": 8}}, {"divisor": 3}, {"stop_once": True}]
)
def test_a_resume_refuses_what_would_move_the_rungs_or_their_quotas(run, change):
    run(events={1: "preempt"})
    with pytest.raises(UsageError, match=f"searcher.{next(iter(change))}"):
        run(**change)


def test_a_resume_accepts_another_limit_on_concurrent_trials(run):
    run(events={2: "preempt"}, max_concurrent_trials=1)
    assert ends(run(max_concurrent_trials=3)) == ENDS


@pytest.mark.parametrize("content", [None, "{", '{"run_id": "another"}'])
def test_a_search_that_has_lost_its_state_is_refused(run, out, content):
    run(events={2: "preempt"})
    (out / "search.json").unlink()
    if content:
        (out / "search.json").write_text(content)
    with pytest.raises(UsageError, match=r"search\.json should say how far"):
        run()


def test_the_checkpoint_storage_holds_all_that_a_new_machine_needs(run, out, tmp_path):
    storage = {"host_path": str(tmp_path / "shared")}
    run(events={3: "preempt"}, storage=storage)
    shutil.rmtree(out)
    out.mkdir()
    shutil.copy(next((tmp_path / "shared").glob("*/experiment.json")), out)
    assert ends(run(storage=storage)) == ENDS
    assert run.starts == [(3, 3), (4, 0)]


def test_the_best_trials_model_is_exported_again_after_the_folder_was_lost(run, out, tmp_path):
    storage = {"host_path": str(tmp_path / "shared")}
    run(storage=storage)
    shutil.rmtree(out)
    out.mkdir()
    shutil.copy(next((tmp_path / "shared").glob("*/experiment.json")), out)
    for starts in ([(3, 4)], []):
        outcomes = run(storage=storage)
        assert (ends(outcomes), run.starts) == (ENDS, starts)
        assert Path(outcomes[3].result.export, "weight").read_text() == "4"
