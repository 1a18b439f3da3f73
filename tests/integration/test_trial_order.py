"""Which records the ranks of a trial get, with shares that do not come out even."""

from collections import Counter

import pytest

from tests.support.quick_runs import quick_run


@pytest.fixture(scope="module")
def four_ranks(tmp_path_factory):
    data = {"records": 103, "errors": [0, 0, 9]}
    folder = tmp_path_factory.mktemp("four")
    return quick_run(folder, "counting:CountingTrial", 4, batch=20, length={"epochs": 20}, data=data)


@pytest.fixture(scope="module")
def filtered(tmp_path_factory):
    data = {"records": 9, "errors": [0, 0, 0, 0, 10]}
    folder = tmp_path_factory.mktemp("filtered")
    return quick_run(folder, "counting:FilteredTrial", 2, batch=5, length={"epochs": 50}, data=data)


def trained(run, rank, field):
    return [value for step in run.noted(f"trained-{rank}") for value in step[field]]


def test_103_records_on_4_ranks_are_each_trained_once_in_each_of_20_epochs(four_ranks):
    counts = Counter(number for rank in range(4) for number in trained(four_ranks, rank, "ids"))
    assert counts == dict.fromkeys(range(103), 20)
    assert [line["batches"] for line in four_ranks.lines("training")] == [100, 103]


@pytest.mark.parametrize("field", ["noise", "layer_noise"])
def test_augmentation_differs_in_each_epoch_and_on_each_rank(four_ranks, filtered, field):
    for run, slots in ((four_ranks, 4), (filtered, 2)):
        draws = [tuple(step[field]) for rank in range(slots) for step in run.noted(f"trained-{rank}")]
        assert len(set(draws)) == len(draws) > 10


def test_a_rank_without_a_validation_record_does_not_change_the_mean(four_ranks):
    assert [line["metrics"] for line in four_ranks.lines("validation")] == [{"val_loss": 3.0}]


def test_uneven_validation_shares_give_the_mean_over_records(filtered):
    assert filtered.lines("validation")[-1]["metrics"] == {"val_loss": 2.0}


def test_a_filtered_pipeline_covers_its_first_epoch_and_warns_once(filtered):
    shares = [trained(filtered, rank, "ids") for rank in range(2)]
    assert any(sorted(shares[0][:cut] + shares[1][: 8 - cut]) == [0, 1, 2, 3, 5, 6, 7, 8] for cut in (4, 5))
    assert filtered.stderr.count("warning: the training pipeline has filter") == 1


def test_a_batch_size_that_does_not_divide_is_rounded_down_with_one_warning(filtered):
    assert filtered.stderr.count("warning: global_batch_size 5 does not divide among 2 slots") == 1
    assert all(line["records"] == 4 * line["batches"] for line in filtered.lines("training"))


def test_one_ranks_request_stops_all_with_a_validation(filtered):
    assert [line["batches"] for line in filtered.lines("training")] == [3, 5, 7]
    assert [line["batches"] for line in filtered.lines("validation")] == [7]
    assert len(filtered.noted("trained-0")) == len(filtered.noted("trained-1")) == 7


def test_callbacks_see_the_same_metrics_on_all_ranks_but_only_the_chiefs_write(filtered):
    assert [epoch["epoch"] for epoch in filtered.noted("epochs-0")] == [0, 1, 2]
    assert filtered.noted("epochs-0") == filtered.noted("epochs-1")
    assert [path.name for path in filtered.notes.glob("table-*")] == ["table-0.csv"]
