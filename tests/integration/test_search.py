import pytest

from tests.support.harness_runs import Run
from tests.support.quick_runs import quick_run


def test_a_searchs_trials_share_one_dataset_and_go_on_after_a_failure(tmp_path):
    rates = [-1.0, 0.5, 0.01]
    settings = {
        "hyperparameters": {
            "global_batch_size": 4,
            "optimizer": {"rate": {"type": "categorical", "vals": rates}},
        },
        "searcher": {"name": "grid", "metric": "val_loss", "max_length": {"batches": 20}},
    }
    run = Run(tmp_path, "searched:SearchedTrial", 1, batch=4, length=None, **settings).finish(status=1)

    assert run.noted("trials") == [[1, -1.0], [2, 0.5], [3, 0.01]]
    assert run.noted("builds") == [1]
    assert "no negative rates" in run.stderr
    assert "warning" not in run.stderr.lower()
    good, poor = (run.lines(trial_id=number)[-1] for number in (2, 3))
    assert good["batches"] == poor["batches"] == 20
    assert good["metrics"]["val_loss"] < 0.01 < 1 < poor["metrics"]["val_loss"]


def test_each_value_that_a_trial_keeps_in_an_attribute_has_its_own_data(tmp_path):
    settings = {
        "hyperparameters": {
            "global_batch_size": 4,
            "optimizer": {"rate": {"type": "categorical", "vals": [0.5, 0.4]}},
            "scale": {"type": "categorical", "vals": [5, 2]},
        },
        "searcher": {"name": "grid", "metric": "val_loss", "max_length": {"batches": 20}},
    }
    run = quick_run(tmp_path, "searched:ScaledTrial", 1, batch=4, length=None, **settings)

    assert run.noted("builds") == [5, 2]
    for number, scale in enumerate([5, 2, 5, 2], 1):
        last = run.lines(trial_id=number)[-1]
        assert (last["metrics"]["val_loss"] < 0.01) == (scale == 2)


def test_ranks_whose_factories_give_different_records_are_refused(tmp_path):
    settings = {"hyperparameters": {"global_batch_size": 4, "optimizer": {"rate": 0.1}}}
    run = Run(tmp_path, "searched:ShardingTrial", 2, batch=4, length={"batches": 2}, **settings).finish(
        status=2
    )
    assert "rank 1 opened other train data than rank 0" in run.stderr


def handicapped(folder, handicaps, **searcher):
    """NumPy trials whose loss is about their handicap. One below zero is invalid."""
    settings = {
        "hyperparameters": {"global_batch_size": 4, "handicap": {"type": "categorical", "vals": handicaps}},
        "searcher": {"metric": "val_loss", "max_length": {"batches": 8}, **searcher},
    }
    return Run(folder, "side_by_side:NotingTrial", 1, batch=4, length=None, flags=["--slots=2"], **settings)


def test_an_adaptive_search_says_what_it_plans_and_how_each_trial_ended(tmp_path):
    run = handicapped(
        tmp_path, [1, 2, 3], name="async_halving", max_trials=2, num_rungs=3, divisor=2
    ).finish()
    assert "Bracket: 2 trials of up to 8 batches, compared after 2, 4" in run.stderr
    assert "warning: With so few trials, all may be stopped" in run.stderr
    *_, first, second, verdict, _ = run.stdout.splitlines()
    poor, best = sorted((row.split() for row in (first, second)), key=lambda cells: cells[2])
    assert (poor[1:3], best[1:3]) == (["stopped", "2"], ["stopped", "4"])
    assert verdict.startswith(f"The best is trial {best[0]}, with val_loss={best[3]}: ")


@pytest.mark.parametrize(("handicaps", "status"), [([-1, 1], 0), ([-1, -2], 1)])
def test_invalid_trials_fail_a_search_only_if_there_is_no_other(tmp_path, handicaps, status):
    run = handicapped(tmp_path, handicaps, name="grid").finish(status)
    assert "Trial 1 has invalid hyperparameters: no head starts" in run.stdout
    assert ("every trial raised InvalidHP" in run.stderr) == bool(status)
