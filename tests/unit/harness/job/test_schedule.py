import json
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import HarnessError, UsageError
from harness.job.metrics import MetricsWriter
from harness.job.schedule import Boundary, Schedule, plan_schedule
from master_config import parse_experiment


def plan(length, cached=None, watches_epochs=False, **settings):
    config = {"hyperparameters": {"global_batch_size": 20}, "searcher": {"max_length": length}, **settings}
    return plan_schedule(parse_experiment(config), 20, cached, watches_epochs)


def validations(schedule):
    return [boundary.batches for boundary in schedule.boundaries() if boundary.validates]


@pytest.mark.parametrize(
    ("length", "settings", "batches"),
    [
        ({"batches": 7}, {}, 7),
        ({"records": 41}, {}, 3),
        ({"epochs": 20}, {}, 103),
        ({"epochs": 2}, {"records_per_epoch": 50}, 5),
    ],
)
def test_a_trial_ends_with_a_validation_at_the_batch_that_covers_its_length(length, settings, batches):
    assert validations(plan(length, cached=103, **settings)) == [batches]


def test_a_period_in_epochs_does_not_drift():
    schedule = plan({"epochs": 4}, cached=50, min_validation_period={"epochs": 1})
    assert validations(schedule) == [3, 5, 8, 10]


def test_epochs_of_unknown_size_are_refused_by_key():
    with pytest.raises(UsageError, match=r"min_validation_period is in epochs.*records_per_epoch"):
        plan({"batches": 5}, min_validation_period={"epochs": 1})


def test_training_pauses_at_epoch_ends_only_for_a_trial_that_watches_them():
    assert [b.batches for b in plan({"batches": 150}, cached=1200).boundaries()] == [100, 150]
    watched = plan({"batches": 150}, cached=1200, watches_epochs=True).boundaries()
    assert [(b.batches, b.ends_epoch) for b in watched] == [
        (60, True),
        (100, False),
        (120, True),
        (150, True),
    ]


@given(st.integers(1, 9), st.integers(1, 200), st.integers(1, 60), st.integers(1, 60), st.integers(0, 50))
def test_a_schedule_from_any_batch_matches_counting_batch_by_batch(batch, total, report, period, after):
    def crosses(length, number):
        return number * batch // length > (number - 1) * batch // length

    last = math.ceil(total / batch)
    expected = [
        (number, number == last or crosses(period, number))
        for number in range(after + 1, last + 1)
        if number == last or crosses(period, number) or crosses(report, number)
    ]
    boundaries = Schedule(batch, total, report, period).boundaries(after)
    assert [(b.batches, b.validates) for b in boundaries] == expected


def test_metrics_of_a_diverged_run_are_still_strict_json(tmp_path):
    path = tmp_path / "metrics.jsonl"
    MetricsWriter(path).write("training", 2, 40, {"loss": math.nan, "f1": [0.5, -math.inf]})
    metrics = {"loss": "NaN", "f1": [0.5, "-Infinity"]}
    assert json.loads(path.read_text()) == {
        "kind": "training",
        "batches": 2,
        "records": 40,
        "metrics": metrics,
    }


def test_a_metrics_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(HarnessError, match=r"gone/metrics\.jsonl"):
        MetricsWriter(tmp_path / "gone" / "metrics.jsonl").write("training", 1, 1, {})


def test_after_batches_of_another_size_each_length_keeps_its_own_unit():
    config = {
        "hyperparameters": {"global_batch_size": 8},
        "searcher": {"max_length": {"records": 160}},
        "min_validation_period": {"batches": 7},
        "min_checkpoint_period": {"records": 100},
    }
    # 10 batches of 8 records are done, and 3 slots go on with 6.
    schedule = plan_schedule(parse_experiment(config), 6, None, False, extra_records=20)
    pauses = [(b.batches, b.validates, b.checkpoints) for b in schedule.boundaries(after=10)]
    assert pauses == [(14, True, True), (21, True, False), (24, True, True)]
    assert schedule.records_after(24) == 80 + 14 * 6


@given(st.integers(1, 7), st.lists(st.integers(1, 60), min_size=6, max_size=6))
def test_a_pause_adds_one_boundary_and_moves_no_other(batch_size, records):
    *lengths, pause_records = records
    whole = Schedule(batch_size, *lengths)
    paused = replace(whole, pause_records=pause_records)
    at = math.ceil(min(pause_records, whole.total_records) / batch_size)
    expected = {at: Boundary(at, False, False)} | {each.batches: each for each in whole.boundaries()}
    assert [*paused.boundaries(), *whole.boundaries(after=at)] == [expected[key] for key in sorted(expected)]
    assert list(paused.boundaries(after=at)) == []
