import json
import math
import random
from collections import Counter

import pytest

from harness.errors import HarnessError
from harness.search.plan import plan_trials
from harness.search.searcher import ENDED, Search
from master_config import parse_experiment

WORKED_CASE = {"max_length": {"batches": 9000}, "divisor": 3, "num_rungs": 3, "max_trials": 12}
RATE = {"type": "log", "minval": -4, "maxval": -1, "count": 5}


def experiment(name="async_halving", **searcher):
    searcher = {"name": name, "metric": "val_loss", **WORKED_CASE, **searcher}
    return parse_experiment({"hyperparameters": {"global_batch_size": 8, "rate": RATE}, "searcher": searcher})


def restored(config, search):
    return Search(config, json.loads(json.dumps(search.state(), allow_nan=False)))


def run(config, outcome, *, restoring=False):
    """One trial at a time. `outcome(trial_id, length)` is a metric, `failed`, `invalid` or `finished`."""
    search, work = Search(config), []
    while assignment := search.ask():
        if restoring:
            search = restored(config, search)
            assert search.ask() == assignment
        work.append((assignment.trial.trial_id, (assignment.pause_at or config.searcher.max_length).count))
        tell(search, work[-1][0], outcome(*work[-1]))
        if restoring:
            search = restored(config, search)
    assert search.is_done
    return search, work


def tell(search, trial_id, outcome):
    if outcome == "failed":
        return search.tell_failed(trial_id)
    if outcome == "invalid":
        return search.tell_invalid(trial_id)
    if outcome == "finished":
        return search.tell(trial_id, 0.5, finished=True)
    return search.tell(trial_id, outcome)


@pytest.mark.parametrize("restoring", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_when_each_trial_is_worse_than_the_last_a_third_go_on_from_each_rung(sign, restoring):
    config = experiment(smaller_is_better=sign == 1)
    search, work = run(config, lambda trial_id, length: sign * trial_id, restoring=restoring)
    assert Counter(dict(work).values()) == {1000: 8, 3000: 3, 9000: 1}
    assert work[:5] == [(1, 1000), (2, 1000), (3, 1000), (1, 3000), (4, 1000)]
    assert search.statuses() == {1: "finished"} | dict.fromkeys(range(2, 13), "stopped")


def test_when_each_trial_is_better_than_the_last_each_newcomer_goes_on():
    _, work = run(experiment(), lambda trial_id, length: -trial_id)
    assert list(dict(work).values()) == [1000] * 2 + [3000] * 2 + [9000] * 8


def test_with_stop_once_the_first_trial_goes_on_and_nobody_waits():
    search, work = run(experiment(stop_once=True), lambda trial_id, length: trial_id)
    assert work == [(1, 1000), (1, 3000), (1, 9000), *((trial_id, 1000) for trial_id in range(2, 13))]
    assert Counter(search.statuses().values()) == {"finished": 1, "stopped": 11}


@pytest.mark.parametrize("smaller_is_better", [True, False])
@pytest.mark.parametrize("worst", [math.nan, None, [1.0], "failed"])
def test_nan_and_failure_lose_to_any_number(worst, smaller_is_better):
    config = experiment(max_trials=3, num_rungs=2, smaller_is_better=smaller_is_better)
    outcomes = {1: worst, 2: math.inf if smaller_is_better else -math.inf, 3: worst}
    _, work = run(config, lambda trial_id, length: outcomes[trial_id], restoring=True)
    assert work[3:] == [(2, 9000)]


def test_of_equals_the_earlier_goes_on():
    _, work = run(experiment(max_trials=3, num_rungs=2), lambda trial_id, length: 1.0)
    assert work[3:] == [(1, 9000)]


def test_a_trial_that_ended_itself_keeps_its_place_and_is_not_trained_again():
    search, work = run(experiment(), lambda trial_id, length: "finished" if trial_id == 1 else trial_id)
    assert [length for trial_id, length in work if trial_id == 1] == [1000]
    assert Counter(dict(work).values()) == {1000: 9, 3000: 3}
    assert search.statuses()[1] == "finished"


@pytest.mark.parametrize(("length", "expected"), [(4, {1: 11, 4: 1}), (1, {1: 12})])
def test_rungs_of_equal_length_are_trained_once(length, expected):
    _, work = run(experiment(max_length={"epochs": length}), lambda trial_id, length: trial_id)
    assert len(set(work)) == len(work)
    assert Counter(dict(work).values()) == expected


@pytest.mark.parametrize("invalid_at", [1000, 3000])
def test_an_invalid_trial_is_replaced_and_not_counted(invalid_at):
    search, work = run(experiment(), lambda *now: "invalid" if now == (1, invalid_at) else now[0])
    assert Counter(length for trial_id, length in dict(work).items() if trial_id > 1) == {
        1000: 8,
        3000: 3,
        9000: 1,
    }
    assert search.trial(13) == plan_trials(experiment("random", max_trials=13))[12]


@pytest.mark.parametrize(
    ("name", "trials"), [("single", 1), ("grid", 5), ("random", 62), ("async_halving", 62)]
)
def test_a_search_with_nothing_valid_ends(name, trials):
    search, _ = run(experiment(name), lambda trial_id, length: "invalid")
    assert Counter(search.statuses().values()) == {"invalid": trials}


def test_a_trial_is_stopped_as_soon_as_it_cannot_be_promoted():
    search = Search(experiment(num_rungs=2))
    # Of 12 trials, at most 4 go on by coming before the others.
    assert [search.tell(trial_id, trial_id) for trial_id in range(1, 7)] == [[], [], [], [], [5], [6]]
    assert search.tell(7, 0) == [4]


def test_a_failed_trial_is_retried_at_the_rung_where_it_failed():
    config = experiment()
    search, _ = run(config, lambda *now: "failed" if now == (1, 3000) else now[0])
    search.retry_failed()
    search = restored(config, search)
    assignment = search.ask()
    assert (assignment.trial.trial_id, assignment.pause_at.batches, search.ask()) == (1, 3000, None)
    search.tell(1, 1)
    assert search.ask().pause_at is None


@pytest.mark.parametrize("report", [{"trial_id": 13}, {"trial_id": 1}, {"event": "won"}, {"metric": "good"}])
def test_a_state_that_does_not_fit_is_refused(report):
    first = {"trial_id": 1, "event": "result", "metric": 1}
    with pytest.raises(HarnessError, match="expects no such report"):
        Search(experiment(), [first, first | {"trial_id": 2} | report])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(24, [62, 250, 1000]), (8, [250, 1000])]),
        ({"mode": "Aggressive"}, [(32, [62, 250, 1000])]),
        ({"mode": "conservative"}, [(22, [62, 250, 1000]), (7, [250, 1000]), (3, [1000])]),
        ({"max_rungs": 2}, [(22, [250, 1000]), (10, [1000])]),
        ({"bracket_rungs": [1, 4]}, [(31, [15, 62, 250, 1000]), (1, [1000])]),
        ({"max_length": {"epochs": 3}}, [(32, [3])]),
        ({"max_trials": 3}, [(3, [1000])]),
        ({"max_trials": 1000, "divisor": 10, "mode": "aggressive"}, [(1000, [1, 10, 100, 1000])]),
        (
            {"max_trials": 1, "divisor": 1.1, "bracket_rungs": [2], "max_length": {"records": 33}},
            [(1, [30, 33])],
        ),
    ],
)
def test_adaptive_asha_divides_its_trials_among_brackets(settings, expected):
    defaults = {"max_length": {"batches": 1000}, "divisor": None, "max_trials": 32}
    brackets = Search(experiment("adaptive_asha", **defaults | settings)).brackets
    assert [(each.trials, [rung.count for rung in each.rungs]) for each in brackets] == expected


