import io
import logging
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cli import display, pace
from harness.cli.summary import describe_failures, describe_search, describe_trial
from harness.cli.views import TrialBar, TrialTable
from harness.errors import HarnessError
from harness.experiment.outcome import TrialOutcome, TrialUpdate
from harness.job.history import Goal, Validation
from harness.job.spec import Job, Progress, TrialResult, TrialSpec
from master_config import parse_experiment


def outcome(number, rate, score):
    trial = TrialSpec(number, 0, {"global_batch_size": 4, "optimizer": {"rate": rate}})
    job = Job(parse_experiment({"hyperparameters": trial.hparams}), trial, Path("code"), Path("my out"))
    if score is None:
        return TrialOutcome(job, "failed", error=HarnessError("no"))
    best = Validation(10, {"score": score})
    result = TrialResult(
        20, 80, {"score": 0.1}, best, f"newest-{number}", f"best-{number}/batch-000000010", "model"
    )
    return TrialOutcome(job, "finished", result)


@pytest.mark.parametrize(("smaller_is_better", "best"), [(True, 1), (False, 3)])
def test_the_search_table_names_the_best_trial(smaller_is_better, best):
    outcomes = [outcome(3, 0.3, 0.7), outcome(1, 0.1, 0.5), outcome(2, 0.2, None)]
    _, *rows, verdict, _ = describe_search(outcomes, Goal("score", smaller_is_better))
    assert [row.split() for row in rows[1:]] == [
        ["1", "finished", "20", "0.5", "10", "0.1"],
        ["2", "failed", "0.2"],
        ["3", "finished", "20", "0.7", "10", "0.3"],
    ]
    assert rows[0].endswith("optimizer.rate") and f"trial {best}," in verdict and f"best-{best}" in verdict


def test_the_best_score_is_not_paired_with_the_checkpoint_of_another_batch():
    best = outcome(1, 0.1, 0.5)
    best = replace(best, result=replace(best.result, best_checkpoint="batch-000000020"))
    verdict = describe_search([best, outcome(2, 0.2, 0.7)], Goal("score"))[-2]
    assert verdict.endswith("score=0.5 after batch 10, of which it has no checkpoint: my out/trial-1")


def test_the_search_table_shows_no_secret():
    outcomes = [outcome(n, f"postgresql://me:dummy-password@host{n}/rates", 0.5) for n in (1, 2)]
    text = "\n".join(describe_search(outcomes, Goal("score")))
    assert "@host2/rates" in text and "dummy" not in text


def test_a_search_of_failures_has_no_best():
    assert (
        "none is the best" in describe_search([outcome(1, 1, None), outcome(2, 2, None)], Goal("score"))[-2]
    )


def test_a_search_ends_by_naming_its_failed_trials():
    crashed = replace(outcome(2, 2, None), error=HarnessError("Traceback:\n  frames\nKeyError: 'x'"))
    assert describe_failures([outcome(3, 3, None), outcome(1, 1, 0.5), crashed]) == [
        "2 of 3 trials failed: 2, 3. Trial 2: KeyError: 'x'",
        "To try them again, add: --resume --output 'my out'",
    ]
    assert describe_failures([outcome(1, 1, 0.5)]) == []


def test_the_summary_says_where_everything_is():
    text = "\n".join(describe_trial(outcome(1, 0.1, 0.5)))
    places = ["metrics.jsonl", "newest-1", "best-1", "model: model", "--logdir 'my out/trial-1/tensorboard'"]
    assert [place for place in places if place not in text] == []


def test_the_eta_follows_from_the_pace_so_far():
    assert pace.describe(Progress(30, 130, 0.25), 20.0, 20) == "batch 30/130  loss=0.25  ETA 0:01:40"


def test_a_trial_that_was_stopped_or_invalid_gets_one_line():
    ended = outcome(2, 0.1, 0.5)
    stopped = replace(ended, status="stopped", result=replace(ended.result, export=None))
    invalid = TrialOutcome(ended.job, "invalid", reason="too wide")
    assert describe_trial(stopped) == ["Trial 2 was stopped by the searcher after 20 batches: score=0.1"]
    assert describe_trial(invalid) == ["Trial 2 has invalid hyperparameters: too wide"]
    assert "  model: model" in describe_trial(replace(ended, status="stopped"))


def search_table():
    """Of 50 trials, the higher the number the better. 1 and 2 run, 39 is invalid and 40 is paused."""
    table = TrialTable(Goal("score"), planned_trials=50)
    trials = {number: outcome(number, f"[/b]{number}", 100 - number) for number in range(1, 41)}
    for number in range(3, 39):
        table.end(replace(trials[number], status="stopped"))
    table.end(TrialOutcome(trials[39].job, "invalid"))
    table.update(TrialUpdate(trials[40].job, "paused", result=trials[40].result))
    table.update(TrialUpdate(trials[2].job, "running"))
    table.update(TrialUpdate(trials[1].job, "running", Progress(25, 80, 0.5), trials[1].result))
    return table


def test_the_live_table_has_the_running_trials_and_then_the_best():
    _, *rows, totals = search_table().lines(height=8)
    assert [" ".join(row.split()) for row in rows] == [
        "trial status best score optimizer.rate progress",
        "1 running 99 [/b]1 batch 25/80 loss=0.5",
        "2 running [/b]2 starting",
        "40 paused 60 [/b]40 20 batches",
        "38 stopped 62 [/b]38 20 batches",
    ]
    assert totals == (
        "Trials: 2 running, 1 paused, 36 stopped, 1 invalid, 11 to start. Best so far: trial 40, score=60"
    )
    assert [len(search_table().lines(height)) for height in (5, 12, 200)] == [4, 11, 19]


def test_trials_that_run_one_at_a_time_get_one_line():
    table, first, second = TrialTable(Goal("score"), 3), outcome(1, 0.1, 0.5), outcome(2, 0.2, 0.7)
    table.update(TrialUpdate(first.job, "running"))
    table.end(first)
    table.update(TrialUpdate(second.job, "running", Progress(3, 20, None)))
    assert table.lines(height=50) == [
        "Trial 2: batch 3/20  Trials: 1 running, 1 finished, 1 to start. Best so far: trial 1, score=0.5"
    ]


@pytest.mark.parametrize(("make_view", "drawn"), [(TrialBar, "━"), (search_table, "[/b]40")])
def test_a_view_is_drawn_on_a_terminal_and_logged_elsewhere(monkeypatch, make_view, drawn):
    def show():
        with closing(display.Display(make_view(), log_every_s=0)) as shown:
            for batches in range(4):
                shown.update(TrialUpdate(outcome(1, 0.1, 0.5).job, "running", Progress(batches, 10, 0.5)))
            print("a [red]result")

    logged, piped = io.StringIO(), io.StringIO()
    monkeypatch.setattr(display.log, "handlers", [logging.StreamHandler(logged)])
    display.log.setLevel(logging.INFO)
    show()
    assert "batch 3/10  loss=0.5  ETA" in logged.getvalue() and drawn not in logged.getvalue()

    screen = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(sys, "stdout", piped)
    show()
    assert drawn in screen.getvalue() and "batch 3/10  loss=0.5  ETA" in screen.getvalue()
    assert piped.getvalue() == "a [red]result\n"
