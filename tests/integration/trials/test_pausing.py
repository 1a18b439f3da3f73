"""A trial that pauses and is promoted, in this process and with no framework."""

import importlib
import math

import pytest

from harness.distributed.stopping import Preemption
from master_config.sections.length import Length
from tests.support.harness_runs import TRIALS, lines_in
from tests.support.keras_runs import run_here


@pytest.fixture
def run(config, tmp_path, monkeypatch):
    """Ten records, in batches of 4. A validation draws a random number, and halves the slope."""
    monkeypatch.syspath_prepend(TRIALS)
    numpy_only = importlib.import_module("numpy_only")

    def run(name, pause_at=None, on_batch=lambda controller, batch: None, **settings):
        preemption = Preemption()

        class Controller(numpy_only.Descent):
            watches_epochs, validates_epochs = True, False

            def __init__(self, stream, context):
                super().__init__(stream, context)
                self.batches, self.preempt = context.get_initial_batch(), preemption.request
                self.events = run.events.setdefault(name, [])

            def train(self, batches, should_continue):
                def after_batch():
                    self.batches += 1
                    on_batch(self, self.batches)
                    return should_continue()

                return super().train(batches, after_batch)

            def validate(self):
                metrics = super().validate()
                self.slope *= 0.5 + numpy_only.np.random.uniform(0, 0.01)
                return metrics

            def end_epoch(self, metrics):
                self.events.append((self.batches, pytest.approx(metrics)))

            def end(self, metrics):
                self.events.append("end")

            def export(self, folder):
                (folder / "model").touch()

            def close(self):
                run.closed += 1

        class Trial(numpy_only.LineTrial):
            @classmethod
            def make_controller(cls, trial, context):
                return Controller(cls.open_datasets(trial, context), context)

        settings = {
            "hyperparameters": {"global_batch_size": 4},
            "searcher": {"metric": "val_loss", "max_length": {"batches": 12}},
            "min_validation_period": {"batches": 7},
            "reproducibility": {"experiment_seed": 1},
        } | settings
        length = Length(batches=pause_at) if isinstance(pause_at, int) else pause_at
        return run_here(Trial, config | settings, tmp_path / name, preemption, length)

    run.events, run.closed = {}, 0
    return run


def test_pausing_after_every_batch_changes_nothing(run, tmp_path):
    unbroken = run("unbroken")
    for batches in range(1, 12):
        result = run("paused", batches)
        assert (result.batches, result.paused, result.preempted, result.export) == (
            batches,
            True,
            False,
            None,
        )
        assert result.checkpoint.endswith(f"{batches:09d}")
        assert lines_in(tmp_path / "paused")[-1]["metrics"] == result.metrics
    promoted = run("paused", 12)
    assert not promoted.paused and promoted.export and promoted.metrics == unbroken.metrics
    expected = [each if each == "end" else (each[0], each[1].expected) for each in run.events["unbroken"]]
    assert run.events["paused"] == expected and len(expected) == 6
    assert run.closed == 13


@pytest.mark.parametrize(("length", "batches"), [(Length(records=9), 3), (Length(epochs=2), 5)])
def test_a_pause_comes_after_the_batch_that_reaches_its_length(run, length, batches):
    assert run("run", length).batches == batches


@pytest.mark.parametrize("batches", [4, 7])
def test_at_or_past_its_pause_a_trial_only_gives_its_result_again(run, tmp_path, batches):
    storage = {"save_trial_latest": 0, "save_trial_best": 0}
    settings = {"checkpoint_policy": "none", "checkpoint_storage": storage}
    first, lines = run("run", batches, **settings), lines_in(tmp_path / "run")
    assert [line["kind"] for line in lines].count("validation") == 1
    assert run("run", batches, **settings) == run("run", 2, **settings) == first
    assert lines_in(tmp_path / "run") == lines


def test_sigterm_before_a_pause_preempts_and_at_the_pause_does_not(run):
    def preempt(controller, batch):
        if batch in (2, 4):
            controller.preempt()

    early, arrived = run("run", 4, preempt), run("run", 4, preempt)
    assert (early.batches, early.preempted, early.paused) == (2, True, False)
    assert (arrived.preempted, arrived.paused, arrived.metrics) == (False, True, run("other", 4).metrics)


def test_nan_at_a_pause_is_a_result(run):
    result = run("run", 3, lambda controller, batch: setattr(controller, "slope", math.nan))
    assert result.paused and math.isnan(result.metrics["val_loss"])


def test_a_trial_that_stops_itself_at_its_pause_has_ended(run):
    result = run("run", 3, lambda controller, batch: setattr(controller, "stop_requested", batch == 3))
    assert (result.batches, result.stopped, result.paused) == (3, True, False) and result.export
