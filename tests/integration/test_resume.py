"""A run that is broken off and resumed ends where one that never stopped does.

To add a kind of trial, put a `Kind` in `KINDS`. Its trial (see `resuming.KerasTrial`) must

- read `resuming.training_batches` and `resuming.validation_batches`, with an optimizer that has state,
- make a `resuming.Cues` when it is set up to train, and call its `after_batch()` after each step,
- in each step, call `note_tensors(context, "trained", ids=..., step=...)`, where `step` counts from 1 and
  comes from the model's own global step.

The Keras kind runs in both environments, which makes it Keras 3 in one and Keras 2 in the other.
"""

import json
import signal
from dataclasses import dataclass

import pytest

from tests.support.harness_runs import Run, wait_until
from tests.support.quick_runs import quick_run

BATCHES = 20


@dataclass(frozen=True)
class Kind:
    entrypoint: str
    loss: str


KINDS = [
    pytest.param(Kind("resuming:KerasTrial", "val_loss"), id="keras", marks=pytest.mark.both_envs),
    pytest.param(Kind("resuming_estimator:Trial", "loss"), id="estimator", marks=pytest.mark.estimator_env),
]


class Experiment:
    """Runs in one folder. An epoch is 5 batches."""

    def __init__(self, folder, kind, cues):
        self.folder, self.kind = folder, kind
        (folder / "notes").mkdir(parents=True)
        (folder / "notes" / "cues").write_text(json.dumps(cues))

    def start(self, slots, start=Run, **settings):
        for path in (self.folder / "notes").glob("trained-*"):
            path.unlink()
        searcher = {"metric": self.kind.loss, "max_length": {"batches": BATCHES}}
        periods = {"min_validation_period": {"batches": 10}, "min_checkpoint_period": {"batches": 5}}
        settings = {"searcher": searcher, "batches_per_step": 3, **periods, **settings}
        return start(self.folder, self.kind.entrypoint, slots, batch=12, length=None, resume=True, **settings)


def global_batches(run, slots):
    """The records of each step that all ranks took, by the model's own count of steps."""
    ranks = [{each["step"]: each["ids"] for each in run.noted(f"trained-{rank}")} for rank in range(slots)]
    steps = set.intersection(*map(set, ranks))
    return {step: sorted(number for rank in ranks for number in rank[step]) for step in steps}


def assert_draws_go_on(run, unbroken, slots):
    """The chief draws what one slot would have. No rank draws what it, or another, did for another batch."""
    expected = unbroken.noted("drawn-0")
    assert all(each == expected[each["batch"] - 1] for each in run.noted("drawn-0"))
    drawn_for = {}
    for rank in range(slots):
        for each in run.noted(f"drawn-{rank}"):
            for number in each["numbers"]:
                assert drawn_for.setdefault(number, (rank, each["batch"])) == (rank, each["batch"])
    assert {rank for rank, _ in drawn_for.values()} == set(range(slots))


def assert_same_lines(found, expected):
    assert found == [line | {"metrics": pytest.approx(line["metrics"], rel=1e-4)} for line in expected]


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def unbroken(kind, tmp_path_factory):
    return Experiment(tmp_path_factory.mktemp("unbroken"), kind, {}).start(1, quick_run)


def test_a_run_killed_twice_and_resumed_on_other_slot_counts_matches_an_unbroken_one(
    kind, unbroken, tmp_path
):
    experiment = Experiment(tmp_path, kind, {7: "kill the run", 14: "kill the run"})
    expected = global_batches(unbroken, 1)
    assert sorted(expected) == list(range(1, BATCHES + 1))

    # Both checkpoints lie exactly at an epoch's end, and each kill comes after further lines of metrics.
    for slots, first, last in [(2, 1, 7), (3, 6, 14), (1, 11, 20)]:
        if last < BATCHES:
            run = experiment.start(slots).finish(-signal.SIGKILL)
        else:
            run = experiment.start(slots, quick_run)
        assert global_batches(run, slots) == {step: expected[step] for step in range(first, last + 1)}

    assert run.noted("starts") == [0, 5, 10]
    assert_draws_go_on(run, unbroken, 3)
    assert_same_lines(run.lines(), unbroken.lines())
    assert [line["batches"] for line in run.lines("validation")] == [10, 20]
    assert (run.output / "trial-1" / "saved_model" / "saved_model.pb").exists()

    before = run.lines()
    again = experiment.start(2).finish()
    assert again.noted("starts") == [0, 5, 10]
    assert again.lines() == before


def test_sigterm_a_dead_rank_and_one_ranks_wish_to_stop_lose_nothing(kind, unbroken, tmp_path):
    experiment = Experiment(tmp_path, kind, {7: "terminate", 11: "kill the rank", 17: "stop"})
    expected = global_batches(unbroken, 1)
    with experiment.start(2) as run:
        wait_until(lambda: "Got SIGTERM" in run.stderr or run.process.poll() is not None, timeout_s=240)
        (run.notes / "go").touch()
        run.finish(128 + signal.SIGTERM)
    assert global_batches(run, 2) == {step: expected[step] for step in range(1, 8)}

    # Prefetching has read far beyond batch 7, but batch 8 comes next.
    run = experiment.start(2, quick_run, max_restarts=1)
    assert run.noted("starts") == [0, 7, 10]
    assert "Restart 1 of 1" in run.stderr
    assert_draws_go_on(run, unbroken, 2)
    assert global_batches(run, 2) == {step: expected[step] for step in range(8, 18)}
    *lines, training, validation = run.lines()
    assert_same_lines(lines, [line for line in unbroken.lines() if line["batches"] < 17])
    assert (training["batches"], validation["batches"], validation["kind"]) == (17, 17, "validation")
