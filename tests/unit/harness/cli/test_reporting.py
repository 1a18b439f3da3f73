import io
import logging
import sys
from pathlib import Path

import pytest

from harness.cli import progress_bar
from harness.cli.summary import describe_search, describe_trial
from harness.errors import HarnessError
from harness.experiment.outcome import TrialOutcome
from harness.job.history import Goal, Validation
from harness.job.spec import Job, Progress, TrialResult, TrialSpec
from master_config import parse_experiment


def outcome(number, rate, score):
    trial = TrialSpec(number, 0, {"global_batch_size": 4, "optimizer": {"rate": rate}})
    job = Job(parse_experiment({"hyperparameters": trial.hparams}), trial, Path("code"), Path("my out"))
    if score is None:
        return TrialOutcome(job, "failed", error=HarnessError("no"))
    best = Validation(10, {"score": score})
    result = TrialResult(20, 80, {"score": 0.1}, best, f"newest-{number}", f"best-{number}", "model")
    return TrialOutcome(job, "finished", result)


@pytest.mark.parametrize(("smaller_is_better", "best"), [(True, 1), (False, 3)])
def test_the_search_table_names_the_best_trial(smaller_is_better, best):
    outcomes = [outcome(1, 0.1, 0.5), outcome(2, 0.2, None), outcome(3, 0.3, 0.7)]
    _, *rows, verdict, _ = describe_search(outcomes, Goal("score", smaller_is_better))
    assert [row.split() for row in rows[1:]] == [
        ["1", "finished", "0.5", "10", "0.1"],
        ["2", "failed", "0.2"],
        ["3", "finished", "0.7", "10", "0.3"],
    ]
    assert rows[0].endswith("optimizer.rate") and f"trial {best}," in verdict and f"best-{best}" in verdict


def test_the_search_table_shows_no_secret():
    outcomes = [outcome(n, f"postgresql://me:dummy-password@host{n}/rates", 0.5) for n in (1, 2)]
    text = "\n".join(describe_search(outcomes, Goal("score")))
    assert "@host2/rates" in text and "dummy" not in text


def test_a_search_of_failures_has_no_best():
    assert (
        "none is the best" in describe_search([outcome(1, 1, None), outcome(2, 2, None)], Goal("score"))[-2]
    )


def test_the_summary_says_where_everything_is():
    text = "\n".join(describe_trial(outcome(1, 0.1, 0.5)))
    places = ["metrics.jsonl", "newest-1", "best-1", "model: model", "--logdir 'my out/trial-1/tensorboard'"]
    assert [place for place in places if place not in text] == []


def test_the_eta_follows_from_the_pace_so_far():
    assert progress_bar.describe(Progress(30, 130, 0.25), 20.0, 20) == "batch 30/130  loss=0.25  ETA 0:01:40"


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(monkeypatch):
    def show():
        bar = progress_bar.ProgressBar(log_every_s=0)
        for batches in range(4):
            bar.show(Progress(batches, 10, 0.5))
        bar.clear()

    logged = io.StringIO()
    monkeypatch.setattr(progress_bar.log, "handlers", [logging.StreamHandler(logged)])
    progress_bar.log.setLevel(logging.INFO)
    show()
    assert "batch 3/10  loss=0.5  ETA" in logged.getvalue()

    screen = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    show()
    assert "━" in screen.getvalue() and "batch 3/10  loss=0.5  ETA" in screen.getvalue()