def test_the_brackets_take_turns():
    search = Search(experiment("adaptive_asha", divisor=4, max_trials=32))
    first_rungs = [search.ask().pause_at.batches for _ in range(32)]
    assert first_rungs == [562, 2250, 562, 562] * 8


@pytest.mark.parametrize("seed", range(30))
def test_promotions_follow_the_rule_as_it_is_stated_in_any_order_of_completion(seed):
    draw = random.Random(seed)
    divisor, trials, stop_once = draw.choice([1.5, 2, 3, 4]), draw.randint(1, 40), draw.random() < 0.3
    search = Search(experiment(divisor=divisor, max_trials=trials, stop_once=stop_once))
    running, results, rung_of = [], [[], [], []], dict.fromkeys(range(1, trials + 1), 0)
    while not search.is_done:
        running += [each.trial.trial_id for each in iter(search.ask, None)]
        trial_id, metric = running.pop(draw.randrange(len(running))), draw.randint(0, 9)
        rung = rung_of[trial_id]
        results[rung].append((metric, len(results[rung]), trial_id))
        ranking, count = [each[2] for each in sorted(results[rung])], len(results[rung])
        quota, promoted = int(count / divisor), []
        if trial_id in ranking[: max(quota, stop_once)]:
            promoted = [trial_id]
        elif not stop_once and quota > int((count - 1) / divisor) and rung_of[ranking[quota - 1]] == rung:
            promoted = [ranking[quota - 1]]
        search.tell(trial_id, metric)
        waiting = [each for each, status in search.statuses().items() if status == "waiting"]
        assert waiting == (promoted if rung < 2 else [])
        rung_of.update(dict.fromkeys(waiting, rung + 1))
    assert len(results[0]) == trials


@pytest.mark.parametrize("seed", range(40))
def test_with_a_restore_after_every_event_each_trial_ends_once_and_nothing_is_trained_twice(seed):
    draw = random.Random(seed)
    config = experiment(
        draw.choice(["random", "grid", "async_halving", "adaptive_asha", "adaptive_asha"]),
        max_length={"batches": draw.choice([1, 5, 100])},
        max_trials=draw.randint(1, 14),
        divisor=draw.choice([1.2, 2, 3]),
        mode=draw.choice(["standard", "conservative"]),
        stop_once=draw.random() < 0.3,
    )
    search, running, trained, ended = Search(config), [], Counter(), []
    while not search.is_done:
        running += [each for _ in range(draw.randint(1, 3)) if (each := search.ask())]
        twin = restored(config, search)
        offered = list(iter(twin.ask, None))
        assert all(each in offered for each in running)
        assignment = running.pop(draw.randrange(len(running)))
        trial_id, length = (
            assignment.trial.trial_id,
            (assignment.pause_at or config.searcher.max_length).count,
        )
        assert length > trained[trial_id]
        assert trial_id not in ended
        outcome = draw.choice([*range(6), math.nan, "failed", "invalid", "finished"])
        trained[trial_id] = trained[trial_id] if outcome == "failed" else length
        ended += (now := tell(search, trial_id, outcome))
        assert tell(twin, trial_id, outcome) == now
        if draw.random() < 0.1:
            ended = [each for each in ended if search.statuses()[each] != "failed"]
            search.retry_failed()
    statuses = search.statuses()
    assert sorted(ended) == sorted(statuses) == sorted(trained)
    assert set(statuses.values()) <= set(ENDED)
    if config.searcher.name != "grid":
        assert sum(status != "invalid" for status in statuses.values()) == config.searcher.max_trials
